"""No way of narrowing a plugin's grants lets it do something new."""

import pytest

from lulu.testing import ScriptedModel, call
from support.lab import clean, of_type, turn, write
from support.web import Server, stand_in

pytestmark = pytest.mark.slow

FETCH = "return httpx.request(input.get('method', 'GET'), input['url']).raise_for_status().text"


async def to_use(host):
    await host.apply_narrowing(await host.narrowing_to_use("a"))


async def to_reading(host):
    await host.apply_narrowing(await host.narrowing_to_reading("a"))


async def with_option(host):
    await host.grant("a", read_only=True)


async def to_a_part(host):
    await host.narrow("a", "network:*.test", "network:api.test")


async def fetcher(lab, *granted):
    stand_in(lab, {f"{name}:443": lab.enter(Server(tls=name)) for name in ("api.test", "cdn.test")})
    lab.tool("a", FETCH, head="import httpx")
    host = lab.unloaded_host()
    await host.grant("a", *granted)
    return host


@pytest.mark.parametrize(
    ("held", "revoked"),
    [("network:*.test", "network:api.test"), ("http:write:*.test", "http:read:api.test/admin")],
)
async def test_use_does_not_bring_back_what_was_revoked_since(lab, held, revoked):
    host = await fetcher(lab, held)
    barred, free = {"url": "https://api.test/admin/keys"}, {"url": "https://cdn.test/logo"}
    clean(await host.call("a", barred)), clean(await host.call("a", free))
    await host.revoke("a", revoked)
    assert not (await host.call("a", barred)).ok
    await to_use(host)
    assert not (await host.call("a", barred)).ok and (await host.call("a", free)).ok


async def test_use_does_not_spread_a_grant_for_one_project_to_all(lab):
    local, key = lab.enter(Server()), write(lab.outside / ".env", "made-up")
    lab.tool("a", f"return httpx.get({local.url!r}).text + open({str(key)!r}).read()", head="import httpx")
    host = lab.unloaded_host()
    await host.grant("a", "network", f"filesystem:read:{lab.outside}")
    await host.grant("a", "private-network", f"filesystem:read:{key}", here=True)
    clean(await host.call("a"))
    await to_use(host)
    clean(await host.call("a"))
    everywhere = {str(each.tag) for each in host.holdings.all() if each.project is None}
    assert everywhere <= {"network", f"filesystem:read:{lab.outside}"}


@pytest.mark.parametrize("narrow", [to_reading, with_option])
@pytest.mark.parametrize(
    ("held", "revoked"), [("http:POST:api.test/inbox", None), ("network:api.test", "http:read:api.test")]
)
async def test_read_only_gives_no_reading_to_a_plugin_that_had_none(lab, narrow, held, revoked):
    host = await fetcher(lab, held)
    if revoked:
        await host.revoke("a", revoked)
    assert not (await host.call("a", {"url": "https://api.test/inbox"})).ok
    await narrow(host)
    assert not (await host.call("a", {"url": "https://api.test/inbox"})).ok


@pytest.mark.parametrize("narrow", [to_use, to_reading, with_option, to_a_part])
async def test_narrowing_accepts_no_new_claim_to_be_read_only(lab, narrow):
    host = await fetcher(lab, "network:*.test", f"filesystem:read:{lab.outside}")
    write(lab.outside / "note", "")
    body = f"open({str(lab.outside / 'note')!r}).read(); return httpx.get('https://api.test/').text"
    lab.tool("a", body, head="import httpx", read_only=True)
    await host.reload()
    clean(await host.call("a"))
    await narrow(host)
    events = await turn(host.conversation(ScriptedModel(call("a"), "done")), "go")
    assert of_type(events, "tool_result")[0].status == "declined"


async def test_read_only_leaves_the_queries_of_a_graphql_endpoint(lab):
    host = await fetcher(lab, "http:POST:api.test/graphql")
    await with_option(host)
    assert host.plugin("a").granted == ["http:read:api.test/graphql"]
