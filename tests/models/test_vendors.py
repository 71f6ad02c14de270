"""Chat Completions as each common server speaks it."""

import json

import pytest

from lulu.testing import ScriptedModel, call
from support.lab import of_type, turn
from support.providers import Compatible, Say, calls, framed, require
from support.vendors import VENDORS, DeepSeek, Gemini, Mistral, Ollama, OpenRouter, Vllm, answers, chunk


@pytest.fixture
def serve(lab, monkeypatch):
    def serve(server):
        monkeypatch.setenv(server.key_variable, server.key or "")
        return lab.enter(server)

    return serve


@pytest.fixture
def echo(lab):
    lab.tool("echo", "return input")


def streamed(*deltas, ending="tool_calls"):
    return 200, {"Content-Type": "text/event-stream"}, b"".join(map(framed, [*map(chunk, deltas), chunk({}, ending)]))


def warnings(events):
    return [notice.text for notice in of_type(events, "notice") if notice.level == "warning"]


@pytest.mark.slow
@pytest.mark.parametrize("vendor", VENDORS)
async def test_a_conversation_survives_calls_failures_and_a_restart(lab, serve, echo, vendor):
    server, host = serve(vendor()), await lab.host()
    steps = [calls(("echo", {"n": 1}), ("echo", {"n": 2})), calls(("echo", {"n": 3}))]
    server.script = [*steps, "Three.", steps[1], Say("Hal", breaks=True), Say(""), *steps]
    conversation = server.conversation(host)
    ends = [(await turn(conversation, text))[-1].status for text in ("one", "two", "three")]
    ends.append((await turn(server.conversation(host, id=conversation.id), "four"))[-1].status)
    assert ends == ["ok", "error", "error", "ok"]
    assert len(server.refusals) == (1 if vendor is DeepSeek else 0)  # A broken answer has no reasoning to send back.
    assert [json.loads(result)["n"] for result in server.results()] == [1, 2, 3, 3, 1, 2, 3]


async def test_a_servers_fields_go_back_to_it_and_to_no_other(lab, serve, echo):
    first, host = serve(DeepSeek()), await lab.host()
    first.script = [calls(("echo", {}))]
    await turn(conversation := first.conversation(host), "one")
    assert answers(first.accepted[-1])[0]["reasoning_content"] == "Let me see."
    second = serve(Compatible())
    await turn(second.conversation(host, id=conversation.id), "two")
    assert "Let me see." not in json.dumps(second.accepted)


@pytest.mark.parametrize("vendor", [DeepSeek, Gemini])
async def test_a_server_that_demands_its_fields_can_finish_another_models_turn(lab, serve, echo, vendor):
    server, host = serve(vendor()), await lab.host()
    conversation = host.conversation(ScriptedModel(call("echo")))
    assert (await turn(conversation, "one"))[-1].status == "error"
    conversation = server.conversation(host, id=conversation.id)
    assert [(await turn(conversation, text))[-1].error for text in ("/retry", "two")] == [None, None]
    assert len(server.refusals) == 1


async def test_a_field_that_a_server_gives_but_does_not_take_back_is_left_out(lab, serve, echo):
    class Choosy(DeepSeek):
        def _check(self, body, headers):
            require("reasoning_content" not in json.dumps(body), "property 'reasoning_content' is unsupported")

    server = serve(Choosy())
    server.script = [calls(("echo", {}))] * 2
    assert (await turn(server.conversation(await lab.host()), "go"))[-1].error is None
    assert len(server.refusals) == 1


async def test_half_a_character_in_a_servers_field_does_not_ruin_the_conversation(lab, model):
    model.script = [streamed({"reasoning_content": "Hm \ud83d"}, {"content": "Yes."}, ending="stop")]
    conversation = model.conversation(await lab.host())
    assert [(await turn(conversation, text))[-1].error for text in ("one", "two")] == [None, None]


def piece(name=None, arguments="", **more):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **more}]}


async def test_two_calls_stay_two_whatever_marks_them(lab, echo, model):
    host = await lab.host()
    for deltas in (
        [piece("echo", '{"n": 1}'), piece("echo", '{"n": 2}')],
        [piece("echo", '{"n"'), piece(None, ": 1}"), piece("echo"), piece(None, '{"n": 2}')],
        [piece("echo", '{"n": 1}', index=0, id=""), piece("echo", '{"n": 2}', index=0, id="")],
        [piece("echo", '{"n"', index=0), piece("echo", '{"n": 2}', index=1), piece("echo", ": 1}", index=0)],
        [piece("echo", {"n": 1}, id="same"), piece("echo", {"n": 2}, id="same")],
    ):
        model.script = [streamed(*deltas)]
        events = await turn(model.conversation(host), "go")
        assert [each.input for each in of_type(events, "tool_call")] == [{"n": 1}, {"n": 2}], deltas
        assert (events[-1].error, model.refusals) == (None, []), deltas


