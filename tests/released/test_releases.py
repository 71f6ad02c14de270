"""What each release stored opens whole, and what it printed keeps its shape."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

import lulu
from lulu.testing import ScriptedModel, call
from released import record
from support import forking
from support.lab import LULU, of_type, turn
from support.person import Person, statuses, talk

RELEASES = FIRST, SECOND = "587bae8", "753c765"


def moved(text, root):
    return text.replace(str(record.ROOT), str(root))


@pytest.fixture(params=RELEASES)
def root(request, tmp_path):
    root = shutil.copytree(Path(__file__).with_name(request.param), tmp_path.resolve() / "release")
    for store in (root / "home").rglob("*.json"):
        store.write_text(moved(store.read_text(), json.dumps(str(root))[1:-1]))
    if request.param != FIRST:
        with contextlib.closing(sqlite3.connect(root / "home/conversations.db")) as database, database:
            database.execute("UPDATE conversations SET project = ?", [str(root / "project")])
    return root


def differences(old, new, place, by_value):
    """Objects may have gained keys. Values are compared by their type, unless they come from a store."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from differences(value, new.get(key, ...), f"{place}.{key}", by_value and key != "digest")
    elif isinstance(old, list) and isinstance(new, list) and (len(old) == len(new) or (new and not by_value)):
        for at, pair in enumerate(zip(old, new, strict=False)):
            yield from differences(*pair, f"{place}[{at}]", by_value)
    elif type(old) is not type(new) or (old != new and (by_value or isinstance(old, list))):
        yield f"{place}: {old!r} became {new!r}"


@pytest.mark.slow
@pytest.mark.parametrize(("root", "lean"), [(FIRST, False), (SECOND, True)], indirect=["root"])
async def test_every_command_prints_what_it_printed(lab, root, lean, monkeypatch):
    """With a lean server, this also shows that each command imports all that it needs."""
    if lean:
        monkeypatch.setenv("FORKING_SERVER", lab.enter(forking.command_server(lean=True)))
    recorded = json.loads(moved((root / "outputs.json").read_text(), json.dumps(str(root))[1:-1]))
    printed = record.outputs(root, LULU)
    examples = {each["name"] for each in recorded["plugins browse"]}  # A later example shifts the others in the list.
    printed["plugins browse"] = [each for each in printed["plugins browse"] if each["name"] in examples]
    by_type = ("call notes", "plugins browse", "plugins install example:slugify")
    changed = [
        line for name, old in recorded.items() for line in differences(old, printed[name], name, name not in by_type)
    ]
    assert changed == []


async def test_data_secrets_approvals_versions_and_conversations_still_work(root):
    async with lulu.Host(root / "home", root / "project") as host:
        assert (await host.call("notes")).content == "Buy figs. [redacted]"
        model = ScriptedModel(call("notes"), call("add_note", text=""), call("load_skill", name="own"), "Done.")
        conversation = host.conversation(model, id=host.conversations.latest(), allow=["unrecorded -> notes"])
        events = await turn(conversation, "Go on.")
        assert [result.status for result in of_type(events, "tool_result")] == ["ok"] * 3
        assert [message.text for message in model.requests[0].messages][4:6] == ["Buy figs. [redacted]", "Noted."]
        assert host.conversations.all()[0]["project"] == str(root / "project")
        assert (await host.call("greet")).content == "second"
        await host.installer.restore("greeter")
        assert (await host.call("greet")).content == "first"
        await host.installer.remove("kit")
        assert json.loads((root / "home/sign-ins.json").read_text())["plugins"] == {}
        assert ".claude/skills/tea/SKILL.md" in (await host.export("claude", root / "project")).removed


@pytest.mark.parametrize("root", [FIRST], indirect=True)
async def test_an_always_is_listed_and_careful_mode_assumes_that_old_results_came_from_outside(root):
    async with lulu.Host(root / "home", root / "project") as host:
        assert [(each.rule, each.plugin) for each in host.approvals.all()] == [("add_note", "notes")]
        old, step = host.conversations.latest(), call("add_note", text="")
        assert await statuses(talk(host, careful=True), step) == ["ok"]
        assert await statuses(talk(host, person := Person(), careful=True, id=old), step) == ["declined"]
        assert "results of unknown origin" in person.reasons[0] and "lasting_flow" not in person.questions[0].choices


@pytest.mark.parametrize("root", [SECOND], indirect=True)
async def test_trust_locks_rules_switches_and_added_servers_still_hold(root):
    lock = (root / "project/.lulu/plugins.lock").read_bytes()
    async with lulu.Host(root / "home", root / "project") as host:
        review = await host.trust.review()
        assert (review.plugins, review.instructions) == ([], {})
        assert (await host.call("greet_team")).content == "team"
        assert (host.plugin("team").granted, host.plugin("pinned").status) == (["filesystem:read:docs"], "disabled")
        assert host.plugin("greeter").granted_here == ["network:example.com"]
        assert [(each.rule, each.project) for each in host.approvals.all()] == [
            ("notes -> greeter", None),
            ("add_note", None),
            ("add_note(text=Buy *)", str(root / "project")),
        ]
        assert [each.edited for each in host.installer.versions("greeter")] == [False]
        await turn(host.conversation(model := ScriptedModel("Done.")), "Hello.")
        offered = {tool.name for tool in model.requests[0].tools}
        assert "read_plugin_guide" in offered and "propose_plugin" not in offered
        await host.installer.remove("wiki")
        assert host.secrets.names() == ["SHOP_TOKEN"]
    assert (root / "project/.lulu/plugins.lock").read_bytes() == lock
