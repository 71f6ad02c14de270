"""Front matter, as people really write it."""

import pytest

from lulu.plugins import front_matter
from lulu.plugins.prompts import Prompt
from support.lab import needs, write
from support.person import results, talk


def prompt_with(folder, head):
    return Prompt("skill", "a", write(folder / "a.md", f"---\n{head}\n---\nBody".encode()), folder, "kit")


@pytest.mark.parametrize(
    "head",
    [
        "disable-model-invocation: true # note",
        "disable-model-invocation: true\t#note",
        'disable-model-invocation: "true" # note',
        "disable-model-invocation: # note\n  true",
        "disable-model-invocation: true\n  # note",
        "# note\n'disable-model-invocation' : On",
        "  description: All is indented.\n  disable-model-invocation: 1",
        "disable-model-invocation: !!bool YES",
    ],
)
def test_a_flag_is_true_however_yaml_spells_it(tmp_path, head):
    assert prompt_with(tmp_path, head).flag("disable-model-invocation", False) is True


@pytest.mark.parametrize(
    "tools",
    [
        "Read, Grep # never Bash",
        "[Read, Grep] # never Bash",
        "\n- Read # never Bash\n# - Bash\n- Grep",
        "[\n  Read, # never Bash\n  Grep,\n]",
    ],
)
def test_a_comment_neither_adds_a_tool_nor_ends_a_list(tmp_path, tools):
    assert prompt_with(tmp_path, f"tools: {tools}").tools("tools") == ["Read", "Grep"]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Bakes. # reword this", "Bakes."),
        ("Fixes issue #12 in C# code", "Fixes issue #12 in C# code"),
        ('"Counts the # of rows" # note', "Counts the # of rows"),
        ("|\n  One\n  # Two", "One # Two"),
    ],
)
def test_a_description_loses_its_comment_and_nothing_else(tmp_path, written, read):
    assert prompt_with(tmp_path, f"description: {written}").text("description") == read


HEAD = "---\ndescription: |\n  One.\n\n  Caf\xe9.\ndisable-model-invocation: true\n---\nBody\n"


@pytest.mark.parametrize(
    "preamble",
    ["", "<!--\nCopyright 2026\n\nMIT\n-->\n\n", "# SPDX-License-Identifier: MIT\n# More.\n", "// Licence: MIT\n"],
)
@pytest.mark.parametrize("name", ["SKILL.md", "skill.md"])
async def test_a_skill_is_read_under_a_licence_and_in_any_case(lab, preamble, name):
    write(lab.plugins / "kit/skills/one" / name, (preamble + HEAD).encode())
    [skill] = (await lab.host()).prompts("kit")
    assert skill.fields["description"] == "One.\n\nCaf\xe9." and skill.flag("disable-model-invocation", False)


def test_a_heading_above_two_rules_is_no_licence():
    assert front_matter.split(text := "# Steps\n---\nNote: this\n---\n") == ({}, text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("place", ["plugins/kit/skills", "skills"])
async def test_a_skill_in_another_encoding_is_named_and_not_given_to_the_model(lab, encoding, place):
    file = write(lab.home / place / "secret-skill/SKILL.md", HEAD.encode(encoding))
    host = await lab.host()
    notices = [*host.notices, *(notice for plugin in host.plugins for notice in plugin.notices)]
    assert notices == [f"{file} is not UTF-8 text. Save it as UTF-8."]
    await results(conversation := talk(host))
    assert "secret-skill" not in repr(conversation.model.requests)


@needs("node")
async def test_javascript_in_another_encoding_is_named(lab):
    file = lab.tool("a", "return 'caf\xe9'", "js")
    file.write_bytes(file.read_text().encode("cp1252"))
    assert f"{file} is not UTF-8 text" in (await (await lab.host()).call("a")).content
