"""The conversation, through each provider's real SDK, against a server as strict as the provider."""

import json
import signal
import socket
import subprocess

import pytest

from support.lab import of_type, turn, until
from support.providers import PROVIDERS, Say, calls

COUNTER = {"body": "runs.append(input); return len(runs)", "head": "runs = []"}
HANG = "import time; open(config['dataDir'] + '/runs', 'a').write('x'); time.sleep(300)"


def statuses(events):
    return [result.status for result in of_type(events, "tool_result")]


async def test_a_turn_streams_calls_and_answers(lab, provider):
    lab.tool("who", "return [config['provider'], config['model'], input]")
    provider.script = [Say("Looking.", [("who", {"a": "é"})]), "It is done."]
    events = await turn(provider.conversation(await lab.host()), "go")
    assert [event.type for event in events] == ["text", "text", "tool_call", "tool_result", "text", "text", "turn_end"]
    assert json.loads(provider.results()[0]) == [provider.name, "test", {"a": "é"}]
    assert (events[-1].status, events[-1].usage.input_tokens, events[-1].usage.output_tokens) == ("ok", 200, 20)
    assert provider.refusals == []


async def test_the_calls_of_one_step_run_side_by_side(lab, provider):
    lab.tool("meet", "return barrier.wait(20)", head="import threading; barrier = threading.Barrier(3)")
    provider.script = [calls(*[("meet", {})] * 3)]
    assert statuses(await turn(provider.conversation(await lab.host()), "go")) == ["ok"] * 3
    assert sorted(provider.results()) == ["0", "1", "2"]


async def test_the_steps_of_a_turn_are_limited(lab, model):
    lab.configure("max_steps = 2")
    lab.tool("a", "return 1")
    model.script = [calls(("a", {}))] * 2
    conversation = model.conversation(await lab.host())
    assert (await turn(conversation, "go"))[-1].status == "step_limit"
    assert (await turn(conversation, "go on"))[-1].status == "ok"


async def test_a_request_only_grows_until_the_tools_change_and_reasoning_survives_that(lab, provider):
    lab.tool("b", "return 1")
    conversation = provider.conversation(await lab.host())
    provider.script = [calls(("b", {}))]
    await turn(conversation, "one")
    lab.tool("b", "return 2")  # An edit that leaves the tool's declaration as it was.
    await turn(conversation, "two")
    earlier, later = (
        json.loads(json.dumps(r).replace(', "cache_control": {"type": "ephemeral"}', "")) for r in provider.accepted[1:]
    )
    key = "input" if provider.name == "openai" else "messages"
    assert json.dumps({**later, key: later[key][: len(earlier[key])]}) == json.dumps(earlier)
    lab.tool("a", "return 3")
    assert (await turn(conversation, "three"))[-1].status == "ok" and provider.refusals == []
    reasoning = {"anthropic": "Let me see.", "openai": "sealed"}.get(provider.name)
    assert not reasoning or json.dumps(provider.accepted[-1]).count(reasoning) == 3


async def test_an_endpoint_without_adaptive_thinking_still_works(lab, monkeypatch):
    server = lab.enter(PROVIDERS["anthropic"]())
    server.thinks = False
    monkeypatch.setenv(server.key_variable, server.key)
    conversation = server.conversation(await lab.host())
    assert [(await turn(conversation, text))[-1].status for text in ("one", "two")] == ["ok", "ok"]
    assert len(server.refusals) == 1


async def test_a_conversation_can_change_models_midway(lab, monkeypatch):
    lab.tool("a", **COUNTER)
    host, id = await lab.host(), None
    for name in [*PROVIDERS, *PROVIDERS]:
        server = lab.enter(PROVIDERS[name]())
        monkeypatch.setenv(server.key_variable, server.key)
        server.script = [calls(("a", {}))]
        id = (await turn(server.conversation(host, id=id), "again"))[-1].conversation
        assert server.refusals == []
    assert server.results() == list("123456")


async def test_an_adapted_schema_is_sent_and_the_original_is_enforced(lab, provider):
    options = [{"properties": {key: {"$ref": "#/$defs/list"}}, "required": [key]} for key in "xy"]
    lab.tool("a", "return 1", input_schema={"oneOf": options, "$defs": {"list": {"type": "array"}}})
    provider.script = [calls(("a", {"x": []})), calls(("a", {"x": [], "y": []}))]
    assert statuses(await turn(provider.conversation(await lab.host()), "go")) == ["ok", "invalid_input"]
    array = {"type": "array", "items": {}}
    assert provider.tools()["a"] == {"type": "object", "properties": {"x": array, "y": array}}


async def test_a_tool_that_the_provider_rejects_is_set_aside_by_name(lab, provider):
    lab.tool("fine", "return 1")
    lab.tool("odd", "return 1", input_schema={"properties": {"x": {"format": "unsupported"}}})
    conversation = provider.conversation(await lab.host())
    events = [*await turn(conversation, "one"), *await turn(conversation, "two")]
    assert [end.status for end in of_type(events, "turn_end")] == ["ok", "ok"]
    assert ["rejects the tool odd" in notice.text for notice in of_type(events, "notice")] == [True]
    assert "fine" in provider.tools() and "odd" not in provider.tools()


