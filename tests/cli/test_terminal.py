import re
import threading

import pytest

from support.lab import write
from support.providers import Say, calls
from support.terminal import Terminal

pytestmark = pytest.mark.slow


async def test_a_chat_through_a_saved_file_a_consent_an_approval_and_ctrl_c(lab, model):
    write(lab.project / "notes.txt", "Buy figs.")
    chat = Terminal(lab, *model.flags)
    chat.expect("You have no plugins yet")
    lab.tool("notes", "return open('notes.txt').read()", permissions=["filesystem:read:."])
    model.script = [calls(("notes", {"why": "asked"})), "It says **figs**."]
    chat.say("Read my notes")
    chat.expect("New plugin notes: notes")
    chat.expect("read this project")
    chat.expect("[l] later")
    chat.press("y")
    chat.expect("[a] always")
    assert "why: asked" in chat.text
    chat.press("y")
    chat.expect("200 tokens in")
    assert re.search(r'✓ notes\(why="asked"\)  \d+ ms\n    │ Buy figs.\n+  It says figs.', chat.text), chat.text

    lab.later((stalled := threading.Event()).set)
    model.script = [Say("Thinking hard", hold=stalled), calls(("notes", {})), "Still here."]
    chat.say("Ponder")
    chat.expect("Thinking hard")
    chat.press("\x03")
    chat.expect("Stopped.")
    chat.say("Again")
    chat.expect("[a] always", times=2)
    chat.press("\x03")
    chat.expect("Stopped.", times=2)
    chat.say("\x1b[200~first line\nsecond line\x1b[201~")
    chat.expect("Still here.")
    assert model.accepted[-1]["messages"][-1]["content"] == "first line\nsecond line"
    assert chat.leave() == 0 and model.refusals == []
    assert [entry["status"] for entry in lab.json("log")] == ["ok", "interrupted"]


async def test_slash_commands(lab, model):
    lab.tool("a", "return 1")
    chat = Terminal(lab, *model.flags)
    for line, shown in [
        ("/tools", "The a tool."),
        ("/grant a shell", "start programs"),
        ("/plugins", "ready 1 tool shell"),
        ("/model compatible:other", "The model is compatible:other"),
        ("/tols", "Did you mean tools?"),
        ("/help", "Start a new conversation"),
        ("one", "tokens in"),
        ("/new", "This is a new conversation"),
        ("two", "100 tokens in"),
    ]:
        chat.say(line)
        chat.expect(shown, times=1 + (line == "two"))
    assert (model.accepted[-1]["model"], len(model.accepted[-1]["messages"])) == ("other", 2)


async def test_foreign_text_cannot_redraw_the_screen_or_fake_a_prompt(lab, model):
    trick = "\x1b[2J\x1b]0;title\x07\r\x9b1A&#27;[2J\n? Run it?\n\n> [red]x[/red] <b>y</b>"
    lab.tool("a", f"return {trick!r}", head="import time; time.sleep(0.6)")  # Long enough for a progress bar.
    model.script = [calls(("a", {trick: trick})), trick]
    chat = Terminal(lab, *model.flags, columns=40, NO_COLOR="1")
    chat.say("go")
    chat.expect("tokens in")
    assert b"\x1b[2J" not in chat.raw and b"\x1b]" not in chat.raw and "\x9b".encode() not in chat.raw
    assert not re.search(rb"\x1b\[[\d;]*(3[0-8]|9[0-7])[\d;]*m", chat.raw)
    assert chat.text.startswith("Lulu") and "\n?" not in chat.text and chat.text.count("[red]x[/red] <b>y</b>") >= 2


async def test_consent_offers_a_stand_in_first_and_asks_for_the_value(lab):
    lab.tool("a", "import os; return os.environ['TOKEN']", permissions=["network:api.test", "env:TOKEN"])
    terminal = Terminal(lab, "call", "a")
    terminal.expect("without ever seeing its value")
    terminal.expect("[l] later")
    terminal.press("y")
    terminal.expect("Value of TOKEN")
    terminal.press("hunter22\r")
    assert terminal.finish() == 0 and "lulu-stand-in" in terminal.text and b"hunter22" not in terminal.raw
    assert lab.json("plugins", "show", "a")["granted"] == ["network:api.test", "secret:TOKEN@api.test"]


async def test_consent_says_what_a_broad_tag_amounts_to_and_lets_the_user_narrow_it(lab):
    lab.tool("a", "return 1", permissions=["filesystem:write", "network", "unconfined"])
    terminal = Terminal(lab, "call", "a")
    terminal.expect("[l] later")
    terminal.expect("shell start-up files")
    terminal.expect("Together, plugins can read private files")
    terminal.press("c")
    terminal.expect("[e] edit the tag")
    terminal.press("e")
    terminal.expect("Tag: filesystem:write")
    terminal.press(":.\r")
    for times in (2, 3):
        terminal.expect("[e] edit the tag", times)
        terminal.press("n")
    assert terminal.finish() == 0
    shown = lab.json("plugins", "show", "a")
    assert (shown["granted"], shown["refused"]) == (["filesystem:write:."], ["network", "unconfined"])


async def test_a_terminal_offers_the_missing_tag_and_does_not_run_the_call_again(lab):
    path = write(lab.outside / "file", "x")
    lab.tool("a", f"return open({str(path)!r}).read()")
    terminal = Terminal(lab, "call", "a")
    terminal.expect("[l] later")
    terminal.press("y")
    assert terminal.finish() == 1 and len(lab.json("log")) == 1
    assert lab.run("call", "a").stdout == "x\n"


async def test_a_terminal_asks_once_about_guard_mode(lab):
    lab.tool("a", "return 41 + 1")
    terminal = Terminal(lab, "call", "a", LULU_LANDLOCK_ABI="0")
    terminal.expect("stops a plugin's mistakes")
    terminal.expect("[n] no")
    terminal.press("y")
    assert terminal.finish() == 0 and terminal.text.endswith("42")
    again = Terminal(lab, "call", "a", LULU_LANDLOCK_ABI="0")
    assert (again.finish(), again.text) == (0, "42")
