import json
import os
import sqlite3
import stat
import subprocess

import pytest

from support.lab import LULU, of_type
from support.providers import Say, calls

SHOUT = """
import lulu

@lulu.tool
def shout(text: str, times: int = 1, tags: list[str] | None = None, loud: bool = True):
    "Repeat a text in capitals."
    return " ".join([text.upper() if loud else text] * times + (tags or []))
"""


async def test_the_home_is_made_private(lab):
    assert lab.run("plugins", "folder").stdout == f"{lab.plugins}\n"
    assert stat.S_IMODE(lab.home.stat().st_mode) == 0o700


@pytest.mark.slow
async def test_call_converts_arguments_by_the_schema(lab):
    lab.save("shout.py", SHOUT)
    assert lab.run("call", "shout", "text=007", "times=2", "tags=a", "tags=1", "loud=no").stdout == "007 007 a 1\n"
    result = lab.json("call", "shout", "--input", '{"text": "hi"}')
    assert (
        result.items() >= {"tool": "shout", "plugin": "shout", "status": "ok", "content": "HI", "missing": []}.items()
    )
    assert 'times: expected integer, got "two"' in lab.run("call", "shout", "text=x", "times=two", code=1).stderr
    assert "Did you mean shout?" in lab.run("call", "shuot", code=1).stderr
    assert "KEY=VALUE" in lab.run("call", "shout", "hi", code=2).stderr


@pytest.mark.slow
async def test_reports_have_the_documented_keys(lab):
    lab.save("shout.py", SHOUT)
    lab.run("call", "shout", "text=x")
    keys = "name kind version path enabled status problem notices requested granted missing tools skills commands"
    assert set(lab.json("plugins", "list")[0]) >= {*keys.split(), "agents", "mcp_servers", "hooks"}
    assert set(lab.json("tools")[0]) >= {"name", "plugin", "description", "input_schema"}
    assert set(lab.json("log", "--plugin", "shout")[0]) >= {
        "time",
        "plugin",
        "tool",
        "input",
        "status",
        "missing",
        "hosts",
    }
    assert lab.json("log", "--plugin", "other") == lab.json("log", "--denied") == []


@pytest.mark.slow
async def test_secrets_are_read_from_stdin_and_never_shown(lab):
    lab.run("secrets", "set", "TOKEN", input="hunter22\r\n")
    assert json.loads((lab.home / "secrets.json").read_text()) == {"version": 1, "secrets": {"TOKEN": "hunter22"}}
    assert stat.S_IMODE((lab.home / "secrets.json").stat().st_mode) == 0o600
    assert lab.json("secrets", "list") == ["TOKEN"]
    assert "hunter22" not in lab.run("secrets", "set", "TOKEN=hunter22", code=1).stderr
    lab.run("secrets", "remove", "TOKEN")
    assert lab.json("secrets", "list") == []


async def test_piped_chat_takes_a_turn_for_each_line(lab, model):
    lab.save("shout.py", SHOUT)
    model.script = [calls(("shout", {"text": "hi"})), "It said HI.", "Bye."]
    events = lab.events(*model.flags, input="Shout hi\n\nThanks\n")
    kinds = ["tool_call", "tool_result", "text", "text", "turn_end", "text", "text", "turn_end"]
    assert [event["type"] for event in events] == kinds
    assert (
        events[1].items()
        >= {"tool": "shout", "plugin": "shout", "status": "ok", "content": "HI", "missing": []}.items()
    )


async def test_ask_prints_only_the_answer_and_takes_piped_text(lab, model):
    model.script = [Say("It is a \x1b[2Jpoem.")]
    assert (
        lab.run("ask", "What is this?", "--system", "Be brief.", *model.flags, input="Roses").stdout
        == "It is a \\x1b[2Jpoem.\n"
    )
    system, user = model.accepted[0]["messages"]
    assert (system["content"], user["content"]) == ("Be brief.", "What is this?\n\n<stdin>\nRoses\n</stdin>")


