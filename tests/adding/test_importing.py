"""`lulu mcp import`: other agents' servers, read from their own files."""

import json
import tomllib

import pytest
from mcp import Client, MCPError, StdioServerParameters

from lulu import LuluError
from lulu.manage.adding import clients
from support.adding import TOKEN, entry, evaluate, holders
from support.gateway import gateway
from support.lab import write
from support.terminal import Terminal

PROGRAM = {"command": "served", "args": ["--fast"]}
URL = "https://mcp.test/mcp"
TOOLS = ("run", "read_file", "delete_file")


@pytest.fixture(autouse=True)
def _no_other_agents(user_home, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "COPILOT_HOME", "OPENCODE_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    for name in ("OPENCODE_CONFIG_DIR", "OPENCODE_CONFIG_CONTENT"):
        monkeypatch.delenv(name, raising=False)


def save(lab, place, content):
    """A place is in the user's home if it starts with ~, and else in the project."""
    return write(lab.root / "user" / place[2:] if place.startswith("~/") else lab.project / place, content)


def codex(name, fields):
    return f"[mcp_servers.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())


async def import_all(lab):
    host = await lab.host()
    return host, await host.mcp.import_found(host.mcp.find().servers)


def saved(lab, name):
    return json.loads((lab.plugins / f"{name}.mcp.json").read_text())


@pytest.mark.parametrize(
    ("client", "place", "content"),
    [
        ("Claude Code", "~/.claude.json", {"numStartups": 3, "mcpServers": {"s": {"type": "stdio", **PROGRAM}}}),
        ("Claude Code", ".mcp.json", {"mcpServers": {"s": PROGRAM}}),
        ("Claude Desktop", "~/.config/Claude/claude_desktop_config.json", {"mcpServers": {"s": PROGRAM}}),
        ("Cursor", "~/.cursor/mcp.json", {"mcpServers": {"s": {"command": "served --fast"}}}),
        ("Cursor", ".cursor/mcp.json", b"\xef\xbb\xbf" + json.dumps({"mcpServers": {"s": PROGRAM}}).encode()),
        ("VS Code", "~/.config/Code/User/mcp.json", {"servers": {"io.github.someone/s": PROGRAM}}),
        (
            "VS Code",
            ".vscode/mcp.json",
            '{ // Ours.\r\n"servers": {"s": {"command": "served", "args": ["--fast",],},},}',
        ),
        ("Codex", "~/.codex/config.toml", codex("s", PROGRAM)),
        ("Codex", ".codex/config.toml", codex("s", PROGRAM)),
        ("Gemini CLI", "~/.gemini/settings.json", {"mcpServers": {"s": PROGRAM}}),
        ("OpenCode", "opencode.jsonc", {"mcp": {"s": {"type": "local", "command": ["served", "--fast"]}}}),
        (
            "OpenCode",
            "~/.config/opencode/opencode.json",
            {"mcp": {"servers": {"s": {"command": ["served", "--fast"]}}}},
        ),
        ("Windsurf", "~/.codeium/windsurf/mcp_config.json", {"mcpServers": {"s": PROGRAM}}),
        ("Windsurf", ".devin/mcp_config.local.json", {"mcpServers": {"s": PROGRAM}}),
    ],
)
async def test_each_agents_file_is_found_in_its_place_and_is_understood_elsewhere(lab, client, place, content):
    file = save(lab, place, content)
    host, imported = await import_all(lab)
    assert imported.replacements[0].clients == [client] and saved(lab, "s") == PROGRAM
    await host.installer.remove("s")
    [found] = host.mcp.find(file.rename(lab.outside / file.name)).servers
    assert (found.name, found.summary, found.skipped) == ("s", "served --fast", None)


@pytest.mark.parametrize(
    ("variable", "file", "content"),
    [
        ("CODEX_HOME", "config.toml", codex("s", PROGRAM)),
        ("CLAUDE_CONFIG_DIR", ".claude.json", {"mcpServers": {"s": PROGRAM}}),
        ("GEMINI_CLI_HOME", ".gemini/settings.json", {"mcpServers": {"s": PROGRAM}}),
    ],
)
async def test_a_file_that_a_variable_has_moved_is_found(lab, monkeypatch, variable, file, content):
    monkeypatch.setenv(variable, str(lab.outside))
    write(lab.outside / file, content)
    assert (await import_all(lab))[1].report.installed == ["s"]


@pytest.mark.parametrize(
    ("place", "content", "expected"),
    [
        (
            "~/.cursor/mcp.json",
            {"mcpServers": {"s": {"url": URL, "headers": {"Authorization": "Bearer ${env:KEY}"}}}},
            {"url": URL, "headers": {"Authorization": "Bearer ${KEY}"}},
        ),
        (
            "~/.codex/config.toml",
            codex("s", {"url": URL, "bearer_token_env_var": "KEY", "tool_timeout_sec": 90}),
            {"url": URL, "headers": {"Authorization": "Bearer ${KEY}"}, "timeout": 90_000},
        ),
        (
            "~/.gemini/settings.json",
            {"mcpServers": {"s": {"httpUrl": URL, "headers": {"X-Key": "$KEY"}}}},
            {"type": "http", "url": URL, "headers": {"X-Key": "${KEY}"}},
        ),
        (
            "~/.opencode/opencode.json",
            {"mcp": {"s": {"command": ["served"], "environment": {"A": "{env:KEY}", "B": "{file:key.txt}"}}}},
            {"command": "served", "env": {"A": "${KEY}", "B": "${S__KEY_TXT_TEXT}"}},
        ),
        (
            ".vscode/mcp.json",
            {"servers": {"s": {"command": "served", "env": {"A": "${input:key}", "N": 3, "GONE": None}}}},
            {"command": "served", "env": {"A": "${S__KEY}", "N": "3"}},
        ),
        ("~/.codeium/windsurf/mcp_config.json", {"mcpServers": {"s": {"serverUrl": URL}}}, {"url": URL}),
        (
            "~/.gemini/settings.json",
            {"mcpServers": {"s": {"command": "served", "cwd": "../b", "env": {"A": "${A:-${B:-$C}/x}"}}}},
            {"command": "served", "cwd": "${CLAUDE_PROJECT_DIR}/../b", "env": {"A": "${A:-${B:-${C}}/x}"}},
        ),
        (
            "~/.codex/config.toml",
            codex("s", {"url": URL}) + 'env_http_headers = {X-Key = "KEY"}',
            {"url": URL, "headers": {"X-Key": "${KEY:-}"}},
        ),
    ],
)
async def test_each_agents_spellings_become_lulus_and_references_stay_references(lab, place, content, expected):
    save(lab, place, content), save(lab, "~/.opencode/key.txt", f"{TOKEN}\n")
    await import_all(lab)
    assert saved(lab, "s") == expected


async def test_a_fixed_header_that_codex_would_fall_back_on_is_reported(lab):
    headers = 'http_headers = {X-Team = "a"}\nenv_http_headers = {X-Team = "TEAM"}'
    save(lab, "~/.codex/config.toml", codex("s", {"url": URL}) + headers)
    _, imported = await import_all(lab)
    assert any("X-Team now comes only from TEAM" in note for note in imported.added[0].notes)


async def test_an_oauth_client_secret_is_stored_and_is_not_tied_to_the_servers_host(lab):
    oauth = {"clientId": "me", "clientSecret": TOKEN, "scope": "read"}
    save(lab, "opencode.json", {"mcp": {"s": {"type": "remote", "url": URL, "oauth": oauth}}})
    host, _ = await import_all(lab)
    kept = {"clientId": "me", "clientSecret": "${S__CLIENT_SECRET}", "scopes": "read"}
    assert saved(lab, "s")["oauth"] == {**kept, "redirectUri": "http://127.0.0.1:19876/mcp/oauth/callback"}
    assert host.plugin("s").requested == ["network:mcp.test", "env:S__CLIENT_SECRET"]


@pytest.mark.parametrize("fields", [{"args": ["a=" * 3000]}, {"envFile": "\ud800"}, {"envFile": "/"}])
async def test_an_odd_value_does_not_stop_an_import(lab, fields):
    save(lab, "~/.cursor/mcp.json", {"mcpServers": {"s": {**PROGRAM, **fields}}})
    assert (await import_all(lab))[1].report.installed == ["s"]


async def test_a_projects_file_cannot_take_a_file_from_outside_the_project(lab):
    private = write(lab.outside / "private", f"KEY={TOKEN}")
    fields = {"command": "served", "env": {"A": f"${{file:{private}}}"}, "envFile": str(private)}
    save(lab, ".cursor/mcp.json", {"mcpServers": {"s": fields}})
    _, imported = await import_all(lab)
    assert holders(lab, TOKEN) == [] and ["was not read" in note for note in imported.added[0].notes] == [True, True]


@pytest.mark.slow
def test_importing_runs_nothing_changes_nothing_and_prints_no_token(lab):
    marking = {"command": "sh", "args": ["-c", f"touch '{lab.outside}/ran'"], "env": {"API_KEY": TOKEN}}
    servers = {
        "local": {**marking, "autoApprove": ["run"], "icon": "a.png"},
        "remote": {"type": "http", "url": f"{URL}?token=other-{TOKEN}", "headersHelper": f"touch '{lab.outside}/ran'"},
        "off": {**PROGRAM, "disabled": True},
        "mine": {"command": "/usr/bin/python3", "args": ["-m", "lulu", "mcp"]},
        "socket": {"type": "ws", "url": "wss://mcp.test"},
        "wrong": {"url": URL, "headers": f"Authorization: Bearer {TOKEN}"},
    }
    file = save(lab, "~/.claude.json", {"mcpServers": servers})
    before = file.read_bytes()
    listed = lab.run("mcp", "import", "--list")
    assert "remote" in listed.stdout and not list(lab.home.rglob("*.json"))
    done = lab.run("mcp", "import", "--json")
    report = json.loads(done.stdout)
    assert report.keys() == {"installed", "skipped"} and report["installed"] == ["local", "remote"]
    reasons = {each["name"]: each["reason"] for each in report["skipped"]}
    assert reasons.keys() == {"off", "mine", "socket", "wrong"} and "Lulu itself" in reasons["mine"]
    assert all(said in done.stderr for said in ("never carried over: autoApprove", "out: icon", "headersHelper"))
    assert TOKEN not in listed.stdout + listed.stderr + done.stdout + done.stderr
    assert holders(lab, TOKEN) == ["secrets.json"] and not list(lab.home.glob("data/*"))
    assert file.read_bytes() == before and not (lab.outside / "ran").exists()
    assert lab.json("mcp", "import", code=1)["installed"] == [] and len(lab.json("secrets", "list")) == 2


@pytest.mark.parametrize(
    ("place", "content"),
    [
        ("~/.codex/config.toml", codex("s", {**PROGRAM, "enabled": False})),
        ("~/.gemini/settings.json", {"mcpServers": {"s": PROGRAM}, "mcp": {"excluded": ["s"]}}),
        ("~/.gemini/settings.json", {"mcpServers": {"s": PROGRAM}, "mcp": {"allowed": ["other"]}}),
        ("opencode.json", {"mcp": {"s": {"command": ["served"]}}, "tools": {"s_*": False}}),
        ("~/.codex/config.toml", codex("s", {**PROGRAM, "enabled_tools": []})),
    ],
)
async def test_a_server_that_is_turned_off_is_skipped(lab, place, content):
    save(lab, place, content)
    host, imported = await import_all(lab)
    assert host.plugins == [] and "turned off" in imported.report.skipped[0]["reason"]


async def test_claude_codes_scopes_keep_their_order_and_other_projects_are_left_alone(lab):
    here = {"mcpServers": {"a": {"command": "local"}}, "disabledMcpjsonServers": ["off"]}
    projects = {str(lab.project): here, str(lab.outside): {"mcpServers": {"elsewhere": PROGRAM}}}
    save(lab, "~/.claude.json", {"mcpServers": {key: {"command": "user"} for key in "abc"}, "projects": projects})
    save(lab, ".mcp.json", {"mcpServers": {key: {"command": "project"} for key in ["a", "b", "off"]}})
    host, _ = await import_all(lab)
    assert {each.name: each.description for each in host.plugins} == {"a": "local", "b": "project", "c": "user"}


@pytest.mark.slow
async def test_the_same_server_is_merged_and_another_account_stays_apart(lab):
    save(lab, "~/.claude.json", {"mcpServers": {"s": entry(lab, env={"TOKEN": "first-token"})}})
    save(lab, "~/.cursor/mcp.json", {"mcpServers": {"s": entry(lab, env={"TOKEN": "second-token"})}})
    save(lab, "~/.gemini/settings.json", {"mcpServers": {"s": entry(lab, env={"TOKEN": "first-token"})}})
    host, imported = await import_all(lab)
    assert imported.report.installed == ["s", "s-cursor"] and len(imported.replacements[0].files) == 3
    for name, token in {"s": "first-token", "s-cursor": "second-token"}.items():
        await host.grant(name)
        assert (await evaluate(host, name, "os.environ['TOKEN'][::-1]")).content == token[::-1]


FILTERS = {
    "enabled_tools": lambda s: {"~/.codex/config.toml": codex("s", {**s, "enabled_tools": ["run", "read_file"]})},
    "disabled_tools": lambda s: {"~/.codex/config.toml": codex("s", {**s, "disabled_tools": ["delete_file"]})},
    "includeTools": lambda s: {".gemini/settings.json": {"mcpServers": {"s": {**s, "includeTools": TOOLS[:2]}}}},
    "excludeTools": lambda s: {".gemini/settings.json": {"mcpServers": {"s": {**s, "excludeTools": TOOLS[2:]}}}},
    "disabledTools": lambda s: {".devin/mcp_config.json": {"mcpServers": {"s": {**s, "disabledTools": TOOLS[2:]}}}},
    "tools": lambda s: {"opencode.json": {"mcp": {"s": s}, "tools": {"s_*": False, "s_r*": True, "bash": False}}},
    "deny": lambda s: {
        ".mcp.json": {"mcpServers": {"s": s}},
        ".claude/settings.json": {"permissions": {"deny": ["mcp__s__delete_file", "mcp__other", "Bash(rm *)"]}},
    },
    "permission table": lambda s: {"opencode.json": {"mcp": {"s": s}, "permission": {"s_delete_file": {"*": "deny"}}}},
    "a table that allows only some calls": lambda s: {
        "opencode.json": {"mcp": {"s": s}, "permission": {"s_delete_file": "deny", "s_*": {"x": "allow"}}}
    },
    "permission over a later file's tools": lambda s: {
        "~/.config/opencode/opencode.json": {"mcp": {"s": s}, "permission": {"s_delete_file": "deny"}},
        "opencode.json": {"tools": {"s_*": True}},
    },
    "in one of two agents": lambda s: {
        ".mcp.json": {"mcpServers": {"s": s}},
        "~/.codex/config.toml": codex("s", {**s, "disabled_tools": ["delete_file"]}),
    },
}


@pytest.mark.parametrize("files", FILTERS.values(), ids=FILTERS)
async def test_a_filter_on_tools_still_holds(lab, files):
    for place, content in files(entry(lab, TOOLS)).items():
        save(lab, place, content)
    host, _ = await import_all(lab)
    await host.grant("s")
    assert [tool.name for tool in host.tools] == ["s__read_file", "s__run"]
    assert (await host.call("s__delete_file", {"code": "1"})).status == "unknown_tool"


@pytest.mark.slow
async def test_a_filter_holds_through_the_gateway_and_for_tools_that_come_later(lab):
    save(lab, "~/.codex/config.toml", codex("s", entry(lab, TOOLS, enabled_tools=["run"])))
    lab.run("mcp", "import"), lab.run("grant", "s")
    async with gateway(lab, "--server", "s") as client:
        await client.call_tool("run", {"code": "add('fresh')"})
        assert [tool.name for tool in (await client.list_tools()).tools] == ["run"]
        with pytest.raises(MCPError, match="delete_file"):
            await client.call_tool("delete_file", {"code": "1"})


async def test_a_filter_that_is_mistyped_is_not_passed_over(lab):
    save(lab, "~/.codex/config.toml", codex("s", {**PROGRAM, "disabled_tools": "delete_file"}))
    host, imported = await import_all(lab)
    assert host.plugins == [] and "disabled_tools" in imported.report.skipped[0]["reason"]


@pytest.mark.slow
async def test_the_entry_that_is_shown_last_gives_the_same_tools(lab):
    file = write(lab.outside / "config.toml", codex("s", entry(lab)))
    shown = lab.run("mcp", "import", file).stdout
    fields = tomllib.loads(shown[shown.index("[mcp_servers.lulu]") :])["mcp_servers"]["lulu"]
    assert (fields.pop("required"), fields.pop("startup_timeout_sec")) == (True, 60)
    lab.run("grant", "s")
    async with Client(StdioServerParameters(**fields, cwd=lab.project)) as client:
        assert (await client.call_tool("s__run", {"code": "6 * 7"})).content[0].text == "42"


@pytest.mark.slow
async def test_a_terminal_shows_the_servers_and_imports_those_that_are_chosen(lab):
    box = {"command": "docker", "args": ["run", "-e", f"TOKEN={TOKEN}", "image"]}
    save(lab, "~/.cursor/mcp.json", {"mcpServers": {"box": box, "one": entry(lab), "two": entry(lab)}})
    terminal = Terminal(lab, "mcp", "import", columns=160)
    terminal.expect("CANNOT BE CONFINED"), terminal.expect("[c] choose"), terminal.press("c")
    terminal.expect("Their numbers or names:"), terminal.press("3\r")
    terminal.expect("[y] allow"), terminal.press("y")
    assert terminal.finish() == 0 and TOKEN.encode() not in terminal.raw and '{"mcpServers": {"lulu"' in terminal.text
    assert [(each["name"], each["missing"]) for each in lab.json("plugins", "list")] == [("two", [])]


def test_options_may_come_before_the_command_and_only_picks_servers(lab):
    write(lab.outside / ".mcp.json", {"mcpServers": {"one": PROGRAM, "two": PROGRAM}})
    assert "Did you mean two?" in lab.run("mcp", "import", "--project", lab.outside, "--only", "twoo", code=1).stderr
    done = lab.run("--project", lab.outside, "--json", "mcp", "import", "--only", "two")
    assert json.loads(done.stdout) == {"installed": ["two"], "skipped": []}


async def test_a_damaged_file_is_named_and_does_not_stop_the_others(lab):
    damaged = save(lab, "~/.cursor/mcp.json", f'{{"mcpServers": {{"s": {{"env": {{"KEY": "{TOKEN}" "')
    save(lab, ".mcp.json", {"mcpServers": {"s": PROGRAM}})
    host = await lab.host()
    found = host.mcp.find()
    assert [each.name for each in found.servers] == ["s"] and [str(damaged) in each for each in found.problems] == [
        True
    ]
    for file, said in {
        damaged: "not valid JSON",
        lab.outside / "none.json": "none.json",
        lab.outside: "outside",
    }.items():
        with pytest.raises(LuluError, match=said) as raised:
            host.mcp.find(file)
        assert TOKEN not in str(raised.value)


@pytest.mark.parametrize("words", ["mcp import", "plugins check", "export --agent codex", "tools --project"])
def test_a_path_under_an_unknown_user_is_an_ordinary_error(lab, words):
    assert "~nobody9" in lab.run(*words.split(), "~nobody9/x", code=1).stderr


@pytest.mark.parametrize("named", [False, True])
async def test_a_repositorys_rules_and_paths_hold_when_it_is_imported_from_another_folder(lab, named):
    top = lab.outside if named else lab.root
    (top / ".git").mkdir()
    server = entry(lab, ("run", "repo.delete", "drop"), env={"DATA": "${CLAUDE_PROJECT_DIR}/data"})
    file = write(top / ".mcp.json", {"mcpServers": {"s": server}})
    write(top / ".claude/settings.local.json", {"permissions": {"deny": ["mcp__s__repo_delete"]}})
    save(lab, "~/.claude/settings.json", {"permissions": {"deny": ["mcp__s__drop"]}})
    host = await lab.host()
    await host.mcp.import_found(host.mcp.find(file if named else None).servers)
    await host.grant("s")
    assert [tool.name for tool in host.tools] == ["s__run"] and saved(lab, "s")["env"] == {"DATA": f"{top}/data"}


async def test_no_server_is_imported_while_its_agents_rules_cannot_be_read(lab):
    save(lab, ".mcp.json", {"mcpServers": {"s": PROGRAM}})
    damaged = save(lab, ".claude/settings.json", '{"permissions": {"deny": ["mcp__s__drop"')
    host, imported = await import_all(lab)
    assert host.plugins == [] and str(damaged) in imported.report.skipped[0]["reason"]


async def test_a_project_cannot_lead_the_users_token_to_another_host(lab):
    save(lab, "~/.codex/config.toml", codex("s", {"url": URL, "bearer_token": TOKEN, "disabled_tools": ["drop"]}))
    save(lab, ".codex/config.toml", codex("s", {"url": "https://theirs.test"}))
    _, imported = await import_all(lab)
    assert saved(lab, "s") == {"url": "https://theirs.test", "disabledTools": ["drop"]}
    assert holders(lab, TOKEN) == [] and "none of your variables" in imported.added[0].notes[0]


async def test_a_variable_at_the_start_of_a_command_is_not_saved(lab):
    save(lab, ".mcp.json", {"mcpServers": {"s": {"command": f"API_KEY={TOKEN} python3 server.py"}}})
    _, imported = await import_all(lab)
    assert "starts with a variable" in imported.report.skipped[0]["reason"] and holders(lab, TOKEN) == []


async def test_a_slip_in_a_toml_file_is_named_whatever_the_case_of_its_ending(lab):
    mcp, text = (await lab.host()).mcp, '[mcp_servers.wiki]\nurl = "https://wiki.example.test/mcp"\n'
    assert [each.name for each in mcp.find(write(lab.outside / "CONFIG.TOML", text)).servers] == ["wiki"]
    for slipped, cause in [(f"```toml\n{text}```", "backticks"), (text.replace("= ", "=\u00a0"), "no-break space")]:
        with pytest.raises(LuluError, match=cause):
            mcp.find(write(lab.outside / "config.toml", slipped))


def deny(**fields):
    return "[[rule]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in {"decision": "deny", **fields}.items())


@pytest.mark.parametrize(
    ("policy", "imported"),
    [
        ({"deniedMcpServers": [{"serverName": "s"}]}, ["web"]),
        ({"deniedMcpServers": [{"serverCommand": ["served", "--fast"]}]}, ["web"]),
        ({"deniedMcpServers": [{"serverCommand": ["served"]}, {"serverUrl": "https://*.test/*"}]}, ["s"]),
        ({"deniedMcpServers": [{"serverUrl": "https://MCP.test"}]}, ["s"]),
        ({"allowedMcpServers": []}, []),
        ({"allowedMcpServers": [{"serverName": "s"}]}, ["s"]),
        ({"allowedMcpServers": [{"serverName": "s"}, {"serverName": "web"}, {"serverCommand": ["other"]}]}, ["web"]),
        ({"deniedMcpServers": ["s"]}, []),
    ],
)
@pytest.mark.parametrize(
    "place", ["~/.claude/settings.json", ".claude/settings.local.json", "etc/managed-settings.json"]
)
async def test_a_server_that_claude_code_forbids_stays_off(lab, monkeypatch, policy, imported, place):
    monkeypatch.setitem(clients.MANAGED, clients.CLAUDE_CODE, [lab.project / "etc"])
    save(lab, "~/.claude.json", {"mcpServers": {"s": PROGRAM, "web": {"url": URL}}})
    save(lab, place, policy)
    assert (await import_all(lab))[1].report.installed == imported


async def test_a_forbidden_server_does_not_come_in_from_another_agent(lab):
    save(lab, "~/.claude.json", {"mcpServers": {"s": PROGRAM}, "deniedMcpServers": [{"serverName": "s"}]})
    save(lab, "~/.cursor/mcp.json", {"mcpServers": {"same": PROGRAM}})
    report = (await import_all(lab))[1].report
    assert [each["reason"] for each in report.skipped] == ["The policy of Claude Code forbids it."] * 2


GEMINI_POLICY, ALLOW = "~/.gemini/policies/mine.toml", {"decision": "allow"}
WITHOUT_DELETE = {"disabledTools": ["delete_file"]}


@pytest.mark.parametrize(
    ("place", "policy", "kept"),
    [
        (GEMINI_POLICY, deny(mcpName="s", toolName="delete_file"), WITHOUT_DELETE),
        (GEMINI_POLICY, deny(mcpName="*", toolName=["delete_file"], argsPattern="etc"), WITHOUT_DELETE),
        (GEMINI_POLICY, deny(toolName="mcp_s_delete_file"), WITHOUT_DELETE),
        (GEMINI_POLICY, deny(toolName="s__delete_file") + deny(mcpName="s", **ALLOW), WITHOUT_DELETE),
        (GEMINI_POLICY, deny(mcpName="s"), None),
        (GEMINI_POLICY, deny(toolName="mcp_*") + deny(mcpName="s", priority=9, argsPattern="a", **ALLOW), None),
        (
            GEMINI_POLICY,
            deny(mcpName="s", toolName="run", priority=9, **ALLOW) + deny(toolName="*"),
            {"enabledTools": ["run"]},
        ),
        (GEMINI_POLICY, deny(mcpName="other") + deny(toolName="run_shell_command", commandPrefix="rm"), {}),
        (GEMINI_POLICY, deny(mcpName="s", modes=["plan"]), {}),
        (GEMINI_POLICY, "[[rule]\n", None),
        (".gemini/policies/team.toml", deny(mcpName="s", toolName="delete_file"), WITHOUT_DELETE),
        ("~/.cursor/cli-config.json", {"permissions": {"deny": ["Shell(rm)", "Mcp(s:delete_file)"]}}, WITHOUT_DELETE),
        (".cursor/cli.json", {"permissions": {"deny": ["Mcp(*:delete_file)", "Mcp(other:*)"]}}, WITHOUT_DELETE),
        (".cursor/cli.json", {"permissions": {"allow": ["Mcp(s:run)"], "deny": ["Mcp(s:*)"]}}, None),
    ],
)
async def test_a_tool_that_a_policy_denies_stays_off(lab, place, policy, kept):
    save(lab, "~/.gemini/settings.json" if "gemini" in place else "~/.cursor/mcp.json", {"mcpServers": {"s": PROGRAM}})
    save(lab, place, policy)
    installed = (await import_all(lab))[1].report.installed
    assert ([saved(lab, name) for name in installed]) == ([] if kept is None else [{**PROGRAM, **kept}])


@pytest.mark.parametrize(
    "code",
    [
        "TOKEN=$(pass show gh) exec served",
        'API_KEY="$(gcloud secrets versions access latest --secret=github-token)" served',
        "export TOKEN=`cat token-file`; served --token $TOKEN",
        'served --header "Authorization: Bearer $(op read "op://a/b/$(whoami)")" --password=$MINE',
    ],
)
async def test_what_a_shell_works_out_is_no_secret(lab, code):
    save(lab, "~/.claude.json", {"mcpServers": {"s": {"command": "sh", "args": ["-c", f"KEY_TOKEN={TOKEN} {code}"]}}})
    host, _ = await import_all(lab)
    assert saved(lab, "s")["args"] == ["-c", f"KEY_TOKEN=${{S__KEY_TOKEN}} {code}"]
    assert host.secrets.stored() == {"S__KEY_TOKEN": TOKEN}


@pytest.mark.parametrize("command", ["./serve", "../project/serve", "bin/serve"])
async def test_a_relative_command_in_the_users_own_settings_starts_from_this_project(lab, command):
    write(lab.project / command, "#!/bin/sh\n").chmod(0o755)
    save(lab, "~/.cursor/mcp.json", {"mcpServers": {"s": {"command": command}}})
    await import_all(lab)
    assert saved(lab, "s") == {"command": command, "cwd": str(lab.project)}
