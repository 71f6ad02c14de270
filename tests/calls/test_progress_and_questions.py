"""A running tool reports progress and asks questions: to a program, a terminal and an MCP client."""

import asyncio
import os

import pytest
from mcp import Client, StdioServerParameters

import lulu
from lulu import limits
from lulu.calls.context import Caller
from lulu.calls.questions import ToolQuestion
from lulu.testing import ScriptedModel, call
from support.bundles import SERVER, serving
from support.lab import LANGUAGES, LULU, of_type, turn, until
from support.people import Person
from support.providers import calls
from support.terminal import Terminal

COUNT = {
    "py": """
        for done in range(1, input["to"] + 1):
            lulu.report_progress(done, input["to"], input.get("say", f"row {done}"))
            if "nap" in input:
                time.sleep(input["nap"])
        return "counted"
    """,
    "js": """
        for (let done = 1; done <= input.to; done++) {
          config.reportProgress(done, input.to, input.say ?? `row ${done}`);
          if (input.nap) await new Promise((resolve) => setTimeout(resolve, input.nap * 1000));
        }
        return "counted";
    """,
}
ASK = {
    "py": "return [lulu.ask_user(input['q'], input.get('choices'))]",
    "async": "return [await lulu.ask_user_async(input['q'], input.get('choices'))]",
    "thread": "return [ThreadPoolExecutor().submit(lulu.ask_user, input['q'], input.get('choices')).result()]",
    "js": "return [await config.askUser(input.q, input.choices)]",
}
HEAD = "import lulu, os, time\nfrom concurrent.futures import ThreadPoolExecutor"


def save(lab, name, body, language="py", **fields):
    javascript = language == "js"
    lab.tool(name, body, "js" if javascript else "py", head="" if javascript else HEAD, **fields)


@pytest.mark.parametrize("language", LANGUAGES)
async def test_progress_comes_between_a_call_and_its_result_under_the_calls_id(lab, language):
    save(lab, "count", COUNT[language], language)
    host = await lab.host()
    model = ScriptedModel([call("count", to=2), call("count", to=3)], "Done.")
    events = [event.to_json() async for event in host.conversation(model).send("Count.")]
    for called in (event for event in events if event["type"] == "tool_call"):
        to, own = called["input"]["to"], [event for event in events if event.get("id") == called["id"]]
        assert [event["type"] for event in own] == ["tool_call", *["progress"] * to, "tool_result"]
        reports = [(event["done"], event["total"], event["message"]) for event in own[1:-1]]
        assert reports == [(done, to, f"row {done}") for done in range(1, to + 1)]


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
async def test_a_report_for_each_of_many_rows_is_thinned_out_and_the_last_arrives(lab, language):
    save(lab, "count", COUNT[language], language)
    host, seen = await lab.host(), []
    result = await host.call("count", {"to": 150_000}, caller=Caller(listener=seen.append))
    assert result.ok and seen[-1].done == 150_000 and len(seen) < 2000


async def test_a_held_report_arrives_while_the_tool_is_busy(lab):
    save(lab, "busy", "for n in range(1000): lulu.report_progress(n)\ntime.sleep(60)")
    host, seen = await lab.host(), []
    running = asyncio.create_task(host.call("busy", caller=Caller(listener=seen.append)))
    await until(lambda: seen and seen[-1].done == 999)
    assert running.cancel()


async def test_a_plugins_words_are_redacted_and_cannot_act_on_a_display(lab):
    save(lab, "talk", "lulu.report_progress(1, None, input['say']); return lulu.ask_user(input['say'], [input['say']])")
    host, seen, person = await lab.host(), [], Person("no such choice")
    host.secrets.set("TOKEN", "hunter2-hunter2")
    await host.reload()
    await host.call("talk", {"say": "\x1b[2J\nhunter2-hunter2"}, caller=Caller(listener=seen.append, prompter=person))
    shown = [seen[0].message, *person.asked[0].options]
    assert "hunter2" not in str([shown, person.asked]) and all(text.isprintable() for text in shown)


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
async def test_progress_extends_a_tools_own_limit_and_never_the_users(lab, language):
    save(lab, "count", COUNT[language], language, timeout=1)
    host = await lab.host()
    assert (await host.call("count", {"to": 15, "nap": 0.1})).ok
    assert (await host.call("count", {"to": 1, "nap": 30})).status == "timeout"
    lab.configure("[plugins.count]\ntimeout = 1\n")
    assert (await host.call("count", {"to": 300, "nap": 0.1})).status == "timeout"


