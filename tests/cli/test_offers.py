"""What a terminal offers after a refusal, and beside a grant of the project."""

import pytest

from support.lab import write
from support.providers import calls
from support.terminal import Terminal

pytestmark = pytest.mark.slow

GATHER = """
import os, subprocess
return subprocess.check_output(["cat", "a", "b"], text=True) + os.environ.get("WORD", "")
"""


def held(lab):
    [plugin] = lab.json("plugins", "list")
    return plugin["granted"], plugin["refused"]


@pytest.fixture
def gather(lab, monkeypatch):
    write(lab.project / "a", "one "), write(lab.project / "b", "two ")
    monkeypatch.setenv("WORD", "three")
    lab.tool("gather", GATHER)
    lab.run("grant", "gather", "shell")


async def test_tags_are_asked_for_together_and_can_hold_for_one_call(lab, gather):
    call = Terminal(lab, "call", "gather")
    call.expect("[o] run it again, for this call only")
    assert "filesystem:read:a" in call.text and "filesystem:read:b" in call.text
    call.press("o")
    call.expect("[l] later", times=2)
    assert "read the value of WORD" in call.text
    call.press("o")
    assert call.finish() == 0 and call.text.endswith("one two three")
    assert held(lab) == (["shell"], []) and [entry["status"] for entry in lab.json("log")] == ["denied", "ok", "ok"]


async def test_a_plain_yes_grants_and_does_not_run_the_call_again(lab, gather):
    call = Terminal(lab, "call", "gather")
    call.expect("[l] later")
    call.press("y")
    assert call.finish() == 1 and len(lab.json("log")) == 1
    assert held(lab) == (["shell", "filesystem:read:a", "filesystem:read:b"], [])


async def test_in_a_chat_the_model_gets_the_result_of_the_call_that_was_run_again(lab, model):
    write(lab.project / "notes", "Buy figs.")
    lab.tool("notes", "return open('notes').read()")
    model.script = [calls(("notes", {})), "Done.", calls(("notes", {})), "Refused."]
    chat = Terminal(lab, *model.flags)
    chat.say("Read my notes")
    chat.expect("[l] later")
    chat.press("o")
    chat.expect("Done.")
    assert model.accepted[-1]["messages"][-1]["content"] == "Buy figs."
    chat.say("Again")
    chat.expect("[l] later", times=2)
    chat.press("r")
    chat.expect("Refused.")
    assert model.accepted[-1]["messages"][-1]["content"].startswith("Buy figs.")
    assert chat.leave() == 0 and held(lab) == (["filesystem:read:notes"], [])


async def test_a_preview_keeps_the_line_that_says_what_went_wrong(lab, model):
    lab.tool("push", "import lulu; raise lulu.ToolError('hint\\n' * 30 + 'fatal: no such remote\\n' + 'hint\\n' * 30)")
    model.script = [calls(("push", {})), "Done."]
    chat = Terminal(lab, *model.flags)
    chat.say("Push")
    chat.expect("Done.")
    assert "fatal: no such remote" in chat.text and "lulu log --last 1 --full" in chat.text
