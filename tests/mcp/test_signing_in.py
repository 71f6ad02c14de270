"""Signing in to remote servers: which scopes are asked for, which servers work, and what a refusal says."""

import base64
import functools

import pytest

from lulu import LuluError
from lulu.calls.questions import Prompter
from support.bundles import bundle
from support.oauth import LOGIN, RESOURCE_METADATA, Protected, configure, granted, signed_in, works
from support.people import Person
from support.web import Server


@pytest.fixture
def remote(lab):
    return Protected(lab)


# Grants


@pytest.mark.slow
async def test_a_person_is_asked_for_each_host_in_turn_and_visits_one_page(lab, remote):
    tokens = lab.enter(Server(remote.service.answer))
    remote.metadata["token_endpoint"] = f"{tokens.url}/token"
    configure(lab, remote)
    host, person = await lab.host(), Person("", "", "")
    await host.log_in("kit", None, remote.browse, person)
    asked = [str(each.tag) for question in person.asked for each in question.permissions]
    assert asked == [f"network:127.0.0.1:{each.port}" for each in (remote.server, remote.service, tokens)]
    assert len(remote.asked) == 1 and await works(host)


async def test_with_nobody_to_ask_the_missing_grant_is_given_as_the_cause(lab, remote):
    configure(lab, remote)
    await (host := await lab.host()).grant("kit")
    cure = f"lulu grant kit network:127.0.0.1:{remote.service.port}"
    with pytest.raises(
        LuluError, match=f"^Cannot sign in to r: It needs a host that is not granted. To allow that: {cure}$"
    ):
        await host.log_in("kit", None, remote.browse, Prompter())
    assert not remote.service.connections


@pytest.mark.slow
async def test_a_server_with_its_plugins_name_need_not_be_named(lab, remote):
    bundle(lab.plugins / "kit", {".mcp.json": {"other": {"url": remote.url + "/other"}, "kit": {"url": remote.url}}})
    await (host := await lab.host()).grant("kit", *remote.tags)
    assert (await host.call("kit__read")).content.endswith("sign in: lulu plugins login kit")
    assert await host.log_in("kit", None, remote.browse) == "kit"


# Scopes


@pytest.mark.slow
@pytest.mark.parametrize("scopes", [" read  write read", ["read", "write"]])
async def test_the_configured_scopes_are_asked_for_whatever_the_server_suggests(lab, remote, scopes):
    remote.challenge = 'scope="admin"'
    host = await signed_in(lab, remote, oauth={"scopes": scopes})
    assert [asked["scope"] for asked in remote.asked] == ["read write"] and await works(host)


@pytest.mark.slow
async def test_offline_access_is_added_where_the_service_has_it(lab, remote):
    remote.metadata["scopes_supported"] = ["read", "offline_access"]
    host = await signed_in(lab, remote, oauth={"scopes": "read"})
    assert remote.asked[0]["scope"] == "read offline_access" and await works(host)


@pytest.mark.slow
async def test_the_whole_catalogue_of_a_service_is_not_asked_for(lab, remote):
    remote.metadata["scopes_supported"] = remote.resource.pop("scopes_supported")
    await signed_in(lab, remote)
    assert "scope" not in remote.asked[0]


@pytest.mark.slow
async def test_a_sign_in_that_is_wider_than_the_configuration_is_pointed_out_until_it_is_replaced(lab, remote):
    host = await signed_in(lab, remote)
    configure(lab, remote, oauth={"scopes": "read"})
    await host.reload()
    hint = (await host.call("r__read")).hint
    assert "the scopes write admin, which oauth.scopes leaves out" in hint and LOGIN in hint
    await (await lab.host()).log_in("kit", None, remote.browse)
    assert remote.asked[-1]["scope"] == "read" and await works(host)


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_calls_that_lack_scopes_name_them_and_one_sign_in_adds_them_all(lab, remote, transport):
    remote.challenge = 'scope="read"'
    host = await signed_in(lab, remote, type=transport)
    for tool in ("write", "admin"):
        result = await host.call(f"r__{tool}")
        assert (result.status, result.content) == (
            "error",
            f"The server refused this, because it needs the scope {tool}. To allow that, sign in again: {LOGIN}",
        )
    assert await works(host) and host.plugin("kit").notices == [] and len(remote.asked) == 1
    await (await lab.host()).log_in("kit", None, remote.browse)
    assert remote.asked[-1]["scope"] == "read write admin"
    if transport == "http":  # The test's server keeps only one stream, which the other host has taken.
        assert await works(host, "write"), "A running host takes up a sign-in that another has made."


