"""10,000 calls with 500 edits and 100 killed workers. It fails if the host has grown."""

import asyncio
import gc
import os
import signal
import sys
import tempfile

import subjects

import lulu
from lulu_sandbox.processes import descendants, status

CALLS, CALLS_PER_EDIT, CALLS_PER_KILL = 10_000, 20, 100
SLACK = {"memory_kb": 512, "objects": 200}  # Ups and downs of the allocator and of bounded caches.


async def exercise(host: lulu.Host, calls: int) -> None:
    for number in range(calls):
        if number % CALLS_PER_EDIT == 0:
            version = number
            (host.home.plugins / "a.py").write_text(
                subjects.plugin("echo", f"return [{version}, os.getpid()]", imports="os")
            )
            await host.reload()
        result = await host.call("echo", subjects.INPUT)
        assert result.content.startswith(f"[{version},"), result
        if number % CALLS_PER_KILL == CALLS_PER_EDIT // 2:
            os.kill(int(result.content.strip("[]").split()[1]), signal.SIGKILL)
            assert (await host.call("echo", subjects.INPUT)).status in ("crashed", "ok")


async def size() -> dict[str, int]:
    await asyncio.sleep(0.6)
    gc.collect()
    return {
        "memory_kb": status(os.getpid())["RssAnon"],
        "objects": len(gc.get_objects()),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "children": len(list(descendants(os.getpid()))),
    }


async def main() -> bool:
    with tempfile.TemporaryDirectory() as home:
        async with lulu.Host(home) as host:
            await exercise(host, CALLS)  # Python's own caches, which are bounded, take this long to fill.
            before = await size()
            await exercise(host, CALLS)
            after = await size()
    print(f"before {before}\nafter  {after}")
    return all(after[key] <= before[key] + SLACK.get(key, 0) for key in before)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
