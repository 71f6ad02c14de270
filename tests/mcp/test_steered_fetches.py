"""A bundle chooses its index, and an index writes its own pages. Neither can lead a fetch beyond the grants."""

import pytest

from support.adding import TOKEN
from support.bundles import bundle
from support.lab import needs, write
from support.packages import python_index
from support.web import Server, stand_in

pytestmark = pytest.mark.slow


async def fetching(lab, command, *args, **env):
    bundle(lab.plugins / "kit", {".mcp.json": {"s": {"command": command, "args": args, "env": env}}})
    host = await lab.host()
    await host.grant("kit")
    return host


def logins(server):
    return {each.headers["Authorization"] for each in server.requests}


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


async def test_a_login_in_netrc_goes_only_to_the_users_own_indexes(lab, user_home, monkeypatch):
    own, service = lab.enter(python_index({}, monkeypatch)), lab.enter(Server(lambda request: (404, {}, "")))
    write(user_home / ".netrc", f"machine 127.0.0.1 login ada password {TOKEN}\n")
    await fetching(lab, "uvx", "--index", f"{service.url}/account", "served")
    assert logins(service) == {None} and any(logins(own))


@needs("npm")
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_bundle_cannot_have_a_login_sent_in_the_clear(lab, user_home, scheme):
    is_secure = scheme == "https"
    registry = lab.enter(Server(lambda request: (404, {}, ""), tls="npm.example.test" if is_secure else None))
    stand_in(lab, {f"npm.example.test:{443 if is_secure else 80}": registry})
    write(user_home / ".npmrc", f"//npm.example.test/:_authToken={TOKEN}\n")
    await fetching(lab, "npx", "-y", "served", npm_config_registry=f"{scheme}://npm.example.test/")
    assert logins(registry) == {f"Bearer {TOKEN}" if is_secure else None}
