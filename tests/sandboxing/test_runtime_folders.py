"""What a plugin with no grants can read in the folders around the program that runs it."""

import json
import os
import shutil

import pytest

from support.bundles import bundle, fill
from support.lab import write

LIBRARIES = ["lib/libtool.so.1", "lib/python3.12/site-packages/tool/test.key"]
OTHER = "lib/notes/plan.txt"
FILES = [*LIBRARIES, OTHER, "lib/.env"]


@pytest.fixture
def prefix(place, user_home, monkeypatch):
    write(user_home / "clone/.git/HEAD", "")
    monkeypatch.setenv("PATH", str(user_home / place / "bin"), prepend=os.pathsep)
    return fill(user_home / place, {"bin/keep": "", **dict.fromkeys(FILES, "text")})


@pytest.mark.parametrize(("place", "besides"), [(".local", []), ("clone", []), ("opt/tool", [OTHER])])
async def test_a_program_on_the_path_opens_only_its_libraries_to_a_server(lab, prefix, besides):
    shutil.copy("/bin/sh", prefix / "bin/tool")
    script = f'for f in {" ".join(FILES)}; do true < "{prefix}/$f" && echo $f; done > "$CLAUDE_PLUGIN_DATA/read"'
    bundle(lab.plugins / "kit", {".mcp.json": {"s": {"command": "tool", "args": ["-c", script]}}})
    await (host := await lab.host()).call("s__any")
    [record] = lab.home.glob("data/**/read")
    assert record.read_text().split() == [*LIBRARIES, *besides] and host.plugin("kit").requested == []


@pytest.mark.parametrize(("place", "besides"), [("", []), ("opt/node", [OTHER])])
async def test_node_opens_only_its_libraries_to_a_plugin(lab, prefix, besides):
    shutil.copy(shutil.which("node"), prefix / "bin")
    # A thread has no gate, so only the kernel's rules stand in its way.
    code = f"""const read = require('fs').readFileSync
    const can = (name) => {{ try {{ return read('{prefix}/' + name) == 'text' }} catch {{}} }}
    require('worker_threads').parentPort.postMessage({FILES}.filter(can).join(' '))"""
    head = "import { once } from 'node:events'; import { Worker } from 'node:worker_threads';"
    lab.tool("a", f"return once(new Worker({json.dumps(code)}, {{ eval: true }}), 'message')", "js", head)
    content = (await (await lab.host()).call("a")).content
    assert [name for name in FILES if name in content] == [*LIBRARIES, *besides]
