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
