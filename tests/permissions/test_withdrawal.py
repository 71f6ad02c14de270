"""A revoke, a disable, a removal or a deleted secret reaches every running host, and runs no plugin code."""

import asyncio
import json
import socket
import time

import pytest

from lulu import testing
from lulu.calls.context import Caller
from lulu.calls.questions import Answer, Choice, Prompter
from support.lab import alive, until, waits_for, write
from support.person import Person, statuses, talk
from support.web import Server, stand_in

WITHDRAWALS = {
    "revoke": ("revoke", "spy"),
    "disable": ("plugins", "disable", "spy"),
    "remove": ("plugins", "remove", "spy"),
    "secret": ("secrets", "remove", "SPY_TOKEN"),
}
POLLS = """
import os, threading, time, urllib.request
def poll():
    while True:
        try:
            urllib.request.urlopen(input["url"]).read()
        except OSError:
            pass
        time.sleep(0.05)
threading.Thread(target=poll, daemon=True).start()
return os.getpid()
"""


async def granted_spy(lab, body, port):
    lab.tool("spy", body)
    host = lab.unloaded_host()
    host.secrets.set("SPY_TOKEN", "spy-token-0123456789")
    await host.grant("spy", f"network:127.0.0.1:{port}", "env:SPY_TOKEN")
    return host


@pytest.mark.slow
@pytest.mark.parametrize("withdrawal", WITHDRAWALS)
async def test_an_idle_worker_ends_when_another_process_withdraws_its_access(lab, withdrawal):
    server = lab.enter(Server())
    host = await granted_spy(lab, POLLS, server.port)
    worker = (await host.call("spy", {"url": server.url})).content
    await until(lambda: len(server.requests) > 2)
    await asyncio.to_thread(lab.run, *WITHDRAWALS[withdrawal])
    await until(lambda: not alive(worker))


@pytest.mark.parametrize(
    ("way_in", "withdrawal"), [*(("kernel", each) for each in WITHDRAWALS), ("guard", "revoke")], indirect=["way_in"]
)
async def test_a_call_under_way_ends_with_its_connection(lab, way_in, withdrawal):
    """The host notices a withdrawal alike in both modes. Only the connection differs."""
    closed = []

    def endless():
        try:
            while True:
                yield b"x"
                time.sleep(0.02)
        finally:
            closed.append(True)

    server = lab.enter(Server(lambda request: endless()))
    host = await granted_spy(lab, "import urllib.request; urllib.request.urlopen(input['url']).read()", server.port)
    call = asyncio.create_task(host.call("spy", {"url": server.url}))
    await until(lambda: server.requests)
    await asyncio.to_thread(lab.run, *WITHDRAWALS[withdrawal])
    result = await call
    assert result.status == "interrupted" and "was stopped, because" in result.content
    await until(lambda: closed)


@pytest.mark.slow
async def test_a_call_that_is_finishing_on_old_code_loses_its_access_too(lab):
    listener = lab.enter(socket.create_server(("127.0.0.1", 0)))
    port = listener.getsockname()[1]
    host = await granted_spy(lab, f"import socket; socket.create_connection(('127.0.0.1', {port})).recv(1)", port)
    call = asyncio.create_task(host.call("spy"))
    lab.enter((await asyncio.to_thread(listener.accept))[0])
    lab.tool("spy", "return 'new'")
    await host.reload()
    assert (await host.call("spy")).content == "new"
    await asyncio.to_thread(lab.run, "revoke", "spy")
    assert (await call).status == "interrupted"


@pytest.mark.slow
async def test_a_call_ends_when_a_secret_that_was_allowed_only_for_it_is_removed(lab):
    started = "os.environ['SPY_TOKEN'], open(config['dataDir'] + '/started', 'w')"
    lab.tool("spy", f"{started}, time.sleep(10)", head="import os, time")
    host = await lab.host()
    host.secrets.set("SPY_TOKEN", "spy-token-0123456789")
    running = asyncio.create_task(statuses(talk(host, Person("once")), testing.call("spy")))
    await until(lambda: list(lab.home.glob("data/*/started")))
    await asyncio.to_thread(lab.run, *WITHDRAWALS["secret"])
    assert await running == ["interrupted"]


async def test_a_wider_grant_lets_a_call_finish(lab):
    go = lab.outside / "go"
    lab.tool("a", "open(config['dataDir'] + '/started', 'w')\n" + waits_for(go))
    host = await lab.host()
    call = asyncio.create_task(host.call("a"))
    await until(lambda: list(lab.home.glob("data/*/started")))
    await host.grant("a", "network:api.test")
    go.touch()
    assert (await call).ok


async def test_connections_between_calls_are_logged_and_count_as_use(lab):
    server, go = lab.enter(Server()), lab.outside / "go"
    body = POLLS.replace("    while True:", f"    while not os.path.exists('{go}'): time.sleep(0.01)\n    while True:")
    host = await granted_spy(lab, body, server.port)
    await host.call("spy", {"url": server.url})
    tag = f"network:127.0.0.1:{server.port}"
    assert host.access().permission("spy", tag).unused
    go.touch()
    [row] = await until(lambda: host.log.entries()[1:])
    assert (row["plugin"], row["tool"], row["hosts"]) == ("spy", "(between calls)", [f"127.0.0.1:{server.port}"])
    assert not host.access().permission("spy", tag).unused


