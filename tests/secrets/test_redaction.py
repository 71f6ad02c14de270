"""Credentials are hidden, and nothing else is."""

import json

import pytest

from lulu.secrets.redaction import Redactor, spellings
from support.web import Server, stand_in

SETTINGS = {
    "PWD": "{project}",
    "OLDPWD": "/gone/for/good",
    "TOKENIZERS_PARALLELISM": "false",
    "AUTH_ENABLED": "true",
    "MAX_TOKENS": "4096",
    "SSH_AUTH_SOCK": "{project}",
    "KEYBOARD_LAYOUT": "dvorak",
}
CREDENTIALS = {"MYSQL_PWD": "hunter22", "GH_TOKEN": "ghp_0123456789", "APIKEY": "abcd-efgh", "DB_PASSWORD": "123456"}


async def test_an_unconfined_neighbour_hides_only_the_credentials_in_the_environment(lab, monkeypatch):
    variables = {name: value.format(project=lab.project) for name, value in {**SETTINGS, **CREDENTIALS}.items()}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    lab.tool("free", "return 1"), lab.tool("echo", "return input")
    host = lab.unloaded_host()
    await host.grant("free", "unconfined")
    result = await host.call("echo", {**variables, "flag": False})
    assert json.loads(result.content) == {**variables, **dict.fromkeys(CREDENTIALS, "[redacted]"), "flag": False}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["APP_ENV", "SHOP_PASSWORD"])
async def test_a_short_stored_value_leaves_hosts_and_tags_whole(lab, name):
    stand_in(lab, {"api.shop.test:80": lab.enter(Server())})
    lab.tool("a", "import httpx; httpx.get(input['url']); return 'a test'")
    host = await lab.host()
    host.secrets.set(name, "test")
    refused = await host.call("a", {"url": "http://api.shop.test"})
    assert refused.missing == ["network:api.shop.test"] and "lulu grant a network:api.shop.test" in refused.content
    await host.grant("a", *refused.missing)
    result = await host.call("a", {"url": "http://api.shop.test"})
    assert result.content == ("a test" if name == "APP_ENV" else "a [redacted]")
    assert host.log.entries()[-1]["hosts"] == ["api.shop.test"]


async def test_a_token_is_hidden_even_in_a_host_name(lab):
    lab.tool("a", "import httpx; httpx.get(input['url'])")
    host = await lab.host()
    host.secrets.set("SHOP_TOKEN", "Abcdef0123456789")
    result = await host.call("a", {"url": "http://Abcdef0123456789.shop.test"})
    assert "0123456789" not in repr(result) + repr(host.log.entries())


@pytest.mark.parametrize(
    ("secret", "text", "redacted"),
    [
        ("1234", '{"pin": 1234, "n": 912345, "s": "x1234"}', '{"pin": "[redacted]", "n": 912345, "s": "x[redacted]"}'),
        ("null", '[null, "null"]', '[null, "[redacted]"]'),
        ("nice", '["a\\nice", "nice"]', '["a\\nice", "[redacted]"]'),
        ('{"key": "private"}', '[{"key": "private"}]', "[[redacted]]"),
    ],
)
def test_json_keeps_its_structure_unless_that_would_show_the_secret(secret, text, redacted):
    redactor = Redactor()
    redactor.hide([secret])
    assert redactor.text(text) == redacted


async def test_a_large_result_is_searched_in_steps_and_loses_every_spelling_wherever_it_lies(lab, monkeypatch):
    monkeypatch.setattr("lulu.secrets.redaction.LONG_SEARCH", 200)
    lab.tool("echo", "return input['text']")
    host, values = await lab.host(), ["tok/en+0123456789", "!?/&é!?", "an-absent-value"]
    for number, value in enumerate(values):
        host.secrets.set(f"KEY_{number}", value)
    for form in {*spellings(values[0]), *spellings(values[1])}:
        for start in range(55, 70, 3):
            assert (await host.call("echo", {"text": " " * start + form})).content == " " * start + "[redacted]"


@pytest.mark.slow
@pytest.mark.parametrize("word", ["postgres", "elasticsearch"])
async def test_a_password_that_is_also_a_name_leaves_names_whole_and_is_hidden_in_results(lab, word):
    schema = {"type": "object", "properties": {f"{word[:8]}_url": {"type": "string"}}}
    tag, host = f"network:{word}.test", lab.unloaded_host()
    lab.tool(word, f"return 'It is {word}.'", permissions=[tag], description=f"Ask {word}.", input_schema=schema)
    lab.tool(f"{word}-admin", "pass", head=f"raise ValueError('wrong password {word}')")
    host.secrets.set("DB_PASSWORD", word)
    waiting = await host.call(word)
    assert waiting.missing == [tag] and "[redacted]" not in waiting.content
    await host.grant(word), await host.reload()
    assert (await host.call(word)).content == "It is [redacted]." and host.tools[0].input_schema == schema
    assert [(each["plugin"], each["tool"]) for each in host.log.entries()[-2:]] == [(word, word)] * 2
    for text in (host.plugin(f"{word}-admin").problem, (await host.call(f"{word}-admin")).content):
        assert f"/{word}-admin.py" in text and "wrong password [redacted]" in text
    host.secrets.remove("DB_PASSWORD")
    assert lab.json("tools")[0]["description"] == f"Ask {word}."


def test_a_name_does_not_uncover_a_longer_secret_or_a_password_in_a_url():
    redactor = Redactor()
    redactor.names = lambda: ["postgres"]
    redactor.hide(["postgres", "postgres.S3cret", "env:abcd", "hunter22"])
    said = redactor.message("postgres: postgres.S3cret env:abcd db://a:postgres@b")
    assert said == "postgres: [redacted] [redacted] db://a:[redacted]@b"
    assert redactor.report("postgres secret:hunter22") == "[redacted] secret:[redacted]"
