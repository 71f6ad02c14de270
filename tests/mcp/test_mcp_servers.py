"""A bundle's MCP servers: confined, asked about first, and on the one call path."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import urllib.parse
from pathlib import Path

import httpx
import pytest

from lulu import LuluError
from support.bundles import bundle
from support.lab import PYTHON, alive, children, needs, sandbox_processes, until, write
from support.packages import npm_installed, npm_registry, python_index, wheel
from support.web import Server, stand_in

CODE = (Path(__file__).parents[1] / "support/mcp_server.py").read_text()
PLAIN = {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]}
PUBLISHED = ("@modelcontextprotocol/server-everything@2026.8.31", "@modelcontextprotocol/server-filesystem@2026.8.31")


def serving(lab, name="kit", **servers):
    return bundle(lab.plugins / name, {"server.py": CODE, ".mcp.json": servers or {"s": PLAIN}, "commands/c.md": "C"})


async def run(host, code, server="s"):
    return await host.call(f"{server}__run", {"code": code})


@pytest.mark.slow
async def test_a_server_is_confined_checked_and_logged_and_its_banner_is_skipped(lab):
    serving(lab)
    host, private, other = await lab.host(), write(lab.outside / "private", "x"), lab.enter(Server())
    assert (await run(host, "6 * 7")).content == "42" and "Welcome" in host.log.entries()[-1]["output"]
    assert (await run(host, 7)).status == "invalid_input" and "'bad name'" in host.plugin("kit").notices[0]
    assert (await run(host, f"open('{private}').read()")).missing == [f"filesystem:read:{private}"]
    assert (await run(host, "os.fork()")).missing == ["shell"]
    refused = await run(host, f"socket.create_connection(('127.0.0.1', {other.port}))")
    assert (refused.status, refused.missing, other.connections) == ("denied", [f"network:127.0.0.1:{other.port}"], 0)


@pytest.mark.slow
@pytest.mark.fresh
async def test_each_server_waits_on_its_own_tags_and_gets_only_its_own_variables(lab, monkeypatch):
    monkeypatch.setenv("ONE", "1"), monkeypatch.setenv("TWO", "2")
    serving(lab, a={**PLAIN, "env": {"X": "${ONE}"}}, b={**PLAIN, "env": {"X": "${TWO}", "Y": "${UNSET:-y}"}})
    before, host = sandbox_processes(), await lab.host()
    assert host.plugin("kit").requested == ["env:ONE", "env:TWO", "env:UNSET"] and sandbox_processes() == before
    await host.grant("kit", "env:ONE")
    assert (await run(host, "1", "b")).missing == ["env:TWO", "env:UNSET"] and host.plugin("kit").tools == ["a__run"]
    await host.grant("kit")
    look = "[os.getenv(name) for name in ('X', 'Y', 'ONE', 'TWO')]"
    assert [(await run(host, look, name)).content for name in "ab"] == [
        "['1', None, '1', None]",
        "['2', 'y', None, '2']",
    ]
    await host.close()
    before, host = sandbox_processes(), await lab.host()
    assert host.plugin("kit").tools == ["a__run", "b__run"] and sandbox_processes() == before


@pytest.mark.slow
def test_listing_starts_no_server_and_tools_are_cached(lab):
    serving(lab)
    assert lab.json("plugins", "list")[0]["tools"] == [] and not (lab.home / "data").exists()
    assert [tool["name"] for tool in lab.json("tools")] == ["s__run"]
    assert lab.json("plugins", "list")[0]["tools"] == ["s__run"]


@pytest.mark.slow
async def test_the_python_behind_a_version_managers_shim_runs_with_no_shell(lab, monkeypatch):
    (shim := write(lab.outside / "shims/python3", f'#!/bin/sh\nexec {PYTHON} "$@"\n')).chmod(0o755)
    monkeypatch.setenv("PATH", str(shim.parent), prepend=":")
    serving(lab)
    assert (await run(host := await lab.host(), "6 * 7")).content == "42" and host.plugin("kit").requested == []


@pytest.mark.slow
async def test_a_taken_name_gets_the_plugins_before_it(lab):
    serving(lab, "one"), serving(lab, "two", s=PLAIN, code=PLAIN), lab.tool("code", "return 1")
    assert [tool.name for tool in (await lab.host()).tools] == ["code", "s__run", "two-code__run", "two-s__run"]


async def test_a_tool_list_that_was_said_not_to_change_is_followed(lab):
    serving(lab)
    await run(host := await lab.host(), "add('fresh')")
    await host.reload()
    assert host.plugin("kit").tools == ["s__run", "s__fresh"]


@pytest.mark.slow
@pytest.mark.parametrize(("code", "status"), [("os._exit(3)", "crashed"), ("time.sleep(99)", "timeout")])
async def test_a_server_that_dies_or_hangs_is_a_notice_and_is_restarted(lab, code, status):
    serving(lab), lab.configure(f"[plugins.kit]\ntimeout = {4 if status == 'timeout' else 60}")
    pid = (await run(host := await lab.host(), "os.getpid()")).content
    assert (await run(host, code)).status == status
    await host.reload()
    assert "started again" in host.plugin("kit").notices[-1] and (await run(host, "1")).ok and not alive(pid)


@pytest.mark.slow
async def test_a_server_that_cannot_start_is_a_notice_and_is_tried_again(lab, monkeypatch):
    monkeypatch.setattr("lulu.plugins.running.loading.RETRY_SECONDS", [0.2])
    once = "import os, sys; os.path.exists('ready') or sys.exit('not yet'); exec(open(sys.argv[1]).read())"
    serving(lab, s={"command": "python3", "args": ["-c", once, *PLAIN["args"]]}, gone={"command": "no-such-program"})
    host = await lab.host()
    assert host.plugin("kit").status == "ready" and "not yet" in (await run(host, "1")).content
    assert "no-such-program, which was not found" in host.plugin("kit").notices[-1]
    write(lab.project / "ready", "")
    async with asyncio.timeout(30):
        while not (await run(host, "1")).ok:
            await asyncio.sleep(0.1)


@pytest.mark.slow
async def test_a_wrapped_server_is_reused_and_dies_with_the_host(lab):
    serving(lab, s={"command": "sh", "args": ["-c", 'sleep 300 & /usr/bin/python3 "$0"; true', *PLAIN["args"]]})
    host = await lab.host()
    assert await host.grant("kit") == ["shell"]
    pids = set()
    for number in range(3):
        lab.tool("neighbour", f"return {number}")
        await host.reload()
        pids.add((await run(host, "os.getpid()")).content)
    assert len(pids) == 1 and pids.pop().isdecimal()
    caller = lab.start("call", "s__run", "code=open(os.getenv('TMPDIR') + '/ready', 'w'), time.sleep(99)", fresh=True)
    await until(lambda: list(lab.home.glob("tmp/*/ready")))
    tree = children(caller.pid)
    caller.send_signal(signal.SIGKILL)
    await until(lambda: not any(map(alive, tree)))


async def test_in_guard_mode_a_program_must_be_granted_by_name(lab):
    serving(lab), lab.configure('sandbox = "guard"')
    host = await lab.host()
    assert await host.grant("kit") == [] and (await run(host, "1")).missing == ["shell"]
    await host.revoke("kit", "shell")
    assert not (await run(host, "1")).ok
    await host.grant("kit", "shell")
    assert (await run(host, "1")).ok and host.plugin("kit").unconfined


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["uvx", pytest.param("npx", marks=needs("npm"))])
async def test_a_package_is_fetched_confined_and_then_runs_without_the_registry(lab, monkeypatch, launcher):
    if launcher == "uvx":
        files = {"served.py": CODE, "INFO/entry_points.txt": "[console_scripts]\nserved = served:main"}
        registry = lab.enter(python_index(dict([wheel("served", 1, files)]), monkeypatch))
    else:
        install = {"postinstall": f"touch '{lab.outside}/ran'; echo $WORD > seen; true"}
        fields = {"name": "served", "version": "1.0.0", "bin": "served.py", "scripts": install}
        registry = lab.enter(npm_registry(fields, {"served.py": f"#!/usr/bin/python3\n{CODE}"}, lab, monkeypatch))
    monkeypatch.setenv("WORD", "word")
    options = {"uvx": "-q --link-mode=copy --refresh --prerelease allow", "npx": "--loglevel error -y --prefer-online"}
    arguments = [*options[launcher].split(), "served@latest", "-p", "1"]
    serving(lab, s={"command": launcher, "args": arguments, "env": {"WORD": "${WORD}"}})
    host, tag = await lab.host(), f"network:127.0.0.1:{registry.port}"
    assert host.plugin("kit").requested == ["shell", tag, "env:WORD"] and not registry.requests
    await host.grant("kit", "shell", tag, "env:WORD", f"filesystem:write:{lab.outside}")
    assert (await run(host, "[os.getenv('WORD'), *__import__('sys').argv[1:]]")).content == "['word', '-p', '1']"
    assert all("served" in request.path for request in registry.requests)
    connections = registry.connections
    assert not (await run(host, f"socket.create_connection(('127.0.0.1', {registry.port}))")).ok
    assert registry.connections == connections and not (lab.outside / "ran").exists()
    assert [file.read_text() for file in lab.home.rglob("seen")] == ["\n"] * (launcher == "npx")


def published(name):
    return npm_installed(*PUBLISHED) / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"


@pytest.mark.slow
@pytest.mark.parametrize(("transport", "path"), [("stdio", ""), ("streamableHttp", "/mcp"), ("sse", "/sse")])
async def test_the_reference_server_works_over_each_transport(lab, transport, path):
    settings = {"command": "node", "args": [str(published("everything")), transport]}
    if path:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        environment = {**os.environ, "PORT": str(port)}
        process = subprocess.Popen(["node", *settings["args"]], env=environment, stdout=-3, stderr=-1)
        lab.later(lambda: (process.kill(), process.communicate()))
        assert any(str(port).encode() in line for line in process.stderr)
        settings = {"type": "sse" if transport == "sse" else "http", "url": f"http://127.0.0.1:{port}{path}"}
    serving(lab, all=settings)
    await (host := await lab.host()).grant("kit")
    assert (await host.call("all__echo", {"message": "hi"})).content == "Echo: hi", host.plugin("kit").notices
    tiny = await host.call("all__get-tiny-image")
    assert "[image: image/png]" in tiny.content and tiny.attachments[0]["media_type"] == "image/png"


@pytest.mark.slow
async def test_the_filesystem_server_cannot_read_outside_its_grant_though_its_arguments_allow_it(lab):
    serving(lab, fs={"command": "node", "args": [str(published("filesystem")), str(lab.project), str(lab.outside)]})
    await (host := await lab.host()).grant("kit")
    await host.grant("kit", "filesystem:read:.")
    files = [write(folder / "f", "text") for folder in (lab.project, lab.outside)]
    inside, outside = [await host.call("fs__read_text_file", {"path": str(file)}) for file in files]
    assert (inside.content, outside.status, outside.missing) == ("text", "denied", [f"filesystem:read:{files[1]}"])


def remote(request):
    """The least that a server over HTTP must answer."""
    if request.method != "POST" or "id" not in request.json:
        return 405 if request.method != "POST" else 202, {}, ""
    result = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "r", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "who", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": str(request.headers["Authorization"])}]},
    }.get(request.json["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    return {"jsonrpc": "2.0", "id": request.json["id"], **reply}


@pytest.mark.slow
@pytest.mark.parametrize("tag", ["env:TOKEN", "secret:TOKEN@mcp.test"])
async def test_a_remote_server_is_reached_only_after_consent_and_through_the_policy(lab, monkeypatch, tag):
    monkeypatch.setenv("TOKEN", "real-token")
    server, other = lab.enter(Server(remote, tls="mcp.test")), lab.enter(Server(remote, tls="other.test"))
    stand_in(lab, {"mcp.test:443": server, "other.test:443": other})
    serving(lab, r={"url": "https://mcp.test/mcp", "headers": {"Authorization": "Bearer ${TOKEN}"}})
    host = await lab.host()
    assert (await host.call("r__who")).missing == ["network:mcp.test", "env:TOKEN"] and not server.connections
    await host.grant("kit", "network:mcp.test", tag)
    result = await host.call("r__who")
    assert result.ok and "real-token" not in result.content and host.log.entries()[-1]["hosts"] == ["mcp.test"]
    assert server.requests[-1].headers["Authorization"] == "Bearer real-token"
    server.answer = lambda request: (307, {"Location": "https://other.test/mcp"}, "")
    assert ((await host.call("r__who")).missing, other.connections) == (["network:other.test"], 0)


@pytest.mark.slow
async def test_signing_in_passes_the_policy_and_the_token_is_kept_and_renewed(lab):
    valid = ["token-1"]

    def protected(request):
        if "well-known" in request.path:
            return {"resource": "https://mcp.test/mcp", "authorization_servers": ["https://auth.test"]}
        return remote(request) if request.headers["Authorization"] == f"Bearer {valid[0]}" else (401, {}, "")

    def authority(request):
        if request.path == "/register":
            return {**request.json, "client_id": "client"}
        if request.path == "/token":
            return {"access_token": valid[0], "token_type": "Bearer", "refresh_token": "refresh"}
        places = {
            f"{key}_endpoint": f"https://auth.test/{path}"
            for key, path in zip(("authorization", "token", "registration"), ("ask", "token", "register"), strict=True)
        }
        return {
            "issuer": "https://auth.test",
            "code_challenge_methods_supported": ["S256"],
            "response_types_supported": ["code"],
            **places,
        }

    def browse(url):
        asked = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(url).query))
        visit = lambda state: httpx.get(asked["redirect_uri"], params={"code": "c", "state": state})  # noqa: E731
        asyncio.get_running_loop().run_in_executor(None, lambda: (visit("forged"), visit(asked["state"])))

    server, auth = lab.enter(Server(protected, tls="mcp.test")), lab.enter(Server(authority, tls="auth.test"))
    stand_in(lab, {"mcp.test:443": server, "auth.test:443": auth})
    serving(lab, r={"url": "https://mcp.test/mcp"})
    await (host := await lab.host()).grant("kit")
    assert "lulu plugins login kit r" in (await host.call("r__who")).content
    with pytest.raises(LuluError, match=r"lulu grant kit network:auth\.test"):
        await host.log_in("kit", None, browse)
    assert not auth.connections
    await host.grant("kit", "network:auth.test")
    await host.log_in("kit", None, browse)
    assert (await host.call("r__who")).content == "Bearer [redacted]"
    valid[0] = "token-2"
    assert lab.run("call", "r__who").stdout == "Bearer [redacted]\n" and b"refresh" in auth.requests[-1].body
    await host.installer.remove("kit")
    assert json.loads(host.home.sign_ins.read_text())["plugins"] == {}
