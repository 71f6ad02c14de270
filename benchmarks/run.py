"""Lulu beside the `mcp` SDK, FastMCP and the bare limit, interleaved in one run.

Confinement, input checks and the log are on. Name measures to run only those. It needs Linux, Node and `fastmcp`.
"""

import asyncio
import contextlib
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import descriptions
import gateway
import judging
import large
import page
import release
import startup
import subjects
from harness import BIN, calling, host_with, many, medians, pss_kb, report
from subjects import INPUT, Call

import lulu
from lulu_sandbox.processes import descendants


async def warm(folder: Path) -> None:
    plugins = {"a.py": subjects.plugin("echo"), "s.py": subjects.plugin("echo_sync", kind="def")}
    async with (
        host_with(folder, {**plugins, "j.js": subjects.JAVASCRIPT}) as host,
        subjects.bare_echo() as bare,
        subjects.server_client(folder / "sdk.py") as sdk,
        subjects.server_client(folder / "fast.py") as fast,
    ):
        calls: dict[str, Call] = {
            "bare socket pair": bare,
            "Lulu, async": calling(host, "echo"),
            "Lulu, sync": calling(host, "echo_sync"),
            "Lulu, JavaScript": calling(host, "echo_js"),
            "mcp SDK": lambda: sdk.call_tool("echo", INPUT),
            "FastMCP": lambda: fast.call_tool("echo", INPUT),
        }
        await medians(calls, 1, 200)
        report("A warm call", await medians(calls, 20, 100), "Lulu, async")


async def edit(folder: Path) -> None:
    versions = itertools.count()

    async def save_and_call() -> None:
        mark = str(next(versions))
        (host.home.plugins / "a.py").write_text(subjects.plugin("echo", f"return {mark!r}", imports="httpx"))
        await host.reload()
        await calling(host, "echo", mark)()

    async def restart(file: str) -> None:
        client = await stack.enter_async_context(subjects.server_client(folder / file))  # Stopping is not timed.
        await client.call_tool("echo", INPUT)

    async with host_with(folder, {}) as host, contextlib.AsyncExitStack() as stack:
        await save_and_call()
        calls = {"Lulu": save_and_call, "mcp SDK": lambda: restart("sdk.py"), "FastMCP": lambda: restart("fast.py")}
        report("From saving a tool that imports httpx to its new result", await medians(calls, 7), "Lulu")


async def memory(folder: Path) -> None:
    def each_of_ten(pids: Iterable[int]) -> float:
        return pss_kb(pids) / 10

    plugins = {
        f"p{n}.py": subjects.plugin(f"echo_{n}", "import os; return os.getpid()", imports="httpx") for n in range(10)
    }
    async with host_with(folder, plugins) as host:
        workers = [int((await host.call(f"echo_{number}", INPUT)).content) for number in range(10)]
        sizes = {"Lulu": each_of_ten(workers), "Lulu, with keeper, template": each_of_ten(descendants(os.getpid()))}
    for name, file in (("mcp SDK", "sdk.py"), ("FastMCP", "fast.py")):
        async with contextlib.AsyncExitStack() as stack:
            for _ in range(10):
                await (await stack.enter_async_context(subjects.server_client(folder / file))).call_tool("echo", INPUT)
            sizes[name] = each_of_ten(descendants(os.getpid()))
    report("Memory (PSS) of an idle process that imports httpx, over ten", sizes, "Lulu", "MB", 1 / 1024)


async def catalogue(folder: Path) -> None:
    first: dict[str, float] = {}
    for count in (100, 1000):
        host, start = host_with(folder, many(count)), time.perf_counter()
        async with host:
            first[f"{count} plugins"] = time.perf_counter() - start
            assert len(host.tools) == count
            await unchanged(host)
    report("First load", first, "100 plugins")


async def unchanged(host: lulu.Host) -> None:
    paths = [str(path) for path in (host.home.plugins, *host.home.plugins.iterdir())]

    async def sweep() -> None:
        for path in paths:
            os.stat(path)

    running = set(descendants(os.getpid()))
    times = await medians({"stat sweep": sweep, "Lulu": host.reload}, 20, 5)
    assert set(descendants(os.getpid())) <= running
    report(f"A reload of {len(host.tools)} unchanged plugins", times, "stat sweep")


