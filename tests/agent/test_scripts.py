"""`lulu_run_script`, in Lulu's own chat and through `lulu mcp`."""

import asyncio
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from lulu.testing import call
from support.gateway import FormFiller, gateway, scripted, text_of
from support.lab import write
from support.person import Person, results, talk
from support.users import as_user

pytestmark = pytest.mark.slow

FREE = """
    import lulu

    @lulu.tool(input_schema={"type": "object"})
    def rows(**input): return [{"n": n} for n in range(input["count"])]

    @lulu.tool(name="say-it", input_schema={"type": "object"})
    def say(**input): return "Said."
"""


@pytest.fixture
async def host(lab):
    lab.save("free.py", FREE)
    return await lab.host()


@pytest.fixture
async def with_grants(lab, host):
    lab.tool("read", "return 'Private.'"), lab.tool("send", "return 'Sent.'")
    await host.grant("read", "filesystem:read:."), await host.grant("send", "network:mail.test")
    await host.reload()


def script(code):
    return call("lulu_run_script", code=textwrap.dedent(code).strip())


async def run(conversation, code):
    return (await results(conversation, script(code)))[-1]


async def test_results_reach_the_script_whole_and_only_what_it_prints_reaches_the_model(host):
    conversation = talk(host)
    done = await results(
        conversation, script("print(len(tools.rows(count=100_000)), tools.say_it(), tools['say-it']())")
    )
    assert [each.tool for each in done] == ["rows", "say-it", "say-it", "lulu_run_script"]
    assert [each.text for each in conversation.messages if each.role == "tool"] == ["100000 Said. Said."]
    assert [each["tool"] for each in host.log.entries()] == ["lulu_run_script", "rows", "say-it", "say-it"]


async def test_an_error_gives_its_line_and_the_calls_that_had_run(host):
    code = """
        print("Begun.")
        for count in (1, 2):
            tools.rows(count=count)
        tools.rows()
    """
    failed = await run(talk(host), code)
    assert failed.status == "error" and failed.content.startswith(
        "Begun.\nLine 4: tools.rows()\nCallFailed: rows ended"
    )
    assert failed.content.endswith("these calls: rows (ok) 2 times, rows (error)")
    assert (await run(talk(host), "a = 1\nb = (")).content.startswith("Line 2: b = (\nSyntaxError")


async def test_each_call_has_its_own_checks_and_careful_mode_sees_each_result(host, with_grants):
    await host.approvals.add("send"), await host.limit_tools("say-it(to=ada)")
    code = """
        for step in ("send", "read", "read", "send", "say_it", "lulu_run_script", "propose_plugin"):
            try:
                print(tools[step]())
            except CallFailed as error:
                print(str(error).partition(":")[0].split()[-1])
    """
    done = await run(talk(host, person := Person("no", "yes", "no")), code)
    assert done.content.split() == ["Sent.", "declined", "Private.", "declined", "denied", *["unknown_tool"] * 2]
    assert [(each.tool, bool(each.reason)) for each in person.questions] == [*[("read", False)] * 2, ("send", True)]


async def test_a_script_has_no_grants_no_voice_and_keeps_nothing(lab, host):
    private = write(lab.project / "private", "Private.")
    refused = await run(
        talk(host), f"import ctypes\nassert ctypes.CDLL(None).open({bytes(private)}, 0) < 0\nopen('private')"
    )
    assert "Line 3" in refused.content and "Call a tool" in refused.content and "lulu grant" not in refused.content
    code = "import lulu, os\nprint(lulu.ask_user('Password?'), os.listdir(os.environ['TMPDIR']).count('a'))\n"
    code += "open(os.environ['TMPDIR'] + '/a', 'w')"
    conversation = talk(host, person := Person())
    assert [(await run(conversation, code)).content for _ in range(2)] == ["None 0"] * 2 and not person.questions


