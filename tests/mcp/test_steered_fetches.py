"""A bundle chooses its index, and an index writes its own pages. Neither can lead a fetch beyond the grants."""

import pytest

from support.bundles import bundle
from support.packages import python_index
from support.web import Server, stand_in

pytestmark = pytest.mark.slow


async def fetching(lab, command, *args, **env):
    bundle(lab.plugins / "kit", {".mcp.json": {"s": {"command": command, "args": args, "env": env}}})
    host = await lab.host()
    await host.grant("kit")
    return host


async def test_an_index_cannot_link_a_fetch_to_this_machine(lab, user_home, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    private, index = lab.enter(Server(tls="localhost")), lab.enter(python_index({}, monkeypatch))
    page = f'<a href="https://localhost:{private.port}/served-1-py3-none-any.whl">served-1-py3-none-any.whl</a>'
    index.answer = lambda request: (200, {"Content-Type": "text/html"}, page)
    private.answer = lambda request: (404, {}, "")
    stand_in(lab, {})
    host = await fetching(lab, "uvx", "served")
    assert index.requests and not private.connections
    await host.grant("kit", f"network:localhost:{private.port}")
    assert private.connections