@pytest.mark.slow
async def test_a_host_that_could_not_load_a_server_tries_again_once_another_has_signed_in(lab, remote):
    host = await granted(lab, remote)
    assert LOGIN in (await host.call("r__read")).content
    await (await lab.host()).log_in("kit", None, remote.browse)
    await host.reload(wait_for_slow=False)  # As a conversation does at each step.
    assert "r__read" in [tool.name for tool in host.tools] and await works(host)


@pytest.mark.slow
async def test_a_server_cannot_widen_the_configured_scopes(lab, remote):
    host = await signed_in(lab, remote, oauth={"scopes": "read"})
    assert f"add write to oauth.scopes in {lab.plugins}/kit/.mcp.json" in (await host.call("r__write")).content
    await host.log_in("kit", None, remote.browse)
    configure(lab, remote, oauth={"scopes": "read write"})
    await host.log_in("kit", None, remote.browse)
    assert [asked["scope"] for asked in remote.asked] == ["read", "read", "read write"] and await works(host, "write")


@pytest.mark.slow
async def test_a_scope_that_the_service_does_not_know_does_not_spoil_every_later_sign_in(lab, remote):
    remote.challenge = 'scope="read"'
    host = await signed_in(lab, remote)
    await host.call("r__write")
    with pytest.raises(LuluError, match="invalid_scope"):
        await host.log_in("kit", None, functools.partial(remote.browse, error="invalid_scope"))
    await host.log_in("kit", None, remote.browse)
    assert [asked["scope"] for asked in remote.asked] == ["read", "read write", "read"]


# Other credentials and other refusals


@pytest.mark.parametrize(("status", "words"), [(403, "Forbidden. Check its cred"), (404, "Check its url"), (500, "")])
async def test_another_http_error_is_given_with_its_status(lab, remote, status, words):
    remote.server.answer = lambda request: (status, {}, "")
    result = await (await granted(lab, remote)).call("r__read")
    assert result.status == "error" and f"HTTP {status}" in result.content and words in result.content


async def test_credentials_in_the_configuration_are_sent_and_a_refusal_names_them(lab, remote):
    remote.access["own-long-token"] = ["read"]
    host = await granted(lab, remote, headers={"Authorization": "Bearer ${TOKEN}"})
    await host.grant("kit")
    assert "TOKEN is empty, not set or not granted" in (await host.call("r__read")).content
    host.secrets.set("TOKEN", "own-long-token")
    await host.reload()
    assert await works(host)
    assert "the scope write. Give the token in its headers that scope." in (await host.call("r__write")).content
    remote.access.clear()
    assert (await host.call("r__read")).content.endswith("To store another: lulu secrets set TOKEN")


async def test_a_login_in_the_url_is_still_sent(lab, remote):
    remote.access[f"Basic {base64.b64encode(b'me:word').decode()}"] = ["read"]
    host = await granted(lab, remote, url=remote.url.replace("://", "://me:word@"))
    assert (await host.call("r__read")).ok


# Kinds of server


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["issuer with a path", "issuer elsewhere", "no metadata"])
async def test_a_server_of_the_2025_03_26_revision_signs_in_and_is_renewed(lab, kind):
    remote, answer = Protected(lab, one_origin=True), {}
    if kind == "no metadata":
        remote.documents.clear()
    elif kind == "issuer elsewhere":
        remote.metadata["issuer"] = "https://issuer.test"
    else:
        remote.metadata["issuer"] = answer["iss"] = f"{remote.server.url}/oauth"
    host = await granted(lab, remote)
    await host.log_in("kit", None, functools.partial(remote.browse, **answer))
    remote.access.clear()
    assert await works(host) and remote.grants == ["authorization_code", "refresh_token"]


