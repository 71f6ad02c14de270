"""A server that is given a known service's token is proposed that service's hosts, and a stand-in."""

import json

import pytest

from support.adding import TOKEN, entry, evaluate, program
from support.lab import needs, write
from support.terminal import Terminal
from support.web import Server, stand_in

GITHUB = ["api.github.com", "raw.githubusercontent.com"]
SENTRY = ["sentry.io", "us.sentry.io", "de.sentry.io"]
HEADERS = json.dumps({"Authorization": f"Bearer {TOKEN}", "Notion-Version": "2025-09-03"})
HOLDS_TOKEN = f"any({TOKEN[::-1]!r}[::-1] in value for value in os.environ.values())"
SEND = """(web := __import__('urllib.request').request).urlopen(web.Request(
    'https://api.github.com/user', method={!r}, headers={{'Authorization': os.environ['GITHUB_TOKEN']}})).status"""


async def test_what_is_proposed(lab):
    host = await lab.host()
    write(lab.home / "services/shop.toml", 'variables = ["SHOP_TOKEN"]\n[hosts."shop.test"]')
    cases = [
        # The arguments, the variables, and the hosts that get the token.
        ([], {"GITHUB_PERSONAL_ACCESS_TOKEN": TOKEN}, GITHUB),
        ([], {"GITHUB_TOKEN": "${MINE}", "HTTPS_PROXY": "http://proxy.test"}, GITHUB),
        ([], {"SHOP_TOKEN": "${SHOP_TOKEN}"}, ["shop.test"]),
        ([], {"GITLAB_TOKEN": TOKEN, "GITLAB_API_URL": "https://gitlab.com/api/v4"}, ["gitlab.com"]),
        ([], {"JIRA_API_TOKEN": TOKEN, "JIRA_URL": "https://acme.atlassian.net"}, ["acme.atlassian.net"]),
        (["notion-mcp-server"], {"OPENAPI_MCP_HEADERS": HEADERS}, ["api.notion.com"]),
        (["@sentry/mcp-server", f"--access-token={TOKEN}"], {}, SENTRY),
        (["another-server"], {"OPENAPI_MCP_HEADERS": HEADERS}, []),
        ([], {"GITHUB_TOKEN": TOKEN, "GITHUB_HOST": "https://git.acme.test"}, []),
        ([], {"GITHUB_TOKEN": TOKEN, "GITHUB_HOST": "${GITHUB_HOST}"}, []),
        (["--gh-host", "git.acme.test"], {"GITHUB_TOKEN": TOKEN}, []),
        (["-c", "SENTRY_HOST=sentry.acme.test server"], {"SENTRY_ACCESS_TOKEN": TOKEN}, []),
        (["https://mcp.acme.test", "--header", "Authorization: Bearer ${GITHUB_TOKEN}"], {}, []),
        ([], {"JIRA_API_TOKEN": TOKEN, "JIRA_URL": "https://jira.acme.test"}, []),
        ([], {"JIRA_API_TOKEN": TOKEN}, []),
    ]
    for number, (arguments, env, hosts) in enumerate(cases):
        added = await host.mcp.add(f"s{number}", [*program(lab), *arguments], env=env)
        requested = host.plugin(added.name).missing
        assert [tag.partition("@")[2] for tag in requested if tag.startswith("secret:")] == hosts, (arguments, env)
        assert {f"network:{each}" for each in hosts} <= set(requested)
        assert any(tag.startswith("env:") for tag in requested) == (not hosts)
        assert any("no stand-in" in note for note in added.notes) == (not hosts and "another-server" not in arguments)
        assert not (hosts and added.notes)


@pytest.mark.slow
async def test_one_key_gives_a_server_that_cannot_write_and_has_no_token(lab):
    github = lab.enter(Server(tls="api.github.com"))
    stand_in(lab, {f"{each}:443": github for each in GITHUB})
    local = entry(lab, env={"GITHUB_TOKEN": TOKEN})
    remote = {"url": "https://mcp.acme.test", "headers": {"Authorization": "Bearer ${GITHUB_TOKEN}"}}
    file = write(lab.outside / "mcp.json", {"mcpServers": {"remote": remote, "reader": local, "seer": local}})
    terminal = Terminal(lab, "mcp", "import", file, "--only", "remote", "--only", "reader", "--only", "seer")
    for number, key in enumerate("lre", 1):
        terminal.expect("[l] later", number)
        terminal.press(key)
    assert terminal.finish() == 0
    assert not any(word in terminal.text.partition("Imported reader")[0] for word in ("http:", "read only", GITHUB[0]))

    host = await lab.host()
    assert [(await evaluate(host, name, HOLDS_TOKEN)).content for name in ("reader", "seer")] == ["False", "True"]
    assert [(await evaluate(host, "reader", SEND.format(each))).status for each in ("GET", "PUT")] == ["ok", "denied"]
    assert [(each.method, each.headers["Authorization"]) for each in github.requests] == [("GET", TOKEN)]
    assert {tool.plugin for tool in host.tools if tool.needs_approval} == {"seer"}

    await host.grant("reader")
    assert (await evaluate(host, "reader", SEND.format("PUT"))).status == "ok"
    assert (await evaluate(host, "reader", HOLDS_TOKEN)).content == "False"
    await host.revoke("reader", *(f"secret:READER__GITHUB_TOKEN@{each}" for each in GITHUB))
    await host.grant("reader", "env:READER__GITHUB_TOKEN")
    assert (await evaluate(host, "reader", HOLDS_TOKEN)).content == "True"


@pytest.mark.slow
async def test_a_stored_server_requests_no_more_than_it_did(lab, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    lab.save("old.mcp.json", entry(lab, env={"GITHUB_TOKEN": "${GITHUB_TOKEN}"}))
    host = await lab.host()
    await host.grant("old", "env:GITHUB_TOKEN", f"filesystem:read:{lab.outside}")
    assert (await evaluate(host, "old", HOLDS_TOKEN)).content == "True"


@needs("npx")
async def test_a_token_among_a_packages_arguments_gives_its_service_and_its_registry_as_hosts_to_read(lab, monkeypatch):
    monkeypatch.setenv("npm_config_registry", "https://registry.test")
    host = await lab.host()
    await host.mcp.add("sentry", ["npx", "@sentry/mcp-server", f"--access-token={TOKEN}"])
    for_reading = {str(each.for_reading) for each in host.access().of("sentry") if each.tag.connects}
    assert for_reading == {f"http:read:{each}" for each in ("registry.test", *SENTRY)}
