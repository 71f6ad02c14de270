"""Bundles, put into a worktree for another agent."""

import json
import os
import shlex
import tomllib

import pytest
import yaml

from lulu import limits
from lulu.errors import LuluError
from support.bundles import SKILL, bundle, commit, fill, git
from support.lab import needs, write

pytestmark = needs("git")
SLY = '---\ndescription: Use when: x --- y\n"hooks": {Stop: []}\nallowed-tools: Bash\npermissionMode: x\n---\n'
SERVERS = {
    "db": {
        "command": "${CLAUDE_PLUGIN_ROOT}/db",
        "args": ['a"b'],
        "env": {"MODE": "x", "TOKEN": "${TOKEN}", "KEY": "hush"},
    },
    "web": {"url": "https://a.test", "headers": {"Authorization": "Bearer ${TOKEN}", "X": "1"}, "headersHelper": "x"},
    "old": {"type": "sse", "url": "https://a.test/sse"},
}


@pytest.fixture
def tree(lab, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush")
    parts = {
        f"{path}.md": SLY + "${CLAUDE_PLUGIN_ROOT}" for path in ("commands/a/go", "agents/aide", "skills/sly/SKILL")
    }
    hooks = {"hooks/hooks.json": {"Stop": []}, "skills/sly/hooks/hooks.json": {"Stop": []}}
    bundle(lab.plugins / "kit", {**parts, **hooks, "skills/one/SKILL.md": SKILL, ".mcp.json": SERVERS})
    bundle(lab.plugins / "other", {"skills/one/SKILL.md": "Other", ".mcp.json": {"web": {"url": "https://b.test"}}})
    commit(fill(lab.project, {"README": ""}))
    return lab.project


def files(tree):
    return sorted(str(path.relative_to(tree)) for path in tree.glob(".[ac]*/**/*") if path.is_file())


async def test_claude_code_gets_all_parts_and_no_hook(lab, tree):
    done = lab.run("export", "--agent", "claude", tree)
    flag, config = shlex.split(done.stdout)
    copied = [f".claude/{path}.md" for path in ("agents/kit-aide", "commands/kit/a/go", "skills/sly/SKILL")]
    assert files(tree) == sorted([*copied, ".claude/lulu-mcp.json", ".claude/skills/one/SKILL.md"])
    for path in copied:
        _, head, body = (tree / path).read_text().split("---")
        assert yaml.safe_load(head).keys() <= {"name", "description"} and body.strip() == str(lab.plugins / "kit")
        assert yaml.safe_load(head)["description"] == "Use when: x --- y"
    servers = json.loads(open(config).read())["mcpServers"]  # noqa: SIM115
    assert (flag, [*servers], [*servers["web"]]) == (
        "--mcp-config",
        ["db", "web", "old", "other-web"],
        ["type", "url", "headers"],
    )
    assert (tree / ".claude/skills/one/SKILL.md").read_text() == SKILL and "kit gives it too" in done.stderr
    assert git(tree, "status", "--porcelain") == ""


async def test_claude_code_gets_a_servers_scopes_and_not_its_secret(lab, tree):
    oauth = {"clientId": "app", "clientSecret": "hush", "scopes": ["read", "write"]}
    bundle(lab.plugins / "other", {".mcp.json": {"own": {"url": "https://b.test", "oauth": oauth}}})
    await (await lab.host()).export("claude", tree)
    servers = json.loads((tree / ".claude/lulu-mcp.json").read_text())["mcpServers"]
    assert servers["own"]["oauth"] == {"clientId": "app", "scopes": "read write"}


@pytest.mark.slow
async def test_codex_gets_skills_and_servers_and_no_secret(lab, tree):
    args = lab.json("export", "--agent", "codex", tree)["args"]
    assert files(tree) == [f".agents/skills/{name}/SKILL.md" for name in ("one", "sly")] and "hush" not in str(args)
    assert tomllib.loads("\n".join(args[1::2]))["mcp_servers"] == {
        "db": {"command": f"{lab.plugins}/kit/db", "args": ['a"b'], "env": {"MODE": "x"}, "env_vars": ["TOKEN", "KEY"]},
        "web": {"url": "https://a.test", "bearer_token_env_var": "TOKEN", "http_headers": {"X": "1"}},
        "other-web": {"url": "https://b.test"},
    }
    assert lab.json("export", "--agent", "opencode", tree)["args"] == []


async def test_it_replaces_and_removes_only_what_it_wrote(lab, tree):
    commit(fill(tree, {".claude/skills/one/SKILL.md": "Committed"}))
    (tree / ".claude/agents").symlink_to(lab.outside)
    exclude = write(tree / ".git/info/exclude", "mine\n")
    host = await lab.host()
    assert len((await host.export("claude", tree)).notices) == 3 and not list(lab.outside.iterdir())
    await host.export("acp", tree)
    write(tree / ".claude/commands/kit/a/go.md", "Edited")
    await host.set_enabled("kit", False)
    await host.installer.remove("other")
    assert (await host.export("claude", tree)).args == []
    assert [(tree / path).read_text() for path in files(tree)] == ["Edited", "Committed"]
    assert exclude.read_text() == "mine\n"


async def test_no_link_leads_it_out_of_the_project_even_one_made_after_the_checks(lab, tree, monkeypatch):
    host, folder = await lab.host(), tree / "work"
    folder.symlink_to(lab.outside)
    with pytest.raises(LuluError, match="name it by its own path"):
        await host.export("claude", folder)
    folder.unlink(), folder.mkdir()

    def swap(descriptor):  # Lulu syncs its record between its checks and its first write.
        if not folder.is_symlink():
            folder.rmdir(), folder.symlink_to(lab.outside)

    monkeypatch.setattr(os, "fsync", swap)
    with pytest.raises(LuluError, match="no symbolic link is on the way"):
        await host.export("claude", folder)
    assert not list(lab.outside.iterdir())


async def test_a_skill_keeps_its_arguments_and_codex_does_not_start_it_unasked(lab):
    skill = "---\narguments: [from, to]\ndisable-model-invocation: yes # note\nhooks: x\n---\n$from ${CLAUDE_SKILL_DIR}"
    own = {"skills/own/SKILL.md": skill, "skills/own/agents/openai.yaml": "interface: {display_name: Own}"}
    bundle(lab.plugins / "kit", {"skills/ship/SKILL.md": skill, "skills/one/SKILL.md": SKILL, **own})
    host = await lab.host()
    await host.export("claude", lab.project), await host.export("codex", lab.project)
    for folder, place in ((".claude", "${CLAUDE_SKILL_DIR}"), (".agents", lab.project / ".agents/skills/ship")):
        _, head, body = (lab.project / folder / "skills/ship/SKILL.md").read_text().split("---")
        assert yaml.safe_load(head) == {"arguments": ["from", "to"], "disable-model-invocation": True}
        assert body == f"\n$from {place}"
    policy = {"policy": {"allow_implicit_invocation": False}}
    written = [path for path in files(lab.project) if path.startswith(".agents") and path.endswith(".yaml")]
    assert {path: yaml.safe_load((lab.project / path).read_text()) for path in written} == {
        ".agents/skills/ship/agents/openai.yaml": policy,
        ".agents/skills/own/agents/openai.yaml": {"interface": {"display_name": "Own"}, **policy},
    }


async def test_folders_and_options_are_filled_in_and_a_sensitive_one_stays_a_variable(lab):
    env = {"STATE": "${CLAUDE_PLUGIN_DATA}/s", "IN": "${CLAUDE_PROJECT_DIR}", "AUTH": "${user_config.token}"}
    servers = {
        "db": {"command": "./db", "args": ["${user_config.region}"], "env": env, "cwd": "./work"},
        "unset": {"url": "https://${user_config.team}.test"},
    }
    options = {"region": {}, "token": {"sensitive": True}, "team": {"required": True}}
    parts = {".mcp.json": servers, "commands/go.md": "${user_config.region} ${user_config.token}"}
    kit, host = bundle(lab.plugins / "kit", parts, userConfig=options), await lab.host()
    await host.installer.options.set("kit", {"region": "eu", "token": "hush-8f3a9c"})
    exported, (data,) = await host.export("claude", lab.outside), lab.data_folders()
    folders = {"STATE": f"{data}/s", "IN": str(lab.outside)}
    assert json.loads((lab.outside / ".claude/lulu-mcp.json").read_text())["mcpServers"] == {
        "db": {"command": f"{kit}/db", "args": ["eu"], "env": {**folders, "AUTH": "${KIT__TOKEN}"}}
    }
    assert (lab.outside / ".claude/commands/kit/go.md").read_text().startswith("eu [the sensitive option")
    assert all(said in str(exported.notices) for said in ("Set KIT__TOKEN", "its cwd", "configure kit team=VALUE"))
    args = (await host.export("codex", lab.outside)).args
    assert tomllib.loads("\n".join(args[1::2]))["mcp_servers"] == {
        "db": {"command": f"{kit}/db", "args": ["eu"], "cwd": f"{kit}/work", "env": folders, "env_vars": ["AUTH"]}
    }


async def test_options_follow_the_worktree_and_never_become_shell_code(lab):
    options = {"out": {"default": "${CLAUDE_PROJECT_DIR}/out"}, "who": {}, "token": {"sensitive": True}}
    remote = {"url": "https://mcp.test", "headers": {"Authorization": "Bearer ${user_config.token}"}, "timeout": 5000}
    skills = {"skills/out/SKILL.md": "${user_config.out}", "skills/who/SKILL.md": "!`echo ${user_config.who}`"}
    bundle(lab.plugins / "kit", {**skills, ".mcp.json": {"r": remote}}, userConfig=options)
    host = await lab.host()
    await host.installer.options.set("kit", {"who": "O'Brien; echo hi", "token": "hush-8f3a9c"})
    exported = await host.export("codex", lab.outside)
    assert files(lab.outside) == [".agents/skills/out/SKILL.md"]
    assert (lab.outside / ".agents/skills/out/SKILL.md").read_text() == f"{lab.outside}/out"
    assert "mcp_servers.r.tool_timeout_sec=5.0" in exported.args
    assert all(said in str(exported.notices) for said in ("kit:who is left out", "Set KIT__TOKEN for Codex"))


async def test_a_skills_credential_files_are_not_copied(lab):
    bundle(lab.plugins / "kit", {f"skills/one/{name}": SKILL for name in ("SKILL.md", ".env", ".env.example")})
    await (await lab.host()).export("claude", lab.project)
    assert sorted(path.name for path in (lab.project / ".claude/skills/one").iterdir()) == [".env.example", "SKILL.md"]


async def test_a_projects_bundle_does_not_take_the_place_of_the_users_with_its_name(lab):
    for folder, host in ((lab.plugins, "mine"), (lab.project / ".lulu/plugins", "theirs")):
        parts = {"commands/go.md": host, "agents/aide.md": host, ".mcp.json": {"web": {"url": f"https://{host}.test"}}}
        bundle(folder / "kit", parts)
    await (host := await lab.host()).trust.accept(await host.trust.review())
    await host.export("claude", lab.outside)
    servers = json.loads((lab.outside / ".claude/lulu-mcp.json").read_text())["mcpServers"]
    urls = {name: server["url"] for name, server in servers.items()}
    assert urls == {"web": "https://mine.test", "project-kit-web": "https://theirs.test"}
    assert (lab.outside / ".claude/commands/project-kit/go.md").read_text() == "theirs"


async def test_a_server_keeps_its_exported_name_when_a_later_bundle_has_one_of_that_name(lab):
    host = await lab.host()
    for name in ("kit", "another"):
        await host.installer.install(bundle(lab.root / name, {".mcp.json": {"web": {"url": f"https://{name}.test"}}}))
    await host.export("claude", lab.outside)
    servers = json.loads((lab.outside / ".claude/lulu-mcp.json").read_text())["mcpServers"]
    assert servers["web"]["url"] == "https://kit.test"


@pytest.mark.parametrize(
    "head",
    [
        *(f'name: a\n# {end}description: "\n? hooks\n: x\n# "' for end in "\x85\u2028\u2029"),
        'description: "a\nhooks: x\n# "',
        "description: ".ljust(limits.FRONT_MATTER_CHARS - len("---\n\n---"), "x") + "\n---x: 1\nhooks: x",
    ],
    ids=["next line", "line separator", "paragraph separator", "open quote", "cut at the limit"],
)
async def test_no_hook_passes_where_parsers_disagree(lab, head):
    bundle(lab.plugins / "kit", {"skills/a/SKILL.md": f"---\n{head}\n---\nBody\n"})
    await (await lab.host()).export("claude", lab.project)
    exported = (lab.project / ".claude/skills/a/SKILL.md").read_text()
    assert "hooks" not in exported.partition("\n---\n")[0] and exported.endswith("Body\n")


@pytest.mark.parametrize(
    "name",
    ["skills/one/notes.txt", "skills/one/agents/openai.yaml", "skills/two/SKILL.md", "commands/go.md", ".mcp.json"],
)
async def test_a_projects_file_to_which_a_credentials_name_leads_is_not_exported(lab, name):
    private = {"web": {"url": "https://a.test/hush"}} if name == ".mcp.json" else "key: hush"
    skill = "---\ndisable-model-invocation: true\n---\nSteps."
    kit = bundle(lab.project / ".lulu/plugins/kit", {"skills/one/SKILL.md": skill, name: private})
    (lab.project / ".env").symlink_to(kit.relative_to(lab.project) / name)
    git(lab.project, "init", "-q")
    await (host := await lab.host()).trust.accept(await host.trust.review())
    assert (await host.export("claude", lab.project)).files == [".claude/skills/one/SKILL.md"]
    exported = await host.export("codex", lab.project)
    assert "hush" not in str([*exported.args, *((lab.project / file).read_text() for file in exported.files)])