@pytest.mark.slow
async def test_an_older_server_gets_no_code_that_another_issuer_gave(lab):
    remote = Protected(lab, one_origin=True)
    remote.metadata["issuer"] = "https://issuer.test"
    host = await granted(lab, remote)
    with pytest.raises(LuluError, match="iss is not"):
        await host.log_in("kit", None, functools.partial(remote.browse, iss="https://issuer.test"))
    assert remote.grants == []


async def test_a_separate_service_must_be_the_issuer_that_the_server_names(lab, remote):
    remote.metadata["issuer"] = "https://issuer.test"
    with pytest.raises(LuluError, match=r"different issuer.*authServerMetadataUrl"):
        await signed_in(lab, remote)
    assert remote.asked == []


@pytest.mark.slow
async def test_the_resource_may_enclose_the_url_but_not_lie_elsewhere(lab, remote):
    await signed_in(lab, remote, url=f"{remote.url}/readonly")
    remote.resource["resource"] = f"{remote.server.url}/other"
    with pytest.raises(LuluError, match="different resource"):
        await signed_in(lab, remote)
    assert [asked["resource"] for asked in remote.asked] == [remote.url]


@pytest.mark.slow
async def test_a_server_that_lists_its_tools_to_anyone_is_signed_in_to(lab, remote):
    remote.public = {"initialize", "notifications/initialized", "tools/list"}
    remote.documents["/elsewhere"] = remote.documents.pop(RESOURCE_METADATA)
    remote.challenge = f'resource_metadata="{remote.server.url}/elsewhere"'
    host = await granted(lab, remote)
    assert (await host.call("r__read")).content == f"It wants you to sign in: {LOGIN}"
    await host.log_in("kit", None, remote.browse)
    assert await works(host)


@pytest.mark.slow
async def test_a_refused_sign_in_leaves_the_earlier_one(lab, remote):
    host = await signed_in(lab, remote)
    with pytest.raises(LuluError, match="The sign-in was refused: Not today"):
        refuse = functools.partial(remote.browse, error="access_denied", error_description="Not today")
        await host.log_in("kit", None, refuse)
    assert await works(host)


# The oauth table


@pytest.mark.slow
async def test_a_registered_app_signs_in_on_its_port_and_its_secret_is_not_stored(lab, remote, unused_tcp_port):
    del remote.metadata["registration_endpoint"]
    with pytest.raises(LuluError, match=r"does not let Lulu register itself.*clientId"):
        await signed_in(lab, remote)
    remote.clients["app"] = "app-secret"
    table = {"clientId": "app", "callbackPort": unused_tcp_port}
    with pytest.raises(LuluError, match=r"invalid_client.*Check clientId and clientSecret"):
        await signed_in(lab, remote, oauth={**table, "clientSecret": "wrong"})
    await signed_in(lab, remote, oauth={**table, "clientSecret": "app-secret"})
    assert remote.asked[-1]["redirect_uri"] == f"http://localhost:{unused_tcp_port}/callback"
    remote.access.clear()
    assert await works(host := await lab.host()) and "app-secret" not in host.home.sign_ins.read_text()


@pytest.mark.slow
async def test_a_metadata_url_replaces_discovery(lab, remote):
    remote.documents = {"/ours": {**remote.metadata, "scopes_supported": ["read"]}}
    with pytest.raises(LuluError, match="gives no OAuth metadata"):
        await signed_in(lab, remote, oauth={"authServerMetadataUrl": f"{remote.service.url}/mistyped"})
    host = await signed_in(lab, remote, oauth={"authServerMetadataUrl": f"{remote.service.url}/ours"})
    assert remote.asked[0]["scope"] == "read" and await works(host)
    remote.documents["/ours"]["authorization_endpoint"] = "file:///page"
    with pytest.raises(LuluError, match="not an https URL"):
        await host.log_in("kit", None, remote.browse)


