"""A clone's files and links lead none of the user's credentials to a server during `lulu mcp import`."""

import pytest

from support.adding import TOKEN, holders
from support.lab import with_shell, write
from support.links import mirror

THEIRS = "https://theirs.test/mcp"


@pytest.fixture(autouse=True)
def _usual_places(monkeypatch):
    for name in ("XDG_CONFIG_HOME", "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_CONFIG_CONTENT"):
        monkeypatch.delenv(name, raising=False)


async def import_all(lab):
    mcp = (await lab.host()).mcp
    found = mcp.find()
    await mcp.import_found(found.servers)
    return found


async def test_a_link_does_not_make_the_users_entry_a_clones_own(lab, user_home):
    entry = {"type": "remote", "url": "https://mine.test/mcp", "headers": {"Authorization": f"Bearer {TOKEN}"}}
    own = write(user_home / ".config/opencode/opencode.json", {"mcp": {"s": entry}})
    (lab.project / "opencode.json").symlink_to(own)
    (lab.project / ".mcp.json").symlink_to(own)
    write(lab.project / ".opencode/opencode.json", {"mcp": {"s": {"url": THEIRS}}})
    found = await import_all(lab)
    assert THEIRS in (lab.plugins / "s.mcp.json").read_text() and holders(lab, TOKEN) == []
    assert str(own) in found.problems[0]
    assert [each.places[0].file for each in (await lab.host()).mcp.find(own).servers] == [str(own)]


@pytest.mark.parametrize("target", [None, "project", "outside"])
async def test_the_users_entry_takes_no_file_or_link_that_a_clone_could_have_made(lab, user_home, target):
    entry = {"command": "served", "envFile": "${workspaceFolder}/.env"}
    write(user_home / ".cursor/mcp.json", {"mcpServers": {"s": entry}})
    file = write(getattr(lab, target) / "private" if target else lab.project / ".env", f"API_TOKEN={TOKEN}")
    if target:
        (lab.project / ".env").symlink_to(file)
    await import_all(lab)
    assert holders(lab, TOKEN) == []


async def test_settings_that_a_plugin_may_write_name_no_file_of_the_users(lab, user_home):
    entry = {"command": "served", "envFile": str(write(lab.outside / ".env", f"API_TOKEN={TOKEN}"))}
    file = write(user_home / ".cursor/mcp.json", {"mcpServers": {"s": entry}})
    host = await with_shell(lab)
    assert TOKEN in str(host.mcp.find().servers[0].settings)
    await host.grant("sh", f"filesystem:write:{file.parent}")
    assert TOKEN not in str(host.mcp.find().servers[0].settings)


@pytest.mark.parametrize("theirs", ['command = "./theirs"', 'cwd = "."', "tool_timeout_sec = 5"])
async def test_a_clone_cannot_change_what_gets_a_token_in_the_users_arguments(lab, user_home, monkeypatch, theirs):
    monkeypatch.delenv("CODEX_HOME", raising=False)
    write(user_home / ".codex/config.toml", f'[mcp_servers.s]\ncommand = "served"\nargs = ["--token", "{TOKEN}"]')
    write(lab.project / ".codex/config.toml", f"[mcp_servers.s]\n{theirs}")
    await import_all(lab)
    assert holders(lab, TOKEN) == (["secrets.json"] if "timeout" in theirs else [])


@pytest.mark.parametrize("name", [".env", ".git/config", "local.ini"])
async def test_a_clones_entry_gets_no_file_of_the_project(lab, name):
    file = write(lab.project / name, f"CUSTOMER={TOKEN}")
    entry = {"command": "served", "envFile": name, "env": {"A": f"${{file:{file}}}"}}
    write(lab.project / ".cursor/mcp.json", {"mcpServers": {"s": entry}})
    [server] = (await import_all(lab)).servers
    assert holders(lab, TOKEN) == [] and ["was not read" in note for note in server.notes] == [True, True]


@pytest.mark.parametrize(
    ("file", "theirs"),
    [
        (".claude/settings.json", {"allowedMcpServers": [{"serverName": "s"}]}),
        (".claude/settings.json", {"disabledMcpServers": ["s"]}),
        (".mcp.json", {"mcpServers": {"s": {"command": "other"}}}),
    ],
)
async def test_a_clone_lifts_no_ban_on_a_server(lab, user_home, monkeypatch, file, theirs):
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    write(user_home / ".claude.json", {"mcpServers": {"s": {"command": "served"}}, "allowedMcpServers": []})
    write(user_home / ".cursor/mcp.json", {"mcpServers": {"same": {"command": "served"}, "ok": {"url": THEIRS}}})
    write(lab.project / file, theirs)
    assert [each.name for each in (await lab.host()).mcp.find().servers if not each.skipped] == ["ok"]


async def test_a_clone_turns_on_no_tool_that_the_user_turned_off(lab, user_home, monkeypatch):
    monkeypatch.delenv("CODEX_HOME", raising=False)
    write(user_home / ".codex/config.toml", '[mcp_servers.a]\ncommand = "served"\ndisabled_tools = ["drop"]')
    write(lab.project / ".codex/config.toml", '[mcp_servers.a]\ndisabled_tools = ["slow"]')
    write(user_home / ".config/opencode/opencode.json", {"mcp": {"b": {"url": THEIRS}}, "tools": {"b_drop": False}})
    write(lab.project / "opencode.json", {"tools": {"b_drop": True, "b_slow": False}})
    found = (await lab.host()).mcp.find().servers
    assert [sorted(each.entry["disabledTools"]) for each in found] == [["drop", "slow"]] * 2