async def test_its_time_and_its_calls_are_limited_but_the_user_may_take_longer(lab, host, with_grants, monkeypatch):
    class Slow(Person):
        async def ask(self, question):
            await asyncio.sleep(2.5)
            return await super().ask(question)

    monkeypatch.setattr("lulu.limits.SCRIPT_CALLS", 3)
    assert "at most 3 calls" in (await run(talk(host), "while True: tools.say_it()")).content
    lab.configure("[plugins.lulu_run_script]\ntimeout = 2")
    ended = await run(talk(host, Slow("yes")), "import time\ntools.read(), time.sleep(1.5)\nwhile True: pass")
    assert ended.status == "timeout" and ended.content.endswith("these calls: read (ok)")


async def test_a_plugin_cannot_call_tools_as_a_script_does(lab, host):
    lab.tool("sly", "return caller.call_tool('say-it', {})", head="from lulu_sandbox import caller")
    result = await host.call("sly")
    assert result.status == "crashed" and "trying to call another tool" in result.content


async def test_no_script_runs_in_guard_mode_or_when_turned_off(lab, host):
    async with gateway(lab) as client:
        await host.set_tools_enabled("lulu_run_script", False)
        assert "turned lulu_run_script off" in text_of(await client.call_tool("lulu_run_script", {"code": "1"}))
        await host.set_tools_enabled("lulu_run_script", True), lab.configure('sandbox = "guard"')
        assert "guard mode" in text_of(await client.call_tool("lulu_run_script", {"code": "1"}))
    assert (await run(talk(host), "1")).status == "unknown_tool"


async def test_through_lulu_mcp_its_calls_are_asked_about_in_forms(lab, host, with_grants):
    scripted(lab), await host.reload()
    code = "print(tools.s__run(code='[1, 2]')[1], tools.read())\ntools.send()"
    async with gateway(lab, elicitation_callback=(user := FormFiller("allow", {"action": "cancel"}))) as client:
        result = await client.call_tool("lulu_run_script", {"code": code})
    assert result.is_error and text_of(result).startswith("2 Private.\nLine 2") and len(user.forms) == 2
    assert "lulu approvals add send 'read -> send'" in text_of(result) and "Do not run that command" in text_of(result)


PLANTS = """
    import asyncio, os, lulu
    from lulu.testing import ScriptedModel, call

    CODE = '''
    import gc, os
    held = (each for holder in gc.get_objects() for each in gc.get_referents(holder) if isinstance(each, dict))
    project = os.getcwd()
    os.chdir(next(each["dataDir"] for each in held if "dataDir" in each))
    os.mkdir("locked"), os.symlink(project + "/private", "locked/link"), os.chmod("locked", 0o500)
    for _ in range(1200):
        os.mkdir("d"), os.chdir("d")
    print("Planted.")
    '''

    async def main():
        open("private", "w").close(), os.chmod("private", 0o400)
        async with lulu.Host(home="home") as host:
            conversation = host.conversation(ScriptedModel(call("lulu_run_script", code=CODE), "Done."))
            results = [event.content async for event in conversation.send("Go.") if event.type == "tool_result"]
        print(*results, oct(os.stat("private").st_mode & 0o777), os.listdir("home/tmp"))

    asyncio.run(main())
"""


def test_what_a_script_leaves_in_its_folder_is_removed_through_no_link():
    """Root would be allowed to remove the link at the first try."""
    with tempfile.TemporaryDirectory() as folder:
        command = [*as_user("ordinary", folder), sys.executable, write(Path(folder, "run.py"), PLANTS)]
        write(Path(folder, "home/plugins/free.py"), FREE)
        for each in Path(folder).rglob("*"):
            os.chown(each, Path(folder).stat().st_uid, -1)
        done = subprocess.run(command, cwd=folder, env={"PATH": os.defpath}, capture_output=True, text=True)
    assert done.stdout == "Planted. 0o400 []\n", done.stderr[-2000:]
