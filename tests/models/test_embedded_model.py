"""The embedded model's plumbing, and llama.cpp's server as a peer that nobody here wrote. A tiny model serves."""

import os
import shutil
import struct
from pathlib import Path

import pytest

from lulu.common.progress import silent
from lulu.models.local import weights
from support.lab import of_type, turn, write

pytestmark = pytest.mark.slow

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
SMALL_CONTEXT = 1024  # Tokens. The server clears the memory for all of them as it starts.


@pytest.fixture(scope="module")
def tiny():
    target = CACHE / "lulu" / "SmolLM2-135M-Instruct-Q8_0.gguf"
    return weights.fetch(target, silent, "HuggingFaceTB/SmolLM2-135M-Instruct", "main")


@pytest.fixture(autouse=True)
def _short_answers(monkeypatch):
    """Left to chance, a tiny model now and then repeats itself until its context is full, which takes minutes."""
    import xllamacpp

    def bounded(defaults=xllamacpp.CommonParams):
        options = defaults()
        options.sampling.temp, options.n_predict = 0, 40
        options.warmup = options.fit_params = False  # These trial runs would double the time of each start.
        return options

    monkeypatch.setattr(xllamacpp, "CommonParams", bounded)
    monkeypatch.setattr("lulu.models.local.model.OUTPUT_TOKENS", 40)
    monkeypatch.setattr("os.cpu_count", lambda: 1)  # Its threads spin while they wait for one that has no core.


def with_template(model, template, folder):
    """A copy with another template. The gguf package takes seconds to make one, so the bytes are changed here."""
    template += "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
    with model.open("rb") as old, (folder / "own.gguf").open("wb") as new:
        head, key, rest = old.read(4 << 20).partition(b"tokenizer.chat_template")
        kind, length = struct.unpack_from("<IQ", rest)
        padding = " " * ((length - len(template) - 4) % 32)  # The tensors must stay aligned.
        text = f"{{#{padding}#}}{template}".encode()
        new.write(head + key + struct.pack("<IQ", kind, len(text)) + text + rest[12 + length :])
        shutil.copyfileobj(old, new, 1 << 20)
    return folder / "own.gguf"


def text_of(events):
    return "".join(event.text for event in of_type(events, "text"))


async def test_the_converted_model_talks_sense_and_the_grammar_makes_it_call_a_tool_well(lab, tiny, monkeypatch):
    monkeypatch.setattr("lulu.models.local.model.OWN_FILE_CONTEXT", SMALL_CONTEXT)
    host = await lab.host()
    first = host.conversation(f"local:{tiny}", system="Answer briefly.")
    assert "Paris" in text_of(await turn(first, "What is the capital of France?"))

    lab.save(
        "w.py", 'import lulu\n@lulu.tool\ndef get_weather(city: str):\n "Get the weather in a city."\n return "sunny"'
    )
    conversation = host.conversation(first.model, system="Be brief.")
    events = await turn(conversation, "Get the weather in Paris.")
    assert [(call.tool, call.input) for call in of_type(events, "tool_call")] == [("get_weather", {"city": "Paris"})]
    assert events[-1].status == "ok" and text_of(events)


async def test_each_adapter_talks_with_llama_cpps_own_server(lab, tiny, monkeypatch):
    import httpx

    from lulu.models.local.server import LlamaServer
    from lulu.models.protocol import Message, ToolCall

    server = LlamaServer(tiny, SMALL_CONTEXT)
    assert httpx.post(f"{server.url}/v1/chat/completions", json={}).status_code == 401
    for variable in ("LULU_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, server.key)
    lab.tool("a", "return 1")
    host = await lab.host()
    for provider, path in {"compatible": "/v1", "openai": "/v1", "anthropic": ""}.items():
        earlier = host.conversations.open()
        earlier.add(Message("user", "Hi"))
        earlier.add(Message("assistant", calls=(ToolCall("call_1", "a", "{}"),)))
        earlier.add(Message("tool", "1", call_id="call_1"))
        options = {"base_url": server.url + path, "id": earlier.id, "system": "Be brief.", "only": ["a"]}
        conversation = host.conversation(f"{provider}:tiny", **options)
        for _ in range(2):  # The second turn sends its first answer back in the server's own form.
            events = await turn(conversation, "Name the capital of France in one word.")
            assert (events[-1].error, bool(text_of(events))) == (None, True), provider
            assert events[-1].usage.output_tokens, provider


async def test_a_file_that_is_no_model_is_one_clear_line(lab):
    path = write(lab.outside / "x.gguf", "nonsense")
    assert "Is it a whole GGUF file?" in lab.run("ask", "hi", "--model", f"local:{path}", code=1).stderr


@pytest.mark.parametrize("abi", [99, 0])
async def test_the_demo_shows_what_really_happened(lab, model, monkeypatch, abi):
    from support.providers import calls

    monkeypatch.setenv("LULU_LANDLOCK_ABI", str(abi))
    price = calls(("get_price", {"item": "fig"}))
    model.script = [price, "Three.", price, "Seven.", calls(("read_diary", {})), "No."]
    shown = lab.run("demo", *model.flags).stdout
    assert shown.index("fig costs 3") < shown.index("fig costs 7") < shown.index("read_diary denied")
    assert ("guard mode" in shown) == (abi == 0) and not lab.home.exists()
    assert "did not" in lab.run("demo", *model.flags, code=1).stdout  # This model calls nothing.


async def test_a_file_whose_template_supports_tools_gets_the_whole_loop(lab, tiny, monkeypatch):
    from lulu.models.local import model

    # This is still more than the 8,192 tokens that the model was trained for, and far less memory to clear.
    monkeypatch.setattr(model, "OWN_FILE_CONTEXT", min(model.OWN_FILE_CONTEXT, 9000))
    host = await lab.host()
    # It does not list the tools, which a tiny model would only echo.
    template = """
        {%- for message in messages %}{{ '<|im_start|>' + message.role + '\n' + (message.content or '') }}
        {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' + call.function.arguments | tojson }}
        {{- '}\n</tool_call>' }}{% endfor %}{{ '<|im_end|>\n' }}{% endfor %}"""
    file = with_template(tiny, template, lab.outside)
    conversation = host.conversation(f"local:{file}", system="Be brief.")
    events = await turn(conversation, "Name the capital of France in one word.")
    assert (events[-1].error, conversation.model.max_tools, conversation.model.window) == (None, 128, 6144)


async def test_a_template_that_demands_alternating_roles_takes_a_conversation_with_a_stopped_turn(lab, tiny):
    import httpx

    from lulu.models.local.server import LlamaServer

    template = """{% for message in messages if message.role != 'system' %}
        {%- if (message.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('Roles must alternate.') }}
        {%- endif %}{{ '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}{% endfor %}"""
    server = LlamaServer(with_template(tiny, template, lab.outside), SMALL_CONTEXT)
    twice = {"messages": [{"role": "user", "content": "Hi"}] * 2}
    refusal = httpx.post(f"{server.url}/v1/chat/completions", json=twice, headers={"X-Api-Key": server.key})
    assert "Roles must alternate." in refusal.text
    (host := await lab.host()).secrets.set("LULU_API_KEY", server.key)
    conversation = host.conversation("compatible:tiny", base_url=f"{server.url}/v1", system="Be brief.")
    stopped = conversation.send("Tell a long story.")
    assert (await anext(stopped)).type == "text"
    await stopped.aclose()
    assert (await turn(conversation, "Name the capital of France in one word."))[-1].error is None
