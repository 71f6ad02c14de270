"""What a plugin with no grants can read in the folders around the program that runs it."""

import json
import os
import shutil

import pytest

from support.bundles import bundle, fill, program
from support.lab import needs, sh, with_shell, write
from support.packages import npm_registry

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


@needs("npm")
@pytest.mark.parametrize("place", ["tools"])
async def test_npx_opens_no_script_beside_node_to_a_server(lab, prefix, monkeypatch):
    node, script = shutil.copy(shutil.which("node"), prefix / "bin"), write(prefix / "bin/deploy", "text")
    code = f"""#!/usr/bin/env node
    const fs = require('fs')
    const read = () => {{ try {{ return fs.readFileSync('{script}') }} catch {{ return 'nothing' }} }}
    fs.writeFileSync(process.env.CLAUDE_PLUGIN_DATA + '/read', process.execPath + ' ' + read())"""
    fields = {"name": "served", "version": "1.0.0", "bin": "index.js"}
    lab.enter(npm_registry(fields, {"index.js": code}, lab, monkeypatch))
    bundle(lab.plugins / "kit", {".mcp.json": {"s": {"command": "npx", "args": ["served"]}}})
    await (host := await lab.host()).grant("kit")
    await host.call("s__any")
    [record] = lab.home.glob("data/**/read")
    assert record.read_text() == f"{node} nothing"


@pytest.mark.parametrize("place", ["tools"])
async def test_a_script_takes_a_grant_though_its_interpreter_lies_beside_it(lab, prefix):
    program(prefix, "deploy", f"#!{shutil.copy('/bin/sh', prefix / 'bin/tool')}\n")
    bundle(lab.plugins / "kit", {".mcp.json": {"s": {"command": "deploy"}}})
    assert f"filesystem:read:{prefix}/bin/deploy" in (await lab.host()).plugin("kit").requested


@pytest.mark.parametrize("place", ["opt/tool"])
@pytest.mark.parametrize(("revoked", "besides"), [("lib/notes", []), ("lib", [OTHER]), ("", [OTHER])])
async def test_a_revoke_holds_inside_a_programs_libraries(lab, prefix, revoked, besides):
    shutil.copy("/bin/sh", prefix / "bin/tool")
    script = f'for f in {" ".join(FILES)}; do true < "{prefix}/$f" && echo $f; done > "$CLAUDE_PLUGIN_DATA/read"'
    bundle(lab.plugins / "kit", {".mcp.json": {"s": {"command": "tool", "args": ["-c", script]}}})
    await (host := await lab.host()).revoke("kit", f"filesystem:read:{prefix / revoked}")
    await host.call("s__any")
    [record] = lab.home.glob("data/**/read")
    assert record.read_text().split() == [*LIBRARIES, *besides]


async def test_a_revoke_holds_for_a_file_of_the_system(lab):
    await (host := await with_shell(lab)).revoke("sh", "filesystem:read:/etc/passwd", "filesystem:read:/usr/bin/od")
    files = ["/etc/passwd", "/usr/bin/od", "/etc/group", "/usr/bin/cat"]
    assert [file for file in files if (await sh(host, f"cat {file} > /dev/null")).ok] == files[2:]


def test_a_revoke_of_a_folder_that_every_program_needs_says_what_is_left(lab):
    lab.shell()
    assert "sh can still read" in lab.run("revoke", "sh", "filesystem:read:/usr").stderr
    assert not lab.run("revoke", "sh", "filesystem:read:/etc/passwd", "filesystem:read:.").stderr


async def test_a_revoke_holds_inside_a_linked_plugins_folder(lab):
    code = lab.tool("a", "return open(input['path']).read()").rename(lab.project / "index.py")
    fill(lab.project, {"lulu-plugin.json": {"name": "a"}, "notes": "text", "data": "text"})
    (lab.plugins / "a").symlink_to(code.parent)
    await (host := await lab.host()).revoke("a", "filesystem:read:notes", "filesystem:read:.")
    assert [name for name in ("notes", "data") if (await host.call("a", {"path": name})).ok] == ["data"]
