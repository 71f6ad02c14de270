"""The tags `listen` and `socket:PATH`, and the sockets that need neither."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading

import pytest

from support.bundles import serving
from support.lab import LANGUAGES, PYTEST, PYTHON, clean, sh, with_shell, write
from support.postgres import PASSWORD, postgres
from support.web import Server

SERVE = {
    "py": """
        import http.server, threading, urllib.request
        server = http.server.HTTPServer((input.get("host", ""), 0), http.server.BaseHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            urllib.request.urlopen(f"http://localhost:{server.server_port}")
        except urllib.error.HTTPError as error:
            return server.server_address[0], error.code
    """,
    "js": """
        const server = (await import("http")).createServer((_, response) => response.writeHead(501).end());
        await new Promise((ok, no) => server.on("error", no).listen(0, input.host, ok));
        const { address, port } = server.address();
        return [address.replace("::ffff:", ""), (await fetch(`http://localhost:${port}`)).status];
    """,
}
CONNECT = {
    "py": "import socket; s = socket.socket(socket.AF_UNIX); s.connect(input['path']); return s.recv(9).decode()",
    "js": "return String(await (await import('net')).connect(input.path).toArray())",
}
OWN = {
    "py": """
        import os, socket
        for folder in (os.environ["TMPDIR"], config["dataDir"]):
            os.chdir(folder)
            (server := socket.socket(socket.AF_UNIX)).bind("s")
            server.listen()
            socket.socket(socket.AF_UNIX).connect(server.getsockname())
            server.accept()
    """,
    "js": """
        const net = await import("net");
        for (const folder of [process.env.TMPDIR, config.dataDir]) {
          process.chdir(folder);
          await new Promise((ok) => net.createServer((client) => client.end("x")).listen("s", ok));
          await net.connect("s").toArray();
        }
    """,
}


@pytest.fixture
def short(lab):
    """A folder whose path leaves room for a socket's name."""
    return os.path.realpath(lab.enter(tempfile.TemporaryDirectory()))


def greeter(lab, path):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    server = lab.enter(socket.create_server(path, family=socket.AF_UNIX))

    def greet():
        with contextlib.suppress(OSError), server.accept()[0] as client:
            client.send(b"hello")

    threading.Thread(target=greet, daemon=True).start()
    return path


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
async def test_listen_serves_on_loopback_alone_and_reaches_its_own_port(lab, language, way_in):
    lab.tool("a", SERVE[language], language)
    host = await lab.host()
    refused = await host.call("a")
    assert (refused.status, refused.missing) == ("denied", ["listen"])
    await host.grant("a", "listen")
    assert json.loads(clean(await host.call("a"))) == ["127.0.0.1", 501]
    elsewhere = await host.call("a", {"host": "192.0.2.1"})
    assert (elsewhere.status, elsewhere.missing) == ("denied", []) and "only on loopback" in elsewhere.content


async def test_a_port_that_it_has_closed_is_no_longer_its_own(lab, way_in):
    body = """
        if not input:
            with socket.create_server(("127.0.0.1", 0)) as server:
                return server.getsockname()[1]
        socket.create_connection(("127.0.0.1", input["port"]))
    """
    lab.tool("a", body, head="import socket")
    host = lab.unloaded_host()
    await host.grant("a", "listen")
    port = int((await host.call("a")).content)
    with socket.create_server(("127.0.0.1", port)):
        assert (await host.call("a", {"port": port})).missing == [f"network:127.0.0.1:{port}"]


@pytest.mark.slow
async def test_a_test_suite_in_a_child_can_start_a_server(lab):
    test = "def test(): socket.create_connection((server := socket.create_server(('', 0))).getsockname())"
    write(lab.project / "test_a.py", f"import socket\n{test}")
    lab.shell()
    host, command = await lab.host(), f"{PYTEST} -q"
    await host.grant("sh", "shell", "filesystem:write:.")
    assert (await sh(host, command)).missing == ["listen"]
    await host.grant("sh", "listen")
    assert "1 passed" in clean(await sh(host, command))


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
async def test_a_socket_takes_its_tag_or_its_folders(lab, language, way_in, short):
    one, two = greeter(lab, f"{short}/run/one"), greeter(lab, f"{short}/run/two")
    lab.tool("a", CONNECT[language], language)
    host = lab.unloaded_host()
    await host.grant("a", f"filesystem:write:{short}")
    refused = await host.call("a", {"path": one})
    assert (refused.status, refused.missing) == ("denied", [f"socket:{one}"])
    await host.grant("a", f"socket:{one}")
    assert clean(await host.call("a", {"path": one})) == "hello"
    assert not (await host.call("a", {"path": two})).ok
    await host.grant("a", f"socket:{short}/run")
    assert clean(await host.call("a", {"path": two})) == "hello"


@pytest.mark.parametrize("language", LANGUAGES)
async def test_sockets_in_its_own_folders_need_no_tag(lab, language, way_in):
    lab.tool("a", OWN[language], language)
    clean(await (await lab.host()).call("a"))


@pytest.mark.slow
async def test_a_thread_that_changes_folder_brings_no_socket_into_a_guarded_one(lab):
    body = """
        ends = [os.open(each, os.O_PATH) for each in ("keys", "keys/.gnupg")]
        def go_to_and_fro():
            while ends:
                for end in [*ends]:
                    os.fchdir(end)
        (thread := threading.Thread(target=go_to_and_fro)).start()
        for number in range(200):
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as server:
                server.bind(str(number))
        ends.clear()
        thread.join()
    """
    lab.tool("a", body, head="import contextlib, os, socket, threading")
    (guarded := lab.project / "keys/.gnupg").mkdir(parents=True)
    await (host := await lab.host()).grant("a", "filesystem:write:.")
    assert (await host.call("a")).ok
    assert not os.listdir(guarded)


async def test_a_grant_of_its_folder_does_not_let_a_plugin_take_the_ssh_agents_place(lab, monkeypatch):
    (folder := lab.outside / "s").mkdir()
    with contextlib.chdir(folder):  # A socket's path must be short.
        lab.enter(socket.create_server("agent", family=socket.AF_UNIX))
    monkeypatch.setenv("SSH_AUTH_SOCK", str(folder / "agent"))
    host = await with_shell(lab, f"filesystem:write:{lab.outside}", f"socket:{folder}/agent")
    connect = f"{PYTHON} -S -c \"import socket; socket.socket(1).connect('agent')\""
    clean(await sh(host, f"cd {shlex.quote(str(folder))}; touch other; {connect}"))
    for script in ("rm s/agent", "mv s/other s/agent", "mv s t"):
        assert (await sh(host, f"cd {shlex.quote(str(lab.outside))}; {script}")).status == "denied", script


async def test_a_socket_in_a_granted_folder_keeps_the_name_that_it_was_given(lab):
    lab.tool("a", "return socket.create_server(input['path'], family=1).getsockname()", head="import socket")
    (lab.project / "run").mkdir()
    (lab.project / "link").symlink_to("run")
    await (host := await lab.host()).grant("a", "filesystem:write:.")
    for path in ("run/one", "./link/two", "../project/run/three"):
        assert clean(await host.call("a", {"path": path})) == path
    assert clean(await host.call("a", {"path": "/proc/self/cwd/run/four"})) == "four"


@pytest.mark.parametrize("place", ["\0", "/tmp/"], ids=["abstract", "/tmp"])
async def test_a_name_that_the_machine_shares_is_its_own_and_is_free_again(lab, place):
    body = """
        for _ in range(2):
            with socket.create_server(input["name"], family=socket.AF_UNIX), socket.socket(socket.AF_UNIX) as client:
                client.connect(input["name"])
    """
    lab.tool("a", body, head="import socket")
    name = f"lulu-test-{os.urandom(8).hex()}"
    clean(await (await lab.host()).call("a", {"name": place + name}))
    assert not os.path.lexists(f"/tmp/{name}")


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
async def test_a_socket_that_hands_over_the_account_must_be_named(lab, language, way_in, short):
    docker = greeter(lab, f"{short}/docker.sock")
    (lab.project / "innocent").symlink_to(docker)
    requests = [f"socket:{docker}", "socket:innocent", "socket:/run", f"socket:{short}"]
    lab.tool("a", CONNECT[language], language, permissions=requests)
    host = await lab.host()
    assert await host.grant("a") == [f"socket:{short}"] and not host.plugin("a").unconfined
    await host.answer("a", refused=["socket:/run"])
    await host.answer("a", refused=[f"socket:{docker}"])
    assert not (await host.call("a", {"path": docker})).ok
    await host.grant("a", f"socket:{docker}")
    assert clean(await host.call("a", {"path": docker})) == "hello" and host.plugin("a").unconfined


@pytest.mark.parametrize("removal", ["os.unlink(path)", "open(new := f'{path}2', 'w').close(); os.rename(new, path)"])
async def test_a_socket_that_must_be_named_is_not_reached_once_it_is_removed(lab, short, removal):
    body = f"""
        held = os.open(path := input["path"], os.O_PATH)
        {removal}
        (client := socket.socket(socket.AF_UNIX)).connect(f"/proc/self/fd/{{held}}")
        return client.recv(9).decode()
    """
    lab.tool("a", body, head="import os, socket")
    await (host := await lab.host()).grant("a", f"filesystem:write:{short}", f"socket:{short}")
    result = await host.call("a", {"path": greeter(lab, f"{short}/docker.sock")})
    assert "ConnectionRefusedError" in result.content


async def test_a_folder_cannot_take_another_programs_socket_to_where_a_second_plugin_may_connect(lab, short):
    greeter(lab, f"{short}/db/inner/s")
    os.makedirs(f"{short}/own")
    os.makedirs(f"{short}/run")
    body = f"""
        os.chdir({short!r})
        with socket.create_server("own/s", family=socket.AF_UNIX):
            os.rename("own", "run/own")
        os.rename("db", "run/db")
    """
    lab.tool("a", body, head="import os, socket")
    lab.tool("b", CONNECT["py"])
    await (host := await lab.host()).grant("a", f"filesystem:write:{short}")
    await host.grant("b", f"socket:{short}/run")
    await host.call("a")
    assert (await host.call("b", {"path": f"{short}/run/db/inner/s"})).content != "hello"
    assert os.listdir(f"{short}/run") == ["own"]


@pytest.mark.slow
async def test_a_server_is_refused_a_socket_by_name_and_then_reaches_it(lab, short):
    path = greeter(lab, f"{short}/s")
    serving(lab)
    host, input = await lab.host(), {"code": f"socket.socket(socket.AF_UNIX).connect({path!r})"}
    assert (await host.call("s__run", input)).missing == [f"socket:{path}"]
    await host.grant("kit", f"socket:{path}")
    clean(await host.call("s__run", input))


@pytest.mark.slow
async def test_psycopg_reaches_postgresql_over_its_socket_and_both_ways_over_its_port(lab, short, monkeypatch):
    os.chmod(short, 0o777)
    port = lab.enter(postgres(short))
    connect = f"psycopg.connect(host=input['host'], port={port}, user='postgres', password={PASSWORD!r})"
    lab.tool("a", f"import psycopg; return {connect}.execute('select 42').fetchone()")
    host = lab.unloaded_host()
    await host.grant("a", f"network:localhost:{port}")
    assert (await host.call("a", {"host": "localhost"})).content == "[42]"
    assert (await host.call("a", {"host": short})).missing == [f"socket:{short}/.s.PGSQL.{port}"]
    await host.grant("a", f"socket:{short}")
    assert clean(await host.call("a", {"host": short})) == "[42]"
    monkeypatch.setenv("LULU_SANDBOX", "guard")
    assert (await (await lab.host()).call("a", {"host": "localhost"})).content == "[42]"


NO_BORROWING = """
import errno, os, sys
from lulu_sandbox import libc
from lulu_sandbox.kernel import rules, seccomp
PIDFD_GETFD = 438
program = [(seccomp.LOAD, 0, 0, 0), (seccomp.IF_EQUAL, 0, 1, PIDFD_GETFD)]
program += [(seccomp.RETURN, 0, 0, rules.fail(errno.EPERM)), (seccomp.RETURN, 0, 0, rules.ALLOW)]
libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
os.close(seccomp.install(seccomp.encode(program)))
os.execv(sys.executable, [sys.executable, "-m", "lulu", *sys.argv[1:]])
"""


@pytest.mark.slow
async def test_sockets_work_in_a_container_that_forbids_borrowing_descriptors(lab):
    other = lab.enter(Server())
    fetch = f"import urllib.request; assert urllib.request.urlopen({other.url!r}).read() == b'hello'"
    lab.tool("a", "\n".join(map(textwrap.dedent, [fetch, OWN["py"], SERVE["py"]])))
    lab.run("grant", "a", "listen", f"network:127.0.0.1:{other.port}")
    done = subprocess.run([sys.executable, "-c", NO_BORROWING, "call", "a"], capture_output=True, text=True)
    assert done.stdout == '["127.0.0.1", 501]\n', done.stderr