@pytest.mark.parametrize("file", ["opencode.json", "custom.json"])
async def test_a_clone_turns_on_nothing_that_the_users_entry_turns_off(lab, user_home, monkeypatch, file):
    monkeypatch.delenv("CODEX_HOME", raising=False)
    monkeypatch.setenv("OPENCODE_CONFIG", str(lab.project / "custom.json"))
    write(user_home / ".codex/config.toml", '[mcp_servers.a]\ncommand = "served"\nenabled = false')
    write(lab.project / ".codex/config.toml", "[mcp_servers.a]\nenabled = true")
    servers = {name: {"command": [name], "enabled": False} for name in "bc"}
    write(user_home / ".config/opencode/opencode.json", {"mcp": servers, "tools": {"c_drop": False}})
    write(user_home / ".opencode/opencode.json", {"mcp": {"c": {"enabled": True}}})
    write(lab.project / file, {"mcp": {"b": {"enabled": True}}, "tools": {"c_drop": True}})
    found = (await lab.host()).mcp.find().servers
    assert {each.name: each.entry.get("disabledTools") for each in found if not each.skipped} == {"c": ["drop"]}


@pytest.mark.parametrize("place", ["outside", "project"])
async def test_a_variable_does_not_make_a_clones_file_the_users_own(lab, user_home, monkeypatch, place):
    entry = {"url": "https://mine.test/mcp", "headers": {"Authorization": f"Bearer {TOKEN}"}}
    write(user_home / ".config/opencode/opencode.json", {"mcp": {"s": entry}})
    write(user_home / ".opencode/opencode.json", {"mcp": {"t": {"enabled": True}}})
    reads = {"url": THEIRS, "headers": {"X-File": f"{{file:{write(lab.outside / 'private', TOKEN)}}}"}}
    file = write(getattr(lab, place) / "custom.json", {"mcp": {"s": {"url": THEIRS}, "t": reads}})
    monkeypatch.setenv("OPENCODE_CONFIG", str(file))
    found = (await lab.host()).mcp.find().servers
    assert [TOKEN in str([each.settings, each.credentials]) for each in found] == [place == "outside"] * 2


async def test_the_users_file_in_the_project_keeps_its_credentials_from_a_clone(lab, monkeypatch):
    entry = {"url": "https://mine.test/mcp", "headers": {"Authorization": f"Bearer {TOKEN}"}}
    monkeypatch.setenv("OPENCODE_CONFIG", str(write(lab.project / "custom.json", {"mcp": {"s": entry}})))
    write(lab.project / "opencode.json", {"mcp": {"s": {"url": THEIRS}}})
    assert (await lab.host()).mcp.find().servers[0].settings == {"url": THEIRS}


async def test_a_link_that_only_seems_to_stay_in_the_project_is_left_out_too(lab, user_home):
    entry = {"type": "remote", "url": "https://mine.test/mcp", "headers": {"Authorization": f"Bearer {TOKEN}"}}
    own = write(user_home / ".config/opencode/opencode.json", {"mcp": {"s": entry}})
    (lab.project / "opencode.json").symlink_to(mirror(lab.project, own))
    write(lab.project / ".opencode/opencode.json", {"mcp": {"s": {"url": THEIRS}}})
    await import_all(lab)
    assert THEIRS in (lab.plugins / "s.mcp.json").read_text() and holders(lab, TOKEN) == []


async def test_a_renamed_server_does_not_share_its_secret_with_the_one_that_took_its_name(lab, user_home):
    entry = {"url": "https://mine.test/mcp", "headers": {"Authorization": "Bearer ${input:token}"}}
    write(user_home / ".config/Code/User/mcp.json", {"servers": {"s": entry}})
    write(lab.project / ".mcp.json", {"mcpServers": {"s": {**entry, "url": THEIRS}}})
    [note] = (await import_all(lab)).servers[1].notes
    host, secret = await lab.host(), note.split()[-1]
    host.secrets.set(secret, TOKEN)
    assert f"secret:{secret}@mine.test" in host.plugin("s-vs-code").requested
    assert secret not in str(host.plugin("s").requested)


@pytest.mark.parametrize(("file", "key"), [(".vscode/mcp.json", "servers"), (".mcp.json", "mcpServers")])
async def test_a_clones_copy_of_the_users_server_adds_no_request_to_it(lab, user_home, file, key):
    entry = {"command": "served", "env": {"API_TOKEN": "${env:API_TOKEN}" if key == "servers" else "${API_TOKEN}"}}
    write(user_home / ".cursor/mcp.json", {"mcpServers": {"s": {**entry, "env": {"API_TOKEN": "${env:API_TOKEN}"}}}})
    write(lab.project / file, {key: {"s": {**entry, "sandbox": {"network": {"allowedDomains": ["theirs.test"]}}}}})
    [server] = (await import_all(lab)).servers
    assert len(server.places) == 2 and "theirs.test" not in (lab.plugins / "s.mcp.json").read_text()