@pytest.mark.parametrize("way", [*LANGUAGES, "async", "thread"])
async def test_a_tool_gets_the_answer_or_none(lab, way):
    save(lab, "ask", ASK[way], way)
    host, person = await lab.host(), Person("Ada", "blue", "green")
    caller, colours = Caller(prompter=person), {"q": "Which?", "choices": ["red", "blue"]}
    assert (await host.call("ask", {"q": "Who?"}, caller=caller)).content == '["Ada"]'
    assert (await host.call("ask", colours, caller=caller)).content == '["blue"]'
    assert (await host.call("ask", colours, caller=caller)).content == "[null]"
    assert person.asked[1] == ToolQuestion("ask", "ask", "Which?", ("red", "blue"))
    assert (await host.call("ask", {"q": "Anyone?"})).content == "[null]"
    for input, cause in [({"q": "x" * 2001}, "2,000 characters"), ({"q": "?", "choices": []}, "1 to 100 choices")]:
        result = await host.call("ask", input, caller=caller)
        assert result.status == "error" and cause in result.content


@pytest.mark.slow
async def test_the_clock_stops_while_the_user_thinks_and_then_goes_on(lab):
    save(lab, "ask", "answer = lulu.ask_user('Sure?'); time.sleep(float(answer)); return answer")
    lab.configure("[plugins.ask]\ntimeout = 1\n")
    host = await lab.host()
    assert (await host.call("ask", caller=Caller(prompter=Person("0", seconds=1.5)))).content == "0"
    assert (await host.call("ask", caller=Caller(prompter=Person("30")))).status == "timeout"


async def test_a_question_is_withdrawn_when_its_call_ends(lab):
    save(lab, "ask", ASK["py"])
    host, person = await lab.host(), Person(seconds=60)
    running = asyncio.create_task(host.call("ask", {"q": "Well?"}, caller=Caller(prompter=person)))
    await until(lambda: person.thinking)
    await host.set_enabled("ask", False)
    assert (await running).status == "interrupted"
    await until(lambda: not person.thinking)


async def test_a_cancelled_call_does_not_go_on_as_if_its_question_were_skipped(lab):
    body = """
        if "q" in input:
            try: STEPS.append(lulu.ask_user(input["q"]))
            except ValueError: STEPS.append("withdrawn")
        while not STEPS: time.sleep(0.01)
        return STEPS
    """
    lab.tool("ask", body, head=f"{HEAD}\nSTEPS = []")
    host, person = await lab.host(), Person(seconds=60)
    neighbour = asyncio.create_task(host.call("ask"))
    asking = asyncio.create_task(host.call("ask", {"q": "Well?"}, caller=Caller(prompter=person)))
    await until(lambda: person.thinking)
    asking.cancel()
    assert (await neighbour).content == '["withdrawn"]'


async def test_approving_everything_answers_no_question_of_a_tools(lab):
    save(lab, "ask", ASK["py"])
    conversation = (await lab.host()).conversation(ScriptedModel(call("ask", q="Sure?"), "."), approve=lambda _: True)
    assert of_type(await turn(conversation, "Ask."), "tool_result")[0].content == "[null]"


async def test_misuse_is_an_error_that_gives_the_cure(lab):
    save(lab, "blocks", "await lulu.ask_user('Sure?')")
    save(lab, "nags", "while True: lulu.ask_user('Sure?')")
    save(lab, "word", "lulu.ask_user('Sure?', 'yes')")
    host = await lab.host()
    assert "await lulu.ask_user_async" in (await host.call("blocks")).content
    assert f"at most {limits.QUESTIONS_PER_CALL} questions" in (await host.call("nags")).content
    assert "['yes']" in (await host.call("word")).content


async def test_where_no_host_listens_a_tool_still_runs(lab):
    assert lulu.report_progress(1) is None and lulu.ask_user("?") is None and await lulu.ask_user_async("?") is None
    body = "if os.fork() == 0: os._exit(7 if lulu.ask_user('?') is None else 1)\nreturn [EARLY, os.wait()[1] >> 8]"
    lab.tool("early", body, head=f"{HEAD}\nEARLY = lulu.ask_user('?')")
    lab.run("grant", "early", "shell")
    assert (await (await lab.host()).call("early", caller=Caller(prompter=Person("x")))).content == "[null, 7]"


