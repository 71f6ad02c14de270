"""Bundles with no manifest, single skills, Agent Plugins packages, and what a marketplace's entry adds."""

import pytest

from lulu import LuluError
from support.bundles import SERVER, SKILL, GitServer, bundle, commit, expanded, fill, marketplace
from support.lab import needs, write

SCHEMAS = "https://agent-plugins.org/schemas/1.0.0"
STDIO = {"type": "stdio", "command": "python3", "args": ["server.py"]}


def package(folder, servers, **manifest):
    files = {
        "plugin.json": {"$schema": f"{SCHEMAS}/plugin.schema.json", "name": "acme.tools", **manifest},
        "mcp.json": {"$schema": f"{SCHEMAS}/mcp.schema.json", "mcpServers": servers},
    }
    return fill(folder, {**files, "skills/one/SKILL.md": SKILL, "server.py": SERVER})


async def installed(lab, source, **options):
    host = await lab.host()
    (name,) = (await host.installer.install(source, **options)).installed
    return host, host.plugin(name)


async def test_a_bundle_with_no_manifest_is_named_after_its_folder(lab):
    source = fill(lab.outside / "Café kit", {"commands/go.md": "Go.", "skills/one/SKILL.md": SKILL})
    host, plugin = await installed(lab, source)
    assert (plugin.name, plugin.commands, plugin.skills, plugin.notices) == ("Cafe-kit", ["go"], ["one"], [])
    assert (await host.check(source)).plugin.name == "Cafe-kit"
    write(source / "agents/aide.md", "Help.")
    assert (await host.installer.update())[0].added == ["agents/aide.md"]
    fill(lab.plugins / "by-hand", {"agents/aide.md": "Help."}), await host.reload()
    assert host.plugin("by-hand").agents == ["aide"]


@pytest.mark.slow
@needs("git")
async def test_a_repository_with_no_manifest_is_named_after_itself(lab, monkeypatch):
    server = lab.enter(GitServer(lab, monkeypatch))
    commit(fill(server.root / "tools", {"commands/go.md": "Go."}))
    host, plugin = await installed(lab, f"{server.url}/tools.git")
    assert plugin.name == "tools" and not (await host.installer.update())[0].error


@pytest.mark.parametrize("given", ["", "SKILL.md"])
async def test_a_skill_installs_by_itself(lab, given):
    text = "---\nname: pdf\ndescription: >\n  Reads\n  PDFs.\n---\nRead."
    host, plugin = await installed(lab, fill(lab.outside / "pdf-main", {"SKILL.md": text, "ref.md": ""}) / given)
    assert (plugin.name, plugin.description, plugin.skills) == ("pdf", "Reads PDFs.", ["pdf"])
    assert "ref.md" in await expanded(host, "pdf:pdf")


async def test_a_folder_of_skills_installs_as_one_bundle(lab):
    _, plugin = await installed(lab, fill(lab.outside / "mine", {"a/SKILL.md": SKILL, "b/SKILL.md": SKILL}))
    assert (plugin.name, plugin.skills) == ("mine", ["a", "b"])


async def test_other_folders_are_still_not_bundles(lab):
    fill(lab.plugins / "code", {"lulu-plugin.json": {"name": "code"}, "commands/notes.md": "", ".mcp.json": "{"})
    lab.save("code/index.py", "import lulu\n@lulu.tool\ndef a(): pass")
    (plugin,) = (host := await lab.host()).plugins
    assert (plugin.status, plugin.commands) == ("ready", [])
    with pytest.raises(LuluError, match="is not a plugin"):
        await host.installer.install(fill(lab.outside / "other", {"plugin.json": {"name": "a"}, "agents/a.py": ""}))


async def test_an_agent_plugins_server_starts_in_the_root_and_gets_only_its_two_folders(lab):
    env = {"STATE": "${PLUGIN_DATA}/db", "KEPT": "${HOME} ${PLUGIN_ROOT}"}
    host, plugin = await installed(lab, package(lab.outside / "p", {"s": {**STDIO, "env": env}}, version="2", odd=1))
    assert (plugin.name, plugin.version, plugin.skills, plugin.requested) == ("acme.tools", "2", ["one"], [])
    assert "does not define: odd" in plugin.notices[0] and "${HOME} as it is written" in plugin.notices[1]
    code = "'|'.join([os.getcwd(), *map(os.environ.get, ['PLUGIN_ROOT', 'PLUGIN_DATA', 'STATE', 'KEPT'])])"
    seen, (data,) = (await host.call("s__run", {"code": code})).content, lab.data_folders()
    assert seen.split("|") == [plugin.path, plugin.path, str(data), f"{data}/db", f"${{HOME}} {plugin.path}"]


