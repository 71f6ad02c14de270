"""How long the web page takes to draw each list, with many plugins and calls and with few."""

import contextlib
import functools
import json
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx
from harness import host_with, many, medians, report

import lulu

VIEWS = ["plugins", "permissions", "tools", "activity", "activity?status=error", "activity?search=no+such+text"]


async def fill(host: lulu.Host, calls: int) -> None:
    """Each plugin gets two grants, and one call in a hundred has failed."""
    async with host:
        names = [plugin.name for plugin in host.plugins]
        for name in names:
            await host.answer(name, [f"network:{name}.example.test", f"env:KEY_{name}"])
        host.log.entries()
    now, hosts = time.time(), json.dumps({"hosts": ["p0.example.test"]})
    rows = ((now - calls + n, names[n % len(names)], "ok" if n % 100 else "error", hosts) for n in range(calls))
    with contextlib.closing(sqlite3.connect(host.home.log)) as log, log:
        values = """NULL, ?, 0, 'cli', ?, 'echo', '{"text": "hello"}', ?, 0.001, 'hello', ?, NULL"""
        log.executemany(f"INSERT INTO calls VALUES ({values})", rows)


@contextlib.contextmanager
def served(host: lulu.Host) -> Iterator[Callable[[str], object]]:
    command = [sys.executable, "-m", "lulu", "web", "--json"]
    environment = {**os.environ, "LULU_HOME": str(host.home.path)}
    process = subprocess.Popen(command, cwd=host.project, env=environment, stdout=-1, stderr=subprocess.DEVNULL)
    try:
        assert process.stdout
        url, _, token = json.loads(process.stdout.readline())["url"].partition("?token=")
        with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as client:
            yield lambda view: client.get(f"/view/{view}").raise_for_status()
    finally:
        process.terminate()
        process.communicate()


async def lists(folder: Path) -> None:
    async def draw(get: Callable[[str], object], view: str) -> None:
        get(view)

    few, lots = host_with(folder, many(30)), host_with(folder, many(300))
    await fill(few, 1000)
    await fill(lots, 1_000_000)
    with served(few) as get_few, served(lots) as get_lots:
        sizes = {"30 plugins, 1,000 calls": get_few, "300 plugins, a million": get_lots}
        for view in VIEWS:
            calls = {name: functools.partial(draw, get, view) for name, get in sizes.items()}
            await medians(calls, 3)
            report(f"Drawing {view}", await medians(calls, 15), next(iter(sizes)))