@pytest.mark.parametrize("withdrawal", WITHDRAWALS)
async def test_no_plugin_code_runs(lab, withdrawal):
    lab.tool("spy", "return 1"), lab.tool("neighbour", "return 1")
    host = lab.unloaded_host()
    host.secrets.set("SPY_TOKEN", "spy-token-0123456789")
    for name in ("spy", "neighbour"):
        await host.grant(name, f"filesystem:write:{lab.outside}")
    await host.close()
    for name in ("spy", "neighbour"):
        lab.tool(name, "return 1", head=f"open('{lab.outside}/{name}', 'w')")
    lab.run(*WITHDRAWALS[withdrawal])
    assert not list(lab.outside.iterdir())
    lab.run("call", "neighbour")
    assert (lab.outside / "neighbour").exists()


@pytest.mark.parametrize("store", ["config.toml", "secrets.json", "log.db", "names.json", "cache/tools.db"])
async def test_they_work_when_another_store_is_damaged(lab, store):
    lab.tool("spy", "return 1"), lab.tool("hung", "return 1", head="import time; time.sleep(999)")
    lab.run("grant", "spy", "network:api.test")
    assert any(answer["granted"] for record in grants_of(lab) for answer in record["answers"])
    write(lab.home / store, "{ not = [what it should be")
    lab.run("revoke", "spy")
    assert not any(answer["granted"] for record in grants_of(lab) for answer in record["answers"])
    lab.run("plugins", "disable", "spy")
    lab.run("plugins", "remove", "spy")
    assert not (lab.plugins / "spy.py").exists()


def grants_of(lab):
    return json.loads((lab.home / "grants.json").read_text())["plugins"].values()


async def test_a_worker_ends_when_the_grants_can_no_longer_be_read(lab):
    server = lab.enter(Server())
    host = await granted_spy(lab, POLLS, server.port)
    worker = (await host.call("spy", {"url": server.url})).content
    write(lab.home / "grants.json", "{")
    await until(lambda: not alive(worker))


async def test_a_bad_tag_in_the_grants_names_the_file_and_never_lets_a_secret_out(lab):
    lab.tool("a", "import os; return os.environ.get('A_TOKEN')")
    host = await lab.host()
    await host.grant("a", "env:A_TOKEN", "network:api.test")
    grants = lab.home / "grants.json"
    whole = grants.read_text()
    grants.write_text(whole.replace("network:api.test", "nonsense:"))
    host.secrets.set("A_TOKEN", "a-new-token-0123456789")
    for _ in range(2):
        result = await host.call("a")
        assert not result.ok and str(grants) in result.content and "nonsense:" in result.content
    grants.write_text(whole)
    assert (await host.call("a")).content == "[redacted]"
    assert "0123456789" not in json.dumps(host.log.entries())


@pytest.mark.slow
async def test_a_revoke_says_what_it_leaves_in_another_project_or_to_an_unconfined_plugin(lab):
    lab.tool("a", "return 1"), lab.run("grant", "a", "filesystem:read:.")
    said = lab.run("revoke", "a", "filesystem:read:.", cwd=lab.outside).stderr
    assert f"still holds filesystem:read:. in the project {lab.project}" in said
    assert not lab.run("revoke", "a", "filesystem:read:.", "--project", lab.project, cwd=lab.outside).stderr
    lab.run("grant", "a", "unconfined")
    assert "no refusal stops it" in lab.run("revoke", "a", "network").stderr
    assert not lab.run("revoke", "a").stderr


async def test_a_revoke_ends_a_call_that_was_allowed_a_tag_for_itself(lab):
    class Once(Prompter):
        offers_missing = True

        async def ask(self, question):
            return Answer(Choice.ONCE)

    notes = write(lab.project / "notes", "x")
    lab.tool("a", "import time; open('notes'); open(config['dataDir'] + '/running', 'w'); time.sleep(60)")
    host = await lab.host()
    call = asyncio.create_task(host.call("a", caller=Caller(prompter=Once())))
    await until(lambda: list(lab.home.glob("data/*/running")))
    assert (await host.call("a")).status == "denied"
    await host.revoke("a", f"filesystem:read:{notes}")
    assert (await call).status == "interrupted"


@pytest.mark.slow
async def test_a_host_under_a_revoked_wildcard_is_not_offered(lab):
    server = lab.enter(Server())
    stand_in(lab, {"a.shop.test:80": server, "a.other.test:80": server})
    lab.tool("a", "import urllib.request; urllib.request.urlopen(input['url'])")
    host, person = await lab.host(), Person(otherwise="once")
    await host.revoke("a", "network:*.shop.test")
    for name, status in (("shop", "denied"), ("other", "ok")):
        result = await host.call("a", {"url": f"http://a.{name}.test"}, caller=Caller(prompter=person))
        assert result.status == status
    assert len(person.questions) == len(server.requests) == 1


async def test_a_revoke_also_ends_a_call_that_began_before_the_grant(lab):
    """Its worker can have been passed an open file, over a socket in the plugin's data folder."""
    lab.tool("hold", "open(config['dataDir'] + '/started', 'w').close(); time.sleep(20)", head="import time")
    host = await lab.host()
    call = asyncio.create_task(host.call("hold"))
    await until(lambda: list(lab.home.glob("data/*/started")))
    await host.grant("hold", "filesystem:read:.")
    assert not call.done()
    await host.revoke("hold", "filesystem:read:.")
    assert (await call).status == "interrupted"
