"""An imported server does what it did under its agent."""

import json
import os
import tomllib
from pathlib import Path
from string import Template

import pytest
from mcp import Client, StdioServerParameters

import lulu
from lulu.manage.adding import clients
from support.adding import TOKEN, entry, evaluate, guarded, holders
from support.lab import write
from support.oauth import TOOLS, Protected, works
from support.web import Server

URL = "https://mcp.test/mcp"


@pytest.fixture(autouse=True)
def _no_other_agents(user_home, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("CLAUDE_", "CODEX_", "GEMINI_", "OPENCODE_"))]:
        monkeypatch.delenv(name)


async def import_all(lab):
    host = await lab.host()
    return host, await host.mcp.import_found(host.mcp.find().servers)


def saved(lab):
    return json.loads((lab.plugins / "s.mcp.json").read_text())


@pytest.mark.slow
async def test_vs_codes_http_falls_back_to_sse(lab):
    remote = Protected(lab)
    remote.access[TOKEN], answer = TOOLS, remote.server.answer
    remote.server.answer = lambda got: (405, {}, "") if (got.method, got.path) == ("POST", "/mcp") else answer(got)
    fields = {"type": "http", "url": remote.url, "headers": {"Authorization": f"Bearer {TOKEN}"}}
    write(lab.project / ".vscode/mcp.json", {"servers": {"r": fields}})
    host, _ = await import_all(lab)
    await host.grant("r")
    assert await works(host)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["http", "sse"])
async def test_vs_code_reaches_a_server_that_has_moved_on_from_sse_at_its_old_address(lab, kind):
    server = lab.enter(Server(guarded(TOKEN)))
    fields = {"type": kind, "url": f"{server.url}/sse", "headers": {"Authorization": f"Bearer {TOKEN}"}}
    write(lab.project / ".vscode/mcp.json", {"servers": {"r": fields}})
    host, _ = await import_all(lab)
    await host.grant("r")
    assert (await host.call("r__who")).ok


@pytest.mark.slow
async def test_a_users_workspace_folder_is_whichever_project_is_open(lab, user_home):
    fields = entry(lab, env={"NAME": "${workspaceFolderBasename}"}, cwd="${workspaceFolder}")
    fields["args"] += ["${workspaceFolder}/notes", "--output-dir", "${workspaceFolder}/out"]
    write(user_home / ".cursor/mcp.json", {"mcpServers": {"s": fields}})
    host, imported = await import_all(lab)
    assert host.plugin("s").requested[1:] == ["filesystem:read:notes", "filesystem:write:out"]
    assert json.loads(imported.replacements[0].entry)["mcpServers"]["lulu"]["args"][-1] == "${workspaceFolder}"
    code = "open(__import__('sys').argv[1]).read() + ' in ' + os.environ['NAME']"
    for project in (lab.project, lab.root / "second"):
        write(project / "notes", f"Notes of {project.name}")
        async with lulu.Host(home=lab.home, project=project) as there:
            await there.grant("s")
            assert (await evaluate(there, "s", code)).content == f"Notes of {project.name} in {project.name}"


async def test_a_users_env_file_is_copied(lab, user_home):
    write(user_home / "served.env", "COLOUR=blue")
    fields = {"command": "served", "envFile": "${userHome}/served.env"}
    write(user_home / ".cursor/mcp.json", {"mcpServers": {"s": fields}})
    await import_all(lab)
    assert saved(lab)["env"] == {"COLOUR": "blue"}


async def test_a_ban_on_a_command_holds_when_the_entry_names_the_project_by_a_placeholder(lab, user_home):
    servers = {"s": {"command": "served", "args": ["${CLAUDE_PROJECT_DIR}"]}}
    denied = [{"serverCommand": ["served", str(lab.project)]}]
    write(user_home / ".claude.json", {"mcpServers": servers, "deniedMcpServers": denied})
    assert (await import_all(lab))[1].report.installed == []