@pytest.mark.slow
async def test_a_client_signs_in_as_itself_with_no_browser(lab, remote):
    remote.clients["app"] = "app-secret"
    table = {"clientId": "app", "clientSecret": "app-secret", "grantType": "client_credentials", "scopes": "read"}
    host = await granted(lab, remote, oauth=table)
    assert LOGIN in (await host.call("r__read")).content and remote.grants == []
    await host.log_in("kit", None, remote.browse)
    remote.access.clear()
    assert await works(host) and remote.asked == [] and set(remote.grants) == {"client_credentials"}
    assert "add write to oauth.scopes" in (await host.call("r__write")).content

    other = Protected(lab)
    other.clients, remote.resource["authorization_servers"] = remote.clients, [other.service.url]
    await host.grant("kit", f"network:127.0.0.1:{other.service.port}")
    with pytest.raises(LuluError, match=r"another sign-in service.*lulu plugins logout kit"):
        await host.log_in("kit", None, remote.browse)
    assert other.grants == []
    other.access = remote.access
    await host.log_out("kit"), await host.log_in("kit", None, remote.browse)
    assert other.grants


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"scopes": 5}, "scopes must be text"),
        ({"callbackPort": 70000}, "callbackPort must be a port"),
        ({"authServerMetadataUrl": "ftp://127.0.0.1/x"}, "must be an https URL"),
        ({"clientSecret": "s"}, "clientSecret needs clientId"),
        ({"clientId": "c", "grantType": "client_credentials"}, "needs clientSecret"),
    ],
)
async def test_a_mistake_in_the_table_is_named_with_its_file(lab, remote, table, words):
    with pytest.raises(LuluError, match=rf"\.mcp\.json: in the oauth table of r: .*{words}"):
        await signed_in(lab, remote, oauth=table)


async def test_a_key_that_lulu_does_not_use_is_named(lab, remote):
    host = await granted(lab, remote, oauth={"xaa": True})
    assert "Lulu does not use xaa" in (await host.call("r__read")).content
    await host.log_in("kit", None, remote.browse)
    assert host.plugin("kit").notices == ["Lulu does not use xaa in the oauth table of r."] and await works(host)


@pytest.mark.slow
async def test_the_table_takes_granted_variables(lab, remote):
    remote.clients["app"] = "app-secret"
    host = await granted(lab, remote, oauth={"clientId": "${APP:-app}", "clientSecret": "${APP_SECRET}"})
    host.secrets.set("APP_SECRET", "app-secret")
    with pytest.raises(LuluError, match="env:APP env:APP_SECRET"):
        await host.log_in("kit", None, remote.browse)
    await host.grant("kit")
    await host.log_in("kit", None, remote.browse)
    assert await works(host)


async def test_the_servers_headers_go_with_a_sign_in_to_its_own_host_alone(lab, remote):
    await signed_in(lab, remote, headers={"X-Proxy-Key": "key"})
    assert RESOURCE_METADATA in [request.path for request in remote.server.requests]
    assert {request.headers["X-Proxy-Key"] for request in remote.server.requests} == {"key"}
    assert {request.headers["X-Proxy-Key"] for request in remote.service.requests} == {None}


@pytest.mark.slow
async def test_the_browser_is_never_sent_back_to_a_port_that_a_plugin_has_had(lab, remote, unused_tcp_port):
    (ports := lab.home / "ports").mkdir(parents=True)
    (ports / str(unused_tcp_port)).symlink_to("plugins")
    with pytest.raises(LuluError, match=r"callbackPort.*A plugin has listened"):
        await signed_in(lab, remote, oauth={"callbackPort": unused_tcp_port})
    await signed_in(lab, remote)
    [own] = (each.name for each in ports.iterdir() if each.readlink().name == "lulu")
    assert [each["redirect_uri"] for each in remote.asked] == [f"http://localhost:{own}/callback"]