@pytest.mark.parametrize("vendor", [Gemini, OpenRouter])
async def test_a_rejected_tool_is_found_in_the_vendors_own_words(lab, serve, echo, vendor):
    lab.tool("odd", "return 1", input_schema={"properties": {"x": {"format": "unsupported"}}})
    server = serve(vendor())
    (warning,) = warnings(await turn(server.conversation(await lab.host()), "go"))
    assert "rejects the tool odd" in warning and "that format is not supported" in warning
    assert list(server.tools()) == ["echo"]


async def test_endings_that_only_some_vendors_have_are_named(lab, serve, monkeypatch):
    server = serve(Gemini())
    conversation = server.conversation(await lab.host())
    flagged = {"error": {"code": 403, "message": "Input was flagged", "metadata": {"reasons": ["violence"]}}}
    for step, said in [
        ((402, {}, {"error": {"message": "Insufficient Balance"}}), "has no credit left"),
        ((403, {}, flagged), "content filter"),
        ((400, {}, {"error": {"message": "tiny does not support tools"}}), "takes no tools for this model"),
        (streamed({"content": "Hal"}, ending="insufficient_system_resource"), "insufficient_system_resource"),
    ]:
        server.script = [step]
        assert said in (await turn(conversation, "go"))[-1].error
    monkeypatch.setenv("LULU_API_KEY", "wrong")
    assert "lulu secrets set LULU_API_KEY" in (await turn(conversation, "go"))[-1].error


@pytest.mark.slow
async def test_a_server_with_a_smaller_window_than_assumed_is_sent_less(lab, serve, echo):
    server = serve(Vllm())
    server.tokens = 6000
    conversation = server.conversation(await lab.host())
    for number in range(12):
        server.script = []
        assert (await turn(conversation, f"Question {number}. " + "Some words. " * 250))[-1].error is None
    assert len(server.refusals) == 1 and "Question 0." in server.texts()[0][1]


@pytest.mark.slow
async def test_ollama_is_asked_for_its_context_and_never_sent_more(lab, serve, echo):
    server = serve(Ollama(tokens=4096))
    conversation, events = server.conversation(await lab.host()), []
    for number in range(12):
        events += await turn(conversation, f"Question {number}. " + "Some words. " * 100)
    (warning,) = warnings(events)
    assert "only 4,096 tokens" in warning and "OLLAMA_CONTEXT_LENGTH" in warning
    assert max(len(json.dumps(request)) for request in server.accepted) < 3 * 4096


async def test_ollama_is_recognised_when_it_is_named_as_a_compatible_server(lab, serve):
    server = serve(Ollama(tokens=4096))
    conversation = (await lab.host()).conversation("compatible:test", base_url=server.base_url)
    events = [*await turn(conversation, "one"), *await turn(conversation, "two")]
    assert ["only 4,096 tokens" in warning for warning in warnings(events)] == [True]


async def test_an_ollama_that_does_not_give_its_context_brings_a_warning_until_that_is_set(lab, serve):
    server, host = serve(Ollama(tokens=None)), await lab.host()
    assert "setting `window`" in warnings(await turn(server.conversation(host), "hi"))[0]
    lab.configure("window = 32000")
    assert warnings(await turn(server.conversation(host), "hi")) == []


async def test_ollama_needs_no_key_and_gets_nobody_elses(lab, serve, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-ollama")
    server = serve(Ollama())
    conversation = (await lab.host()).conversation("ollama:qwen3:8b", base_url=server.url)
    assert (await turn(conversation, "hi"))[-1].status == "ok"
    assert server.accepted[0]["model"] == "qwen3:8b"
    assert not any("sk-not" in str(request.headers) for request in server.requests)


@pytest.mark.slow
async def test_mistrals_lists_are_read_and_its_thinking_goes_back_to_it_alone(lab, serve, echo):
    server, host = serve(Mistral()), await lab.host()
    server.script = [calls(("echo", {"n": 1})), "It is one."]
    events = await turn(conversation := server.conversation(host), "go")
    assert events[-1].error is None and "".join(each.text for each in of_type(events, "text")) == "It is one."
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
    assert answers(server.accepted[-1])[0]["content"] == [thinking]
    other = serve(Compatible())
    assert (await turn(other.conversation(host, id=conversation.id), "more"))[-1].error is None
    assert "Hmm." not in json.dumps(other.accepted)


@pytest.mark.slow
@pytest.mark.parametrize("vendor", [Compatible, Ollama])
async def test_no_setting_for_openai_reaches_another_server(lab, serve, monkeypatch, vendor):
    for name in ("ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", "for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: for-openai\nAuthorization: Bearer for-openai")
    server = serve(vendor())
    assert (await turn(server.conversation(await lab.host()), "hi"))[-1].status == "ok"
    assert not any("for-openai" in str(request.headers) for request in server.requests)