async def test_awkward_names_are_sent_legal_distinct_and_stable_and_mapped_back(lab, provider):
    names = ["x" * 70 + "a", "x" * 70 + "b", "a.b", "a_b", "café"]
    made = f"[lulu.Tool(n, 'Awkward.', {{}}, lambda i, c, n=n: n) for n in {names!r}]"
    lab.save("odd.py", f"import lulu\n@lulu.hookimpl\ndef lulu_tools(): return {made}")
    conversation = provider.conversation(await lab.host())

    def call_all():
        return calls(*((name, {}) for name in provider.tools() if name.startswith(("x", "a", "caf"))))

    provider.script = [call_all]
    results = of_type(await turn(conversation, "go"), "tool_result")
    assert sorted((result.tool, result.content) for result in results) == sorted(zip(names, names, strict=True))
    assert provider.tools(0) == provider.tools(1) and provider.refusals == []


async def test_broken_arguments_are_never_guessed_at(lab, provider):
    lab.tool("a", **COUNTER)
    conversation = provider.conversation(host := await lab.host())
    for arguments, cut_off, status in [
        ('{"text": "hal', True, "invalid_input"),
        ("", True, "invalid_input"),
        ('{"a":1}{"a":1}', False, "invalid_input"),
        ("[]", False, "invalid_input"),
        ("", False, "ok"),
    ]:
        provider.script = [calls(("a", arguments), cut_off=cut_off)]
        events = await turn(conversation, "go")
        assert (statuses(events), events[-1].status, provider.refusals) == ([status], "ok", []), arguments
    assert (await host.call("a")).content == "2"  # Only the last of them has run.


@pytest.mark.parametrize(
    ("provider", "how"),
    [("compatible", signal.SIGINT), *((name, signal.SIGKILL) for name in PROVIDERS)],
    indirect=["provider"],
)
@pytest.mark.slow
async def test_an_interrupted_call_gets_one_result_and_is_not_run_again(lab, provider, how):
    lab.tool("hang", HANG)
    lab.tool("quick", "return 'done'")
    provider.script = [calls(("quick", {}), ("hang", {}))]
    host = await lab.host()
    asking = lab.start("ask", "go", *provider.flags, stdout=subprocess.PIPE)
    (runs,) = await until(lambda: list(lab.home.glob("data/hang*/runs")))
    await until(lambda: len(host.conversations.open(host.conversations.latest()).messages) == 3)
    asking.send_signal(how)
    asking.stdout.read()  # Its output ends only once the command itself has.
    assert asking.wait() == (130 if how == signal.SIGINT else -9)
    conversation = provider.conversation(host, id=host.conversations.latest())
    assert (await turn(conversation, "and?"))[-1].status == "ok"
    done, unfinished = provider.results()
    assert done == "done" and "unknown" in unfinished and runs.read_text() == "x"
    assert len([message for message in conversation.messages if message.role == "tool"]) == 2


NO_RETRY = {"x-should-retry": "false"}
FAILURES = {
    "refused the request: no such parameter": (400, {}, {"error": {"message": "no such\nparameter"}}),
    "refused the key": (401, {}, {"error": {"message": "bad key"}}),
    "limiting the rate": (429, NO_RETRY, {"error": {"message": "slow down"}}),
    "failed with status 503": (503, NO_RETRY, "<html>\ndown</html>"),
    "broke off": Say("Half an ans", breaks=True),
    "broke off (the connection closed)": (200, {"Content-Type": "text/event-stream"}, ""),
}


async def test_each_failure_is_one_clear_line_and_loses_nothing_typed(lab, provider):
    conversation = provider.conversation(await lab.host())
    for number, (said, failure) in enumerate(FAILURES.items()):
        provider.script = [failure]
        end = (await turn(conversation, f"typed {number}"))[-1]
        assert end.status == "error" and said in end.error and "\n" not in end.error
    assert (await turn(conversation, "again"))[-1].status == "ok"
    assert all(f"typed {number}" in str(provider.accepted[-1]) for number in range(len(FAILURES)))


@pytest.mark.slow
async def test_a_dead_server_is_one_clear_line(lab, provider, monkeypatch):
    monkeypatch.setattr("lulu.agent.retrying.PAUSES", (0, 0))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        [end] = await turn((await lab.host()).conversation(provider.model, base_url=url), "hi")
        assert end.error.startswith(f"Cannot reach {url}") and "\n" not in end.error
        if provider.name == "compatible":  # The command prints any provider's error alike.
            done = lab.run("ask", "hi", "--model", provider.model, "--base-url", url, code=1)
            assert done.stderr == f"error: {end.error}\n"


@pytest.mark.slow
async def test_the_provider_whose_key_is_set_is_chosen_and_a_missing_key_is_named(lab):
    server = lab.enter(PROVIDERS["openai"]())
    assert f"lulu secrets set {server.key_variable}" in lab.run("ask", "hi", *server.flags, code=1).stderr
    lab.run("secrets", "set", server.key_variable, input=server.key)
    done = lab.run("ask", "hi", "--base-url", server.base_url)
    assert done.stdout == "Done.\n" and "Using openai:" in done.stderr


async def test_anthropic_is_chosen_by_its_key_too(lab):
    """The turn is taken in this process, since a command would spend a second on importing the SDK."""
    server, host = lab.enter(PROVIDERS["anthropic"]()), await lab.host()
    assert f"lulu secrets set {server.key_variable}" in lab.run("ask", "hi", *server.flags, code=1).stderr
    host.secrets.set(server.key_variable, server.key)
    conversation = host.conversation(base_url=server.base_url)
    assert (await turn(conversation, "hi"))[-1].status == "ok" and conversation.model.provider == "anthropic"
