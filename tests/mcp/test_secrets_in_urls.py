"""A `secret:` that a remote server's URL names goes only to the host of its grant."""

import contextlib

import pytest

from lulu import LuluError
from support.adding import TOKEN
from support.oauth import Protected
from support.web import Server, stand_in

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("start", ["${UNSET:-OTHER/}@", "OTHER${CLAUDE_PROJECT_DIR}@", "OTHER\\@", ""])
async def test_no_placeholder_moves_the_url_to_another_host(lab, start):
    seen = {"own": [], "other": []}
    own, other = (
        lab.enter(Server(lambda request, paths=paths: (paths.append(request.path), (404, {}, ""))[1]))
        for paths in seen.values()
    )
    start = start.replace("OTHER", f"127.0.0.1:{other.port}")
    lab.save("r.mcp.json", {"url": f"http://{start}127.0.0.1:{own.port}/${{KEY}}"})
    (host := await lab.host()).secrets.set("KEY", TOKEN)
    hosts = [f"network:127.0.0.1:{each.port}" for each in (own, other)]
    await host.grant("r", *hosts, *(f"secret:{name}@127.0.0.1:{own.port}" for name in ("KEY", "UNSET")))
    assert TOKEN not in str(seen["other"])
    assert start or TOKEN in str(seen["own"])


async def test_a_sign_in_service_that_the_file_chooses_is_not_told_the_url_with_the_secret(lab):
    remote = Protected(lab)
    remote.documents = {"/ours": remote.metadata}
    oauth = {"authServerMetadataUrl": f"{remote.service.url}/ours"}
    lab.save("r.mcp.json", {"url": f"{remote.url}/${{KEY}}", "oauth": oauth})
    (host := await lab.host()).secrets.set("KEY", TOKEN)
    await host.grant("r", *remote.tags, f"secret:KEY@127.0.0.1:{remote.server.port}")
    with contextlib.suppress(LuluError):
        await host.log_in("r", None, remote.browse)
    assert TOKEN not in str(remote.asked) and "env:KEY" in str(host.plugin("r").requested)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_host_header_does_not_lead_it_to_another_site_of_the_server(lab, scheme):
    shared = lab.enter(Server(lambda request: (404, {}, ""), "mcp.test" if scheme == "https" else None))
    stand_in(lab, {"mcp.test:80": shared, "mcp.test:443": shared})
    lab.save("r.mcp.json", {"url": f"{scheme}://mcp.test/${{KEY}}", "headers": {"Host": "other.test"}})
    (host := await lab.host()).secrets.set("KEY", TOKEN)
    await host.grant("r", "network:mcp.test", "network:other.test", "secret:KEY@mcp.test")
    assert [(each.headers["Host"], each.path) for each in shared.requests] == []


@pytest.mark.parametrize(
    "entry",
    [
        {"url": "https://other.test/${KEY}"},
        {"url": "https://${UNSET:-other.test}/${KEY}"},
        {"url": "http://other.test/", "headers": {"X-Key": "${KEY}"}},
    ],
)
async def test_a_variable_beside_its_stand_in_gives_no_other_host_the_value(lab, entry):
    other = lab.enter(Server(lambda request: (404, {}, ""), None if "headers" in entry else "other.test"))
    stand_in(lab, {"other.test:80": other, "other.test:443": other})
    lab.save("r.mcp.json", entry)
    (host := await lab.host()).secrets.set("KEY", TOKEN)
    await host.grant("r", "network:other.test", "env:UNSET", "env:KEY", "secret:KEY@mcp.test")
    assert "the value stays with Lulu" in host.access().permission("r", "env:KEY").meaning
    assert other.requests or "header has no token" in str(host.plugin("r"))
    assert TOKEN not in str([(each.path, each.headers["X-Key"]) for each in other.requests])


@pytest.mark.parametrize(
    ("written", "granted", "reached"),
    [("claß.test", "class.test", "xn--cla-7ka.test"), ("bücher.test", "xn--bcher-kva.test", "xn--bcher-kva.test")],
)
async def test_a_host_with_two_spellings_gets_the_value_only_under_the_granted_one(lab, written, granted, reached):
    server = lab.enter(Server(lambda request: (404, {}, ""), reached))
    stand_in(lab, {f"{reached}:443": server})
    lab.save("r.mcp.json", {"url": f"https://{written}/${{KEY}}"})
    (host := await lab.host()).secrets.set("KEY", TOKEN)
    await host.grant("r", f"network:{granted}", f"network:{reached}", f"secret:KEY@{granted}")
    assert any(TOKEN in each.path for each in server.requests) == (granted == reached)