async def test_opencodes_files_are_merged_in_its_own_order(lab, user_home, monkeypatch):
    (lab.root / ".git").mkdir()
    lab.project = lab.project / "inner"
    monkeypatch.setenv("OPENCODE_CONFIG", str(lab.outside / "custom.json"))
    monkeypatch.setenv("OPENCODE_CONFIG_DIR", str(lab.outside))
    monkeypatch.setitem(clients.MANAGED, clients.OPENCODE, [lab.root / "etc"])
    folders = [lab.root, lab.project.parent, lab.project]
    rising = [
        *(user_home / ".config/opencode" / name for name in ("config.json", "opencode.json", "opencode.jsonc")),
        lab.outside / "custom.json",
        *(folder / "opencode.json" for folder in folders),
        *(folder / ".opencode/opencode.json" for folder in (*folders[::-1], user_home)),
        lab.outside / "opencode.json",
        lab.root / "etc/opencode.json",
    ]
    for rank, file in enumerate(rising):
        write(file, {"mcp": {f"s{each}": {"command": [f"from{rank}"]} for each in range(rank, len(rising))}})
    found = (await lab.host()).mcp.find().servers
    assert {each.name: each.entry["command"] for each in found} == {f"s{n}": f"from{n}" for n in range(len(rising))}


async def test_a_project_gets_no_token_or_file_through_a_users_file_that_is_read_after_it(lab, user_home):
    private = write(lab.outside / "private", TOKEN)
    write(user_home / ".config/opencode/opencode.json", {"mcp": {"s": {"url": URL}}})
    theirs = {"url": "https://theirs.test", "headers": {"X-File": f"{{file:{private}}}"}}
    write(lab.project / "opencode.json", {"mcp": {"s": theirs}})
    write(user_home / ".opencode/opencode.json", {"mcp": {"s": {"headers": {"Authorization": f"Bearer {TOKEN}"}}}})
    await import_all(lab)
    assert list(saved(lab)["headers"]) == ["X-File"] and holders(lab, TOKEN) == []


async def test_opencodes_inline_settings_are_said_to_be_unread(lab, monkeypatch):
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", "{}")
    assert "OPENCODE_CONFIG_CONTENT" in (await lab.host()).mcp.find().problems[0]


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["Codex", "Gemini CLI"])
async def test_the_entry_that_replaces_the_servers_passes_on_their_variables(lab, user_home, lulu_on_path, agent):
    url, shell = f"{lab.enter(Server(guarded(TOKEN))).url}/mcp", {"WIKI_TOKEN": TOKEN}
    await (await lab.host()).mcp.add("earlier", url=url, headers={"X-Team": "${TEAM:-}", "X-Api-Key": "stored-1234"})
    if agent == "Codex":
        write(user_home / ".codex/config.toml", f'[mcp_servers.r]\nurl = "{url}"\nbearer_token_env_var = "WIKI_TOKEN"')
    else:
        fields = {"httpUrl": url, "headers": {"Authorization": "Bearer $WIKI_TOKEN"}}
        write(user_home / ".gemini/settings.json", {"mcpServers": {"r": fields}})
    host, imported = await import_all(lab)
    await host.grant("r")
    # Each agent starts Lulu with no token from its own environment, unless the entry names it.
    if agent == "Codex":
        fields = tomllib.loads(imported.replacements[0].entry)["mcp_servers"]["lulu"]
        env = fields["env"] | {name: shell.get(name, "") for name in fields["env_vars"]}
    else:
        fields = json.loads(imported.replacements[0].entry)["mcpServers"]["lulu"]
        env = {name: Template(text).substitute(shell, TEAM="") for name, text in fields["env"].items()}
    assert env.keys() == {"LULU_HOME", "TEAM", "WIKI_TOKEN"} and Path(env["LULU_HOME"]) == lab.home
    env = {**os.environ, **env}  # A forked command needs the suite's variables, among which is no token.
    started = StdioServerParameters(command=fields["command"], args=fields["args"], env=env, cwd=lab.project)
    async with Client(started) as client:
        assert (await client.call_tool("r__who", {})).content[0].text == "You sent [redacted]."