@pytest.mark.parametrize(
    ("server", "said"),
    [
        ({"command": "python3"}, "its type must be"),
        ({**STDIO, "command": "../bin/server"}, "its command must be"),
        ({**STDIO, "cwd": "data"}, "its cwd must"),
        ({**STDIO, "cwd": "${PLUGIN_DATA}/../other"}, "its cwd must"),
        ({**STDIO, "args": "server.py"}, "args must be a list"),
        ({**STDIO, "env": {"PLUGIN_ROOT": "/"}}, "may not set PLUGIN_ROOT"),
        ({"type": "streamable-http", "url": "http://a.test"}, "must start with https://"),
    ],
)
async def test_a_bad_server_of_a_package_is_skipped(lab, server, said):
    servers = {"bad": server, "good": {"type": "streamable-http", "url": "https://a.test"}}
    _, plugin = await installed(lab, package(lab.outside / "p", servers))
    assert plugin.mcp_servers == ["good"] and "bad is left out" in plugin.notices[0] and said in plugin.notices[0]


async def test_a_bad_manifest_rejects_a_package_and_a_bad_mcp_json_only_its_servers(lab):
    with pytest.raises(LuluError, match=r"reads version 1\.0\.0"):
        await installed(lab, package(lab.outside / "p", {}, **{"$schema": SCHEMAS.replace("1.0", "2.0")}))
    _, plugin = await installed(lab, fill(package(lab.outside / "p", {}), {"mcp.json": "{"}))
    assert plugin.skills == ["one"] and "mcp.json:1:2: not valid JSON" in plugin.notices[0]


async def test_commands_may_be_declared_in_the_manifest_and_its_server_overrides_the_file(lab):
    commands = {"about": {"content": "About $0."}, "state": {"source": "./s.md", "argumentHint": "[env]"}}
    files = {"s.md": "State.", ".mcp.json": {"s": {"url": "https://a.test"}}}
    bundle(lab.plugins / "kit", files, commands=commands, mcpServers={"s": {"url": "https://b.test"}})
    host = await lab.host()
    assert (await expanded(host, "kit:about", "it"), await expanded(host, "kit:state")) == ("About it.", "State.")
    assert (host.commands["kit:state"].text("argument-hint"), host.plugin("kit").requested) == (
        "[env]",
        ["network:b.test"],
    )


FILES = {
    **{f"{folder}/SKILL.md": SKILL for folder in ("skills/one", "more/two", "more/three")},
    **dict.fromkeys(["commands/go.md", "own.md", "extra.md", "agents/aide.md"], "Text."),
}


async def test_an_entry_adds_to_the_manifest_also_after_an_update(lab):
    entry = {"name": "listed", "source": "./kit", "skills": "./more/two", "commands": ["./extra.md"], "version": "9"}
    entry["mcpServers"] = {name: {"url": f"https://{name}.entry.test"} for name in "ab"}
    market = marketplace(lab.outside / "market", [entry])
    bundle(market / "kit", FILES, commands="./own.md", version="1", mcpServers={"a": {"url": "https://a.own.test"}})
    host, plugin = await installed(lab, market, plugin="listed")
    assert (plugin.name, plugin.version, plugin.skills, plugin.agents) == ("kit", "1", ["one", "two"], ["aide"])
    assert (plugin.commands, plugin.requested) == (
        ["go", "own", "extra"],
        ["network:a.own.test", "network:b.entry.test"],
    )
    assert not (await host.installer.update())[0].changed
    marketplace(market, [{**entry, "skills": "./more/three", "strict": False}])
    await host.installer.update()
    assert (host.plugin("kit").skills, host.plugin("kit").commands) == (["one", "three"], ["own", "extra"])


async def test_an_entry_that_shares_the_marketplaces_folder_replaces_only_what_it_lists(lab):
    market = marketplace(fill(lab.outside / "market", FILES), [{"name": "a", "source": "./", "skills": ["./more/two"]}])
    _, plugin = await installed(lab, market, plugin="a")
    assert (plugin.skills, plugin.commands, plugin.agents) == (["two"], ["go"], ["aide"])


async def test_a_bundle_may_ask_to_start_turned_off(lab):
    _, plugin = await installed(lab, bundle(lab.outside / "kit", defaultEnabled=False))
    assert plugin.status == "disabled"
