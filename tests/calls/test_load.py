"""Calls past a limit wait, and one plugin's size or result costs only its own calls."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lulu import limits
from lulu.permissions import tags
from lulu.permissions.grants import Grants
from lulu.plugins.files import tree
from support.adding import guarded
from support.bundles import SERVER, fill
from support.gateway import gateway, scripted
from support.lab import FRESH_LULU, clean, fill_log, until, write
from support.web import Server

pytestmark = pytest.mark.slow


async def test_a_plugin_that_is_saved_again_while_it_loads_gives_one_of_its_results(lab):
    head = "import os, time\nopen(os.environ['TMPDIR'] + '/loading', 'w'), time.sleep(0.6)"
    host = await lab.host()
    following = asyncio.create_task(asyncio.wait_for(consume(host.changes()), 60))
    lab.tool("a", "return 'old'", head=head)
    calling = asyncio.create_task(host.call("a"))
    await until(lambda: list(lab.home.glob("tmp/*/loading")))
    lab.tool("a", "return 'new'", head=head)
    assert clean(await calling) in ("old", "new")
    following.cancel()


async def consume(changes):
    async for _ in changes:
        pass


@pytest.mark.parametrize(("calls", "memory_mb"), [(2000, 4096), (100, 256)])
async def test_many_calls_at_once_to_a_sync_tool_all_end(lab, calls, memory_mb):
    lab.configure(f"[plugins.a]\nmemory_mb = {memory_mb}")
    lab.tool("a", "time.sleep(0.1)\nreturn input['n']", head="import time")
    host = await lab.host()
    results = await asyncio.gather(*(host.call("a", {"n": n}) for n in range(calls)))
    assert [*map(clean, results)] == [*map(str, range(calls))]


async def test_a_call_that_waits_for_its_turn_does_not_outlive_a_revoke(lab, monkeypatch):
    monkeypatch.setattr(limits, "CALLS_AT_ONCE", 1)
    lab.tool("a", "open(input['name'], 'w'), time.sleep(60)", head="import time")
    host = lab.unloaded_host()
    await host.grant("a", "filesystem:write:.")
    calls = asyncio.gather(*(host.call("a", {"name": name}) for name in "xy"))
    await until(lambda: os.listdir(lab.project))
    await host.revoke("a")
    assert [each.status for each in await calls] == ["interrupted"] * 2 and len(os.listdir(lab.project)) == 1


ROWS = {"rows": [{"id": n} for n in range(70_000)]}  # Just over the limit, and under that for a script.


@pytest.mark.parametrize("has_schema", [False, True])
async def test_large_structured_content_is_served_as_text_within_its_limit(lab, has_schema):
    tool = {
        "name": "t",
        "inputSchema": {"type": "object"},
        **({"outputSchema": {"type": "object"}} if has_schema else {}),
    }
    scripted(lab, {"tools": [tool], "tools/call t": {"content": [], "structuredContent": ROWS}})
    async with gateway(lab) as client:
        for _ in range(2):
            result = await client.call_tool("s__t")
            text, note = (block.text for block in result.content)
            assert text.startswith(json.dumps(ROWS)[:100]) and len(text) < limits.SERVED_CHARS + 100
            assert "the tool ran" in note and (result.structured_content, result.is_error) == (None, has_schema)


async def test_a_remote_servers_large_result_is_cut_too(lab):
    def answer(request):
        if request.method == "POST" and request.json["method"] == "tools/call":
            blocks = [{"type": "text", "text": "x"}] * 50_000
            return {"jsonrpc": "2.0", "id": request.json["id"], "result": {"content": blocks}}
        return guarded("t")(request)

    server, host = lab.enter(Server(answer)), await lab.host()
    await host.mcp.add("r", url=server.url, headers={"Authorization": "Bearer t"})
    await host.grant("r")
    assert (await host.call("r__who")).content.endswith("x\n[Cut: these are the first 1,000 of 50,000 blocks.]")


async def test_a_large_linked_plugin_is_looked_at_for_its_own_calls_only(lab, monkeypatch):
    folder = fill(lab.outside / "big", {"lulu-plugin.json": {"name": "big"}, **{f"d/{n}": "" for n in range(300)}})
    lab.tool("big", "return open(os.path.dirname(__file__) + '/d/1').read()", head="import os").rename(
        folder / "index.py"
    )
    (lab.plugins / "big").symlink_to(folder), lab.tool("small", "return 1")
    monkeypatch.setattr(tree, "PAUSE", 1e9)
    await asyncio.sleep(0.1)  # Newer files are read again at each look.
    host = await lab.host()
    await host.call("big"), await host.call("small")
    looked_at, stamp = [], tree.stamp
    monkeypatch.setattr(tree, "stamp", lambda path: looked_at.append(path) or stamp(path))
    for _ in range(20):
        host.scan(lazily=True), await host.call("small")
    assert looked_at and not [path for path in looked_at if "/d/" in path]
    (folder / "d/1").write_text("new")
    host.scan(lazily=True)
    assert clean(await host.call("big")) == "new"


def test_the_whole_log_is_printed_in_flat_memory(lab):
    def peak():
        script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=open('log', 'w'))\n"
        script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        command = [sys.executable, "-c", script, sys.executable, "-P", "-m", "lulu", "log", "--json"]
        return int(subprocess.check_output(command, cwd=lab.project))

    lab.run("log")
    empty = peak()
    fill_log(lab, 30_000)
    assert peak() < 1.3 * empty
    ids = [entry["id"] for entry in json.loads((lab.project / "log").read_text())]
    assert ids == sorted({*ids}) and len(ids) == 30_000


def test_the_work_of_a_grant_grows_with_its_number_of_paths(lab, monkeypatch):
    parsed, parse, counts = [], tags.parse, []
    monkeypatch.setattr(tags, "parse", lambda text: parsed.append(text) or parse(text))
    for paths in (20, 60):
        grants, before = Grants(lab.outside / f"{paths}.json", lab.project), len(parsed)
        for granted in (True, False, True):
            grants.answer("a", {parse(f"filesystem:read:{n}"): granted for n in range(paths)}, "digest")
        counts.append(len(parsed) - before)
    assert counts[1] < 3.5 * counts[0]


def test_an_eleven_megabyte_structured_result_keeps_the_host_small(lab):
    result = """{"content": [], "structuredContent": {"rows": "ROWS"}}"""
    server = SERVER.replace('{"content": [{"type": "text", "text": text}], "isError": failed}', result)
    # The rows are made once, and as text, since that took the server longer than the calls took the host.
    server = server.replace("**message})", """**message}).replace('"ROWS"', ROWS)""")
    server = f"""ROWS = "[%s]" % ", ".join('{{"id": %d, "name": "x"}}' % n for n in range(400_000))\n{server}"""
    lab.run("mcp", "add", "s", "--", "python3", write(lab.outside / "server.py", server)), lab.run("grant", "s")
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": "s__run", "arguments": {"code": "1"}, "_meta": meta}
    with subprocess.Popen([*FRESH_LULU, "mcp"], cwd=lab.project, stdin=-1, stdout=-1, text=True) as host:
        for id in range(5):
            request = {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}
            print(json.dumps(request), file=host.stdin, flush=True)
            reply = next(each for each in map(json.loads, host.stdout) if "id" in each)
            assert re.search(r"of 11,\d{3},\d{3} characters", reply["result"]["content"][0]["text"])
        peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{host.pid}/status").read_text())[1]
    assert int(peak) * 1024 < 200e6
