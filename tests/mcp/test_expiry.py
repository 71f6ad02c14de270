"""A remote server's sessions and lists do not last for ever."""

import asyncio
import itertools

import pytest

from support.lab import clean
from support.web import Server

pytestmark = pytest.mark.slow


class Remote:
    """With a `ttl` it is stateless. Otherwise it has sessions, and answers `lost` for one that it does not know."""

    def __init__(self, lab, ttl=None, lost=404):
        self.ttl, self.lost = ttl, lost
        self.tools, self.sessions, self.ran, self.lists = ["first"], set(), [], 0
        self.forgets_at_each_call = False
        self._numbers = itertools.count()
        self.server = lab.enter(Server(self._answer))

    async def added(self, lab):
        host = await lab.host()
        await host.mcp.add("r", url=f"{self.server.url}/mcp", transport="http")
        await host.grant("r")
        return host

    def _answer(self, request):
        if request.method != "POST" or "id" not in request.json:
            return 202 if request.method == "POST" else 405, {}, ""
        method, session, headers = request.json["method"], request.headers["Mcp-Session-Id"], {}
        if session and (session not in self.sessions or (method == "tools/call" and self.forgets_at_each_call)):
            return self.lost, {}, ""
        if method == "initialize":
            self.sessions.add(session := str(next(self._numbers)))
            headers["Mcp-Session-Id"] = session
        result = self._result(method, request.json.get("params"))
        if result and self.ttl is not None:
            result |= {"resultType": "complete", "ttlMs": self.ttl, "cacheScope": "private"}
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        return 200, headers, {"jsonrpc": "2.0", "id": request.json["id"], **reply}

    def _result(self, method, params):
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "r", "version": "1"}}
        if method == "server/discover" and self.ttl is not None:
            return {"supportedVersions": ["2026-07-28"], **about}
        if method == "initialize":
            return {"protocolVersion": "2025-06-18", **about}
        if method == "tools/list":
            self.lists += 1
            return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in self.tools]}
        if method == "tools/call":
            self.ran.append(params["arguments"].get("n"))
            return {"content": [{"type": "text", "text": "Done."}]}
        return None


def names(host):
    return [tool.name for tool in host.tools]


async def test_calls_that_meet_an_expired_session_run_once_each_in_a_new_one(lab):
    host = await (remote := Remote(lab)).added(lab)
    remote.sessions.clear()
    results = await asyncio.gather(*(host.call("r__first", {"n": n}) for n in range(3)))
    assert list(map(clean, results)) == ["Done."] * 3 and sorted(remote.ran) == [0, 1, 2]
    assert len(remote.sessions) == 1 and host.plugin("r").notices == []


async def test_a_call_is_sent_again_only_once(lab):
    host = await (remote := Remote(lab)).added(lab)
    remote.forgets_at_each_call = True
    result = await host.call("r__first")
    assert (result.status, result.content) == ("error", "The server had ended the session, so the call did not run.")
    assert len(remote.sessions) == 2


async def test_a_call_that_may_have_run_is_not_sent_again_but_the_next_has_a_new_session(lab):
    host = await (remote := Remote(lab, lost=400)).added(lab)
    remote.sessions.clear()
    assert [(await host.call("r__first", {"n": n})).ok for n in range(2)] == [False, True] and remote.ran == [1]


@pytest.mark.parametrize("reader", ["the same host", "a new host", "the command line"])
async def test_a_list_is_read_again_once_its_time_is_up(lab, reader):
    remote = Remote(lab, ttl=1)
    remote.tools.append("second")
    host = await remote.added(lab)
    assert names(host) == ["r__first", "r__second"]
    remote.tools.pop()
    await asyncio.sleep(0.01)
    if reader == "the command line":
        assert [tool["name"] for tool in lab.json("tools")] == ["r__first"]
    host = host if reader == "the same host" else await lab.host()
    await host.reload(wait_for_slow=False)  # As a conversation does at each step.
    assert names(host) == ["r__first"] and clean(await host.call("r__first")) == "Done."


@pytest.mark.parametrize("ttl", [None, 0, 3_600_000])
async def test_a_fresh_list_is_not_read_again(lab, ttl):
    host = await (remote := Remote(lab, ttl)).added(lab)
    await host.reload(), await (await lab.host()).reload()
    assert remote.lists == 1


async def test_a_stale_list_stays_while_its_server_is_down(lab):
    host = await (remote := Remote(lab, ttl=1)).added(lab)
    remote.server.answer = lambda request: (503, {}, "")
    await asyncio.sleep(0.01)
    await host.reload()
    assert names(host) == ["r__first"] and host.plugin("r").status == "ready"


@pytest.mark.parametrize("tags", [(), ("filesystem:read:.",)])
async def test_a_grant_accepts_the_tools_that_were_shown_and_none_that_come_with_its_load(lab, tags):
    host = await (remote := Remote(lab, ttl=1)).added(lab)
    remote.tools.append("shown")
    await asyncio.sleep(0.01)
    await host.reload()
    assert [each["name"] for each in host.plugin("r").unaccepted] == ["shown"]
    remote.tools.append("unseen")
    done = lab.run("grant", "r", *([*host.plugin("r").granted, *tags] if tags else []))
    await host.reload()
    assert names(host) == ["r__first", "r__shown"]
    assert "New tool shown" in done.stderr and "New tool unseen" not in done.stderr


async def test_a_grant_accepts_what_show_printed_though_a_session_has_seen_more_since(lab):
    host = await (remote := Remote(lab, ttl=1)).added(lab)
    for name in ("shown", "unseen"):
        remote.tools.append(name)
        await asyncio.sleep(0.01)
        await host.reload()
        assert name == "unseen" or "shown" in lab.run("plugins", "show", "r").stdout
    assert "has the new tool unseen" in lab.run("grant", "r").stderr
    await host.reload()
    assert names(host) == ["r__first", "r__shown"]
    assert "New tool unseen" in lab.run("grant", "r").stderr
