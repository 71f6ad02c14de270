"""Reading and checking bundles, as people really write them."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lulu import LuluError
from lulu.plugins.front_matter import split
from lulu.plugins.prompts import Prompt
from support.bundles import SKILL, bundle
from support.lab import write

MIB = 1 << 20


async def test_all_parts_are_listed_under_the_names_of_their_files(lab):
    files = {
        "skills/one/SKILL.md": SKILL,
        "more/one/SKILL.md": SKILL,
        "more/two/SKILL.md": SKILL,
        "alone/SKILL.md": SKILL,
        "commands/go.md": "Go.",
        "commands/deep/er.md": "Deeper.",
        "extra.md": "Extra.",
        "agents/helper.md": SKILL,
        ".mcp.json": {"my server": {"type": "http", "url": ""}, "odd": {"type": "ws", "url": "x"}},
        "servers.json": {"mcpServers": {"remote": {"type": "streamable-http", "url": "https://a.test/${PATH_PART}"}}},
        "hooks/hooks.json": {"description": "d", "hooks": {"PreToolUse": []}},
        "README.md": "\ufeff# Kit\r\n",
    }
    fields = {"skills": ["./more", "${CLAUDE_PLUGIN_ROOT}/alone"], "commands": "extra.md", "agents": "./gone"}
    fields |= {"mcpServers": ["servers.json"], "hooks": [{"Stop": []}], "author": {"name": "Me"}, "license": "MIT"}
    bundle(lab.plugins / "kit", files, **fields)
    shown = lab.json("plugins", "show", "kit")
    assert [shown[key] for key in ("kind", "skills", "commands", "agents", "mcp_servers", "hooks")] == [
        *("bundle", ["one", "two", "alone"], ["deep:er", "go", "extra"], ["helper"]),
        *(["my-server", "remote"], ["PreToolUse", "Stop"]),
    ]
    assert (shown["author"], shown["license"], shown["readme"]) == ("Me", "MIT", "# Kit\n")
    assert all(word in " ".join(shown["notices"]) for word in ("./gone", "not configured", "called my-server", "ws"))


async def test_a_folder_with_both_manifests_gives_both(lab):
    bundle(lab.plugins / "both", {"skills/one/SKILL.md": SKILL, "lulu-plugin.json": {"name": "both"}})
    lab.save("both/index.py", "import lulu\n@lulu.tool\ndef a(): pass")
    (plugin,) = (await lab.host()).plugins
    assert (plugin.kind, plugin.tools, plugin.skills) == ("python", ["a"], ["one"])


FAULTS = {
    "link": (lambda root: (root / "l").symlink_to("skills"), "--copy-links"),
    "link out": (lambda root: (root / "l").symlink_to(".."), "leads outside"),
    "pipe": (lambda root: os.mkfifo(root / "p"), "pipe, socket or device"),
    "file": (lambda root: write(root / "big", bytes(5 * MIB + 1)), "big is larger than 5 MiB"),
    "json": (lambda root: write(root / "big.json", bytes(MIB + 1)), "big.json is larger than 1 MiB"),
    "total": (lambda root: [write(root / f"{n}", bytes(5 * MIB)) for n in range(10)], "larger than 50 MiB"),
    "count": (lambda root: [(root / f"{n}").touch() for n in range(4999)], "more than 5,000 files"),
    "depth": (lambda root: write(root / ("d/" * 17 + "f"), ""), "more than 16 folders deep"),
    "path": (lambda root: bundle(root, skills="../x"), "points outside"),
    "name": (lambda root: bundle(root, name="a..b"), "name must be"),
    "comma": (lambda root: write(root / ".mcp.json", '{"a": {},}'), ".mcp.json:1:9: not valid JSON"),
    "hooks": (lambda root: write(root / "hooks/hooks.json", "{"), "hooks.json:1:2: not valid JSON"),
    "server": (lambda root: write(root / ".mcp.json", {"a/b": {"command": "x"}}), "a server is named"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
async def test_a_bundle_is_checked_before_installing_and_whenever_it_changes(lab, fault):
    spoil, said = FAULTS[fault]
    host = await lab.host()
    spoil(source := bundle(lab.outside / "bad"))
    with pytest.raises(LuluError, match=said) as refusal:
        await host.installer.install(source)
    assert str(source) in str(refusal.value) and not list(lab.plugins.iterdir())
    for name in ("bad", "good"):
        await host.installer.install(bundle(lab.outside / "clean" / name))
    spoil(lab.plugins / "bad")
    await host.reload()
    assert [plugin.status for plugin in host.plugins] == ["broken", "ready"] and said in host.plugins[0].problem


async def test_a_value_at_a_limit_passes_and_modes_are_kept(lab):
    files = {"big": bytes(5 * MIB), "d/" * 16 + "f": "", ".git/x": "", "d/.git/x": "", "run.sh": ""}
    (bundle(lab.outside / "edge", files) / "run.sh").chmod(0o4755)
    host = await lab.host()
    await host.installer.install(lab.outside / "edge")
    assert "nothing that Lulu can use" in host.plugin("edge").notices[0]
    assert [(lab.plugins / "edge" / name).exists() for name in (".git", "d/.git", "d/d")] == [False, False, True]
    assert (lab.plugins / "edge/run.sh").stat().st_mode == 0o100755


@pytest.mark.parametrize(
    "tools",
    [
        "Read, Bash(git add:*, git rm)",
        "Read Bash(git add:*, git rm)",
        '["Read", "Bash(git add:*, git rm)"]',
        "\n  - Read\n  - Bash(git add:*, git rm)",
    ],
)
def test_front_matter_is_read_whether_or_not_it_is_yaml(tmp_path, tools):
    text = (
        f"---\ndescription: Use when: asked\nargument-hint: [a] [b]\nlong: >\n  one\n\n  two\ntools: {tools}\n---\nBody"
    )
    path = write(tmp_path / "a.md", text.replace("\n", "\r\n").encode("utf-8-sig"))
    prompt = Prompt("agent", "a", path, tmp_path, "p")
    assert [*map(prompt.text, ["description", "argument-hint", "long"])] == ["Use when: asked", "[a] [b]", "one two"]
    assert prompt.tools("tools") == ["Read", "Bash(git add:*, git rm)"]


@given(st.text("ab:-[]{}&*!|>'\"#\\ \n\0"), st.text())
def test_no_front_matter_fails_to_be_read_or_eats_the_body(head, body):
    fields, rest = split(f"---\nkey: {head}\n---\n{body}")
    assert "key" in fields and rest.endswith(body)