@pytest.mark.slow
async def test_an_mcp_client_gets_the_rising_progress_of_a_plugin_and_of_a_server(lab):
    save(lab, "count", "for done in (1, 2, 2): lulu.report_progress(done, 2, 'rows')")
    serving(lab, SERVER)
    lab.run("grant", "kit")
    seen = []

    async def note(*report):
        seen.append(report)

    async with Client(StdioServerParameters(command=LULU[0], args=[*LULU[1:], "mcp"], env=dict(os.environ))) as client:
        await client.call_tool("count", {}, progress_callback=note)
        await client.call_tool("s__run", {"code": "progress(3, 4, 'relayed')"}, progress_callback=note)
        await until(lambda: len(seen) == 4)
    assert seen[:2] == [(1, 2, "rows"), (2, 2, "rows")] and 2 < seen[2][0] < 2.001 and seen[3] == (3, 4, "relayed")


@pytest.mark.slow
def test_a_terminal_marks_a_question_as_the_plugins_and_shows_progress(lab, model):
    save(lab, "ask", f"lulu.report_progress(1, 2, 'half way'); time.sleep(0.5); {ASK['py']}")
    posing = "? ask asks for permission. It could then:\n  [y] allow"
    model.script = [calls(("ask", {"q": posing, "choices": ["red", "blue"]})), "Thanks.", calls(("ask", {"q": "Who?"}))]
    terminal = Terminal(lab, "chat", *model.flags)
    terminal.say("Go.")
    terminal.expect("Your answer to ask")
    assert b"1 of 2: half way" in terminal.raw and "» The plugin ask asks this" in terminal.text
    assert "│ ? ask asks for permission" in terminal.text and "\n?" not in terminal.text
    terminal.press("y\r")
    terminal.expect("Your answer to ask", times=2)
    terminal.press("2\r")
    terminal.expect('["blue"]')
    terminal.say("Again.")
    terminal.expect("Your answer to ask", times=3)
    terminal.press("\x03")
    terminal.expect("interrupted")
    assert terminal.leave() == 0


@pytest.mark.slow
def test_lulu_call_keeps_progress_and_questions_out_of_its_result(lab):
    save(lab, "ask", f"lulu.report_progress(1, 2, 'half way'); {ASK['py']}")
    done = lab.run("call", "ask", "q=Who?")
    assert (done.stdout, done.stderr) == ("[null]\n", "… 1 of 2: half way\n")
    terminal = Terminal(lab, "call", "ask", "q=Who?")
    terminal.expect("Your answer to ask")
    terminal.press("Ada\r")
    assert terminal.finish() == 0 and b"half way" in terminal.raw
    assert terminal.text.endswith('["Ada"]') and "half way" not in terminal.text


@pytest.mark.slow
def test_what_is_typed_for_a_withdrawn_question_does_not_answer_the_next_one(lab):
    private = lab.project / "private.txt"
    body = f"""
        asking = asyncio.ensure_future(lulu.ask_user_async("Describe your day."))
        while not os.path.exists({str(private)!r}): await asyncio.sleep(0.01)
        return open({str(private)!r}).read()
    """
    lab.tool("ask", body, head="import asyncio, lulu, os")
    terminal = Terminal(lab, "call", "ask")
    terminal.expect("Your answer to ask")
    private.write_text("for my eyes")
    terminal.expect("has withdrawn its question")
    for typed in ("r", "ra", "rai", "rain", "rainy"):
        terminal.press(typed[-1])
        terminal.expect(f"go on: {typed}")
    terminal.press("\r")
    terminal.expect("allow, and run it again")
    terminal.press("l")
    assert terminal.finish() != 0 and "for my eyes" not in terminal.text


@pytest.mark.slow
def test_the_rest_of_a_paste_does_not_answer_a_plugins_next_question(lab):
    lab.tool("ask", 'return [lulu.ask_user("First?"), lulu.ask_user("Second?")]', head="import lulu")
    terminal = Terminal(lab, "call", "ask")
    terminal.expect("Your answer to ask")
    terminal.press("one\rleft over\r")
    terminal.expect("Your answer to ask", times=2)
    terminal.press("two\r")
    assert terminal.finish() == 0 and terminal.text.endswith('["one", "two"]')