async def command(folder: Path) -> None:
    async with host_with(folder, {"a.py": subjects.plugin("echo")}) as host:
        environment = {**os.environ, "LULU_HOME": str(host.home.path), "FASTMCP_CHECK_FOR_UPDATES": "off"}

    async def run(program: str, *arguments: str) -> None:
        words = [str(BIN / program), "call", *arguments, "echo", "text=hello"]
        assert b"hello" in subprocess.run(words, env=environment, capture_output=True, check=True).stdout

    async def bare() -> None:
        subprocess.run([sys.executable, "-c", "import asyncio, json, sqlite3"], check=True)

    calls: dict[str, Call] = {
        "bare Python": bare,
        "lulu call": lambda: run("lulu"),
        "fastmcp call": lambda: run("fastmcp", str(folder / "fast.py")),
    }
    await medians(calls, 1)
    report("One call, as a whole process", await medians(calls, 9), "bare Python")


async def parallel(folder: Path) -> None:
    async with host_with(
        folder, {"a.py": subjects.plugin("nap", "await asyncio.sleep(0.1); return text", imports="asyncio")}
    ) as host:
        nap = calling(host, "nap")
        calls: dict[str, Call] = {"1 call": nap, "100 calls": lambda: asyncio.gather(*(nap() for _ in range(100)))}
        report("Calls at once to a tool that sleeps 100 ms", await medians(calls, 9), "1 call")


async def confinement(folder: Path) -> None:
    """The same tools with the sandbox and without it."""
    project = subjects.project(folder / "project")
    grants = {"unconfined": ["unconfined"], "confined": ["shell", "filesystem:write:."]}
    async with contextlib.AsyncExitStack() as stack:
        hosts = {}
        for name, tags in grants.items():
            hosts[name] = await stack.enter_async_context(lulu.Host(tempfile.mkdtemp(dir=folder), project))
            (hosts[name].home.plugins / "a.py").write_text(subjects.DEVELOPER)
            await hosts[name].grant("a", *tags)
        for title, tool, rounds, repeats in (
            ("A warm call to a plain tool", "echo", 20, 100),
            ("A warm call that reads a file", "read", 20, 100),
            ("git status and pytest, in a project of 3,000 files", "check", 31, 1),
            ("git grep, in the same project", "search", 31, 1),
        ):
            calls = {name: calling(host, tool) for name, host in hosts.items()}
            await medians(calls, 2)
            report(title, await medians(calls, rounds, repeats), "unconfined")


async def start(folder: Path) -> None:
    """Nothing searches a granted folder, so its size should not matter."""
    async with contextlib.AsyncExitStack() as stack:
        calls = {}
        for packages in (10, 1495):
            project = subjects.project(folder / f"project-{packages}", packages)
            host = await stack.enter_async_context(lulu.Host(tempfile.mkdtemp(dir=folder), project))
            (host.home.plugins / "a.py").write_text(subjects.DEVELOPER)
            await host.grant("a", "shell", "filesystem:write:.")
            calls[f"{packages * 20 + 100:,} files"] = functools.partial(_call_cold, host)
        await medians(calls, 2)
        report(
            "Starting a worker that may write the project, and reading a file", await medians(calls, 15), "300 files"
        )


async def _call_cold(host: lulu.Host) -> None:
    await host.set_enabled("a", False)
    await host.set_enabled("a", True)
    await calling(host, "read")()


MEASURES: list[Callable[[Path], Awaitable[None]]] = [
    startup.startup,
    gateway.served,
    gateway.proxied,
    warm,
    release.released,
    large.download,
    judging.judged,
    large.redaction,
    edit,
    memory,
    catalogue,
    command,
    parallel,
    confinement,
    start,
    page.lists,
    descriptions.openapi,
]


async def main(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sdk.py").write_text(subjects.SDK)
        Path(folder, "fast.py").write_text(subjects.FASTMCP)
        for measure in MEASURES:
            if not names or measure.__name__ in names:
                await measure(Path(folder))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