@pytest.mark.slow
async def test_yes_approves_and_never_grants(lab, model):
    lab.tool("a", "return 1", permissions=["shell"])

    def status(*flags, code):
        model.script = [calls(("a", {}))]
        return of_type(lab.events("ask", "go", *model.flags, *flags, code=code), "tool_result")[0]["status"]

    assert status("--yes", code=1) == "needs_permission"
    lab.run("grant", "a")
    assert (status(code=1), status("--yes", code=0)) == ("declined", "ok")


@pytest.mark.slow
async def test_conversations_resume_and_can_be_listed_shown_and_deleted(lab, model):
    first = lab.events("ask", "one", *model.flags)[-1]["conversation"]
    lab.run("ask", "two", "-c", *model.flags)
    assert [m["content"] for m in model.accepted[-1]["messages"][1:]] == ["one", "Done.", "two"]
    assert [(each["id"], each["title"]) for each in lab.json("conversations")] == [(first, "one")]
    assert "two" in lab.run("conversations", "show", first[:4]).stdout
    lab.run("conversations", "delete", first)
    assert "No conversation's id" in lab.run("ask", "x", "--conversation", first, *model.flags, code=1).stderr


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("modle = 'x'", "unknown key modle. Did you mean model?"),
        ("model = local", "not valid TOML: Invalid value (at line 1, column 9)"),
        ("sandbox = 'off'", 'sandbox must be "kernel" or "guard"'),
        ("[plugins.a]\ntimeout = '5'", "plugins.a.timeout must be a number of seconds"),
        ("[network.connect_to]\n'x.com' = 'y:1'", '"HOST:PORT" = "HOST:PORT"'),
    ],
)
async def test_a_mistake_in_the_settings_is_named(lab, settings, said):
    lab.configure(settings)
    stderr = lab.run("tools", code=1).stderr
    assert "config.toml" in stderr and said in stderr


async def test_with_no_model_and_no_terminal_nothing_is_downloaded(lab):
    assert "--model local" in lab.run("ask", "hello", code=1).stderr


async def test_a_store_from_a_later_lulu_is_refused_and_left_alone(lab):
    lab.tool("a", "return 1")
    lab.run("call", "a")
    with sqlite3.connect(lab.home / "log.db") as log:
        log.execute("PRAGMA user_version = 99")
    assert "has format 99" in lab.run("call", "a", code=1).stderr
    (lab.home / "grants.json").write_text('{"version": 99}')
    assert "Upgrade Lulu" in lab.run("grant", "a", "shell", code=1).stderr
    assert (lab.home / "grants.json").read_text() == '{"version": 99}'


@pytest.mark.slow
async def test_eight_processes_share_a_new_home(lab):
    lab.tool("a", "return 1")
    commands = [["grant", "a", f"env:V{n}"] for n in range(4)] + [["call", "a"]] * 4
    assert [process.wait() for process in [lab.start(*command) for command in commands]] == [0] * 8
    assert sorted(lab.json("plugins", "show", "a")["granted"]) == [f"env:V{n}" for n in range(4)]
    assert [entry["status"] for entry in lab.json("log")] == ["ok"] * 4


@pytest.mark.slow
@pytest.mark.fresh
async def test_call_imports_no_sdk(lab):
    lab.tool("a", "return 1")
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    report = subprocess.run([*LULU, "call", "a"], env=environment, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "jsonschema" in imported and not imported & {"anthropic", "openai", "mcp", "rich", "prompt_toolkit"}


@pytest.mark.slow
async def test_a_strict_ask_fails_unless_every_call_succeeded(lab, model):
    lab.tool("a", "assert not input")
    good, bad, unknown = ("a", {}), ("a", {"fail": True}), ("unknown", {})
    for first, flags, code in [
        ([bad, unknown], [], 0),
        ([good], ["--strict"], 0),
        ([bad], ["--strict"], 1),
        ([unknown], ["--strict"], 1),
    ]:
        model.script = [calls(*first), calls(good), "Done."]
        lab.run("ask", "go", *model.flags, *flags, code=code)
