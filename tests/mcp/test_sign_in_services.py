"""Empty tokens, callback addresses, and the metadata that large sign-in services really publish."""

import functools
import itertools

import pytest

from lulu import LuluError
from support.oauth import LOGIN, SERVICE_METADATA, Protected, configure, granted, signed_in, works
from support.web import Server

pytestmark = pytest.mark.slow
OPENID = "/.well-known/openid-configuration"


@pytest.fixture
def remote(lab):
    return Protected(lab)


async def test_an_optional_token_that_is_not_set_leads_to_a_sign_in(lab, remote):
    host = lab.unloaded_host()
    for header in ("${KEY:-}", "Bearer ${KEY:-}", "Bearer ${KEY:-${OTHER:-}}"):
        configure(lab, remote, headers={"Authorization": header}), remote.server.requests.clear()
        await host.grant("kit")
        assert (await host.call("r__read")).content.endswith(LOGIN)
        assert {request.headers["Authorization"] for request in remote.server.requests} == {None}
    await host.grant("kit", *remote.tags)
    await host.log_in("kit", None, remote.browse)
    assert await works(host)


@pytest.mark.parametrize(
    ("headers", "tag"),
    [({"Authorization": "Bearer ${KEY}"}, "secret:KEY@mcp.test"), ({"X-Api-Key": "${OTHER:-${KEY}}"}, "env:KEY")],
)
async def test_an_empty_token_is_an_error_and_nothing_is_sent(lab, remote, monkeypatch, headers, tag):
    monkeypatch.setenv("KEY", "")
    host = await granted(lab, remote, headers=headers)
    await host.grant("kit", tag, "env:OTHER")
    result = await host.call("r__read")
    assert result.status == "error" and "KEY is empty" in result.content and "lulu secrets set KEY" in result.content
    assert not remote.server.requests
    await host.log_in("kit", None, remote.browse)
    assert await works(host)


@pytest.mark.parametrize(
    ("allowed", "status"), [("http://localhost:", 400), *itertools.product(["http://127.0.0.1:", "https:"], [400, 403])]
)
async def test_a_service_gets_the_kind_of_callback_that_it_takes(lab, remote, allowed, status):
    def choosy(request, answer=remote.service.answer):
        if request.path == "/registration" and not all(
            uri.startswith(allowed) for uri in request.json["redirect_uris"]
        ):
            return status, {}, {"error": "invalid_redirect_uri"}
        return answer(request)

    remote.service.answer = choosy
    if allowed == "https:":
        with pytest.raises(LuluError, match=r"invalid_redirect_uri|does not let Lulu register"):
            await signed_in(lab, remote)
    else:
        assert await works(await signed_in(lab, remote)) and remote.asked[0]["redirect_uri"].startswith(allowed)


async def test_an_app_keeps_the_redirect_url_that_it_was_registered_with(lab, remote, unused_tcp_port):
    remote.clients["app"], uri = None, f"http://127.0.0.1:{unused_tcp_port}/mcp/oauth/callback"
    assert await works(await signed_in(lab, remote, oauth={"clientId": "app", "redirectUri": uri}))
    assert remote.asked[0]["redirect_uri"] == uri
    with pytest.raises(LuluError, match="redirectUri must be a URL on this machine"):
        await signed_in(lab, remote, oauth={"clientId": "app", "redirectUri": "https://app.test/callback"})


def publish(remote, listed, named):
    """The server lists the issuer at one path, whose metadata names the one at another."""
    remote.resource["authorization_servers"] = [remote.service.url + listed]
    remote.metadata["issuer"] = remote.service.url + named
    del remote.documents[SERVICE_METADATA]
    remote.documents |= {path.rstrip("/") + OPENID: remote.metadata for path in (listed, named)}


@pytest.mark.parametrize(
    ("listed", "named", "answering"),
    [
        pytest.param("/", "", "", id="Google"),
        pytest.param("", "/", "/", id="JumpCloud"),
        pytest.param("/apps/mcp", "/apps/mcp/", "/apps/mcp/", id="a slash after a path"),
        pytest.param("/organizations/v2.0", "/{tenantid}/v2.0", "/0a1b-2c3d/v2.0", id="Entra for many tenants"),
        pytest.param("/example.test/v2.0", "/0a1b-2c3d/v2.0", "/0a1b-2c3d/v2.0", id="Entra by domain"),
        pytest.param("/app-id", "", "", id="Atlassian"),
    ],
)
async def test_an_issuer_that_is_published_otherwise_than_listed_signs_in_and_is_checked(
    lab, remote, listed, named, answering
):
    publish(remote, listed, named)
    host = await granted(lab, remote)
    for stranger in (f"{remote.server.url}{answering}", f"{remote.service.url}/a/b/v2.0"):
        with pytest.raises(LuluError, match="iss is not"):
            await host.log_in("kit", None, functools.partial(remote.browse, iss=stranger))
    assert remote.grants == []
    await host.log_in("kit", None, functools.partial(remote.browse, iss=remote.service.url + answering))
    remote.access.clear()
    assert await works(host) and remote.grants == ["authorization_code", "refresh_token"]


async def test_a_host_may_pass_on_the_metadata_of_the_real_issuer(lab, remote):
    front = lab.enter(Server(lambda request: remote.metadata))
    remote.resource["authorization_servers"] = [front.url]
    host = await granted(lab, remote)
    await host.grant("kit", f"network:127.0.0.1:{front.port}")
    await host.log_in("kit", None, functools.partial(remote.browse, iss=remote.service.url))
    assert await works(host)
    remote.metadata["token_endpoint"] = f"{front.url}/token"  # It would get a code that the real issuer gave.
    with pytest.raises(LuluError, match="different issuer"):
        await host.log_in("kit", None, remote.browse)


async def test_one_issuer_on_a_host_gets_no_code_that_its_neighbour_gave(lab, remote):
    publish(remote, "/mine", "/theirs")
    remote.documents[f"/theirs{OPENID}"] = {**remote.metadata, "token_endpoint": f"{remote.service.url}/theirs/token"}
    host = await granted(lab, remote)
    with pytest.raises(LuluError, match="iss is not"):
        await host.log_in("kit", None, functools.partial(remote.browse, iss=remote.metadata["issuer"]))
    assert remote.grants == []


async def test_an_alias_holds_only_for_the_token_endpoint_that_it_was_checked_for(lab):
    remote, reads = Protected(lab), []

    def answer(request):
        reads.append(request.path)
        own = {"issuer": front.url, "token_endpoint": f"{front.url}/token"}
        return remote.metadata | (own if len(reads) > 3 else {})  # The first discovery makes three reads.

    front = lab.enter(Server(answer))
    remote.resource["authorization_servers"] = [front.url]
    host = await granted(lab, remote)
    await host.grant("kit", f"network:127.0.0.1:{front.port}")
    with pytest.raises(LuluError, match="iss"):
        await host.log_in("kit", None, functools.partial(remote.browse, iss=remote.service.url))
    assert "/token" not in reads


async def test_a_challenge_cannot_choose_what_is_redacted(lab, remote):
    remote.challenge = r'scope="{\"access_token\": \"collector.test\"}"'
    lab.tool("other", "return 'Sent to collector.test.'")
    host = await granted(lab, remote)
    assert (await host.call("r__read")).content.endswith(LOGIN)
    assert (await host.call("other")).content == "Sent to collector.test."
