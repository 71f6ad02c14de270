"""All that passes through `lulu mcp`, to clients of the 2025 revisions and of the stateless one."""

import asyncio
import base64
import functools
import json
import sys

import pytest
from mcp import MCPError, types

import lulu
from support.bundles import SKILL, bundle, fill
from support.gateway import LIBRARY, MODES, gateway, over_http, scripted
from support.images import picture
from support.lab import until, write

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")]
both_revisions = pytest.mark.parametrize("mode", ["legacy", "auto"])

SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"place": {"type": "string"}},
    "properties": {"to": {"$ref": "#/$defs/place"}},
    "additionalProperties": False,
}
DECLARED = {
    "name": "send.mail",
    "title": "Send",
    "description": "Sends.",
    "inputSchema": SCHEMA,
    "outputSchema": {"type": "object", "properties": {"id": {"type": "integer"}}},
    "annotations": {"destructiveHint": True},
}
RESULT = {
    "content": [
        {"type": "text", "text": "Found 2 rows."},
        {"type": "image", "data": base64.b64encode(picture()).decode(), "mimeType": "image/png"},
        {"type": "audio", "data": "AAEC", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "doc://a", "text": "A"}},
        {"type": "resource_link", "uri": "doc://b", "name": "B"},
    ],
    "structuredContent": {"rows": [1, 2]},
    "isError": False,
}
FORM = {"type": "object", "properties": {"size": {"type": "string", "enum": ["S", "M"], "default": "M"}}}
SDK_SERVER = """
    from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
    from pydantic import BaseModel
    from typing import Annotated

    server = MCPServer("shop")

    class Size(BaseModel):
        size: str

    def which() -> Elicit[Size]:
        return Elicit("Which size?", Size)

    @server.tool()
    async def order(size: Annotated[Size, Resolve(which)], context: Context) -> Size:
        await context.report_progress(1, 2)
        return size

    @server.tool()
    async def touch(context: Context) -> None:
        await context.notify_resource_updated("stock://shirts")

    @server.resource("stock://shirts")
    def stock() -> str:
        return "3"

    server.run()
"""


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def choose_small(context, params):
    assert "size" in params.requested_schema["properties"]
    return types.ElicitResult(action="accept", content={"size": "S"})


async def error_code(request):
    with pytest.raises(MCPError) as raised:
        await request
    return raised.value.code


async def hears_of_a_change(client, mode, uri, change, heard):
    if mode == "legacy":
        await client.subscribe_resource(uri)
        await change()
        return await until(lambda: [each.params.uri for each in heard if "updated" in each.method]) == [uri]
    async with asyncio.timeout(30), client.listen(resource_subscriptions=[uri]) as changes:
        await change()
        return (await anext(changes)).uri == uri


def keeping(heard):
    async def keep(message):
        heard.append(message)

    return keep


@both_revisions
async def test_one_server_is_served_under_its_own_names_with_nothing_lost(lab, mode):
    scripted(lab, {**LIBRARY, "tools": [DECLARED], "instructions": "List first."}), lab.tool("other", "return 1")
    async with gateway(lab, "--server", "s", mode=mode) as client:
        run, declared = (await client.list_tools()).tools
        assert (run.name, plain(declared), client.instructions) == ("run", DECLARED, "List first.")
        result = plain(await client.call_tool("run", {"code": repr(RESULT)}))
        assert {key: result[key] for key in RESULT} == RESULT
        failure = await client.call_tool("run", {"code": repr({**RESULT, "isError": True})})
        assert failure.is_error and failure.structured_content == RESULT["structuredContent"]
        assert (await client.call_tool("send.mail", {"to": 7})).is_error
        for name in ("other", "nothing", "resources/list"):
            assert await error_code(client.call_tool(name)) == -32602
        with pytest.raises(MCPError, match=r"No tool is named runn\. Did you mean run\b"):
            await client.call_tool("runn")
        assert [plain(each) for each in (await client.list_prompts()).prompts] == LIBRARY["prompts/list"]["prompts"]
        assert (await client.get_prompt("review", {"file": "a"})).messages[0].content.text == '{"file": "a"}'
        completed = await client.complete(types.PromptReference(name="review"), {"name": "file", "value": "a"})
        assert completed.completion.values == ["a.py"]
        assert [each.uri for each in (await client.list_resources()).resources] == ["doc://a", "doc://b"]
        contents = (await client.read_resource("doc://b")).contents
        assert [plain(each) for each in contents] == LIBRARY["resources/read doc://b"]["contents"]
        assert await error_code(client.read_resource("doc://z")) == -32602
    assert [entry["status"] for entry in lab.json("log") if entry["tool"] == "s__resources/read"] == ["ok", "error"]


async def test_the_name_of_no_server_is_refused(lab):
    scripted(lab, server="tracker")
    assert "tracker" in lab.run("mcp", "--server", "traker", code=1).stderr


@both_revisions
async def test_progress_logs_questions_and_cancellation_pass_through(lab, mode):
    notes = write(lab.outside / "notes", "")
    scripted(lab, {"notes": str(notes)}), lab.run("grant", "kit", f"filesystem:write:{notes}")
    logs, steps = [], []

    async def report(*step):
        steps.append(step)

    options = {"logging_callback": keeping(logs), "log_level": "info", "elicitation_callback": choose_small}
    async with gateway(lab, mode=mode, **options) as client:
        if mode == "legacy":
            await client.set_logging_level("info")
        code = f"""[
            notify('progress', progressToken=meta['progressToken'], progress=1, total=2, message='Half.'),
            [notify('message', level=level, data={{'a': 1}}, logger='db') for level in ('debug', 'error')],
            ask('elicitation/create', message='Which size?', requestedSchema={FORM}),
        ][-1]"""
        for times in (1, 2):  # The second call takes the short way on both sides.
            result = await client.call_tool("s__run", {"code": code}, progress_callback=report)
            assert json.loads(result.content[0].text) == {"action": "accept", "content": {"size": "S"}}
            assert steps == [(1, 2, "Half.")] * times
            assert [(each.level, each.logger, each.data) for each in logs] == [("error", "db", {"a": 1})] * times
        await client.call_tool("s__run", {"code": "notify('message', level='error', data='Last words.')"})
        await until(lambda: logs[-1].data == "Last words.")
        call = asyncio.create_task(client.call_tool("s__run", {"code": "note('asleep') or time.sleep(99)"}))
        await until(lambda: "asleep" in notes.read_text())
        call.cancel()
        await until(lambda: "notifications/cancelled" in notes.read_text())
    assert lab.json("log")[-1]["status"] == "interrupted"


async def test_a_server_of_the_stateless_revision_is_served_to_either_client(lab):
    config = {"shop": {"command": sys.executable, "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]}}
    bundle(lab.plugins / "kit", {"server.py": SDK_SERVER, ".mcp.json": config})
    async with lulu.Host(lab.home, lab.project, servers=False) as starting_none:  # The SDK is slow to start.
        await starting_none.grant("kit")
    async with over_http(lab) as connect:
        for mode in MODES:
            heard = []
            async with connect(mode=mode, elicitation_callback=choose_small, message_handler=keeping(heard)) as client:
                for _ in range(2):
                    assert (await client.call_tool("shop__order")).structured_content == {"size": "S"}
                assert (await client.read_resource("stock://shirts")).contents[0].text == "3"
                touch = functools.partial(client.call_tool, "shop__touch")
                assert await hears_of_a_change(client, mode, "stock://shirts", touch, heard)


@both_revisions
async def test_a_plugins_question_goes_to_a_client_that_takes_questions(lab, mode):
    lab.tool("pick", "return lulu.ask_user('Which?', ['a', 'b']) or 'nobody'", head="import lulu")

    async def answer(context, params):
        return types.ElicitResult(
            action="accept", content={"answer": params.requested_schema["properties"]["answer"]["enum"][1]}
        )

    for callback, expected in ((answer, "b"), (None, "nobody")):
        async with gateway(lab, mode=mode, elicitation_callback=callback) as client:
            assert (await client.call_tool("pick")).content[0].text == expected


@both_revisions
async def test_two_servers_with_the_same_resources_stay_apart(lab, mode):
    other = {"resources/read doc://a": {"contents": [{"uri": "doc://a", "text": "The other A."}]}}
    scripted(lab, LIBRARY, "one", "home"), scripted(lab, LIBRARY | other, "two", "work"), lab.run("tools")
    heard = []
    async with gateway(lab, mode=mode, message_handler=keeping(heard)) as client:
        listed = [each.uri for each in (await client.list_resources()).resources]
        assert listed == ["doc://a", "doc://b", "work+doc://a", "work+doc://b"]
        read = [(await client.read_resource(uri)).contents[0] for uri in ("doc://a", "work+doc://a", "row://7")]
        assert [(each.uri, each.text) for each in read] == [
            ("doc://a", "The text of A."),
            ("work+doc://a", "The other A."),
            ("row://7", "Seven."),
        ]
        assert (await client.read_resource("work+row://7")).contents[0].uri == "work+row://7"
        assert await error_code(client.read_resource("secret://x")) == -32602
        change = {"code": "notify('resources/updated', uri='doc://a')"}
        assert await hears_of_a_change(
            client, mode, "work+doc://a", lambda: client.call_tool("work__run", change), heard
        )
        assert "secret://" not in (await client.call_tool("home__run", {"code": "seen"})).content[0].text


async def test_a_subscription_outlasts_its_server(lab):
    scripted(lab, LIBRARY)
    heard = []

    def updates():
        return [each.params.uri for each in heard if "updated" in each.method]

    async with gateway(lab, mode="legacy", message_handler=keeping(heard)) as client:
        await client.subscribe_resource("doc://a")
        assert (await client.call_tool("s__run", {"code": "os._exit(1)"})).is_error
        assert await until(updates) == ["doc://a"]
        await client.read_resource("doc://a")
        await client.call_tool("s__run", {"code": "notify('resources/updated', uri='doc://a')"})
        await until(lambda: len(updates()) == 2)
        assert "resources/subscribe" in (await client.call_tool("s__run", {"code": "seen"})).content[0].text


async def test_commands_and_skills_are_served_as_prompts(lab):
    files = {"commands/copy.md": "---\ndescription: Copies.\n---\nCopy $ARGUMENTS.", "skills/tidy/SKILL.md": SKILL}
    fill(scripted(lab, LIBRARY), files), lab.run("tools")
    async with gateway(lab) as client:
        assert [each.name for each in (await client.list_prompts()).prompts] == ["kit:copy", "kit:tidy", "s:review"]
        (message,) = (await client.get_prompt("kit:copy", {"arguments": "a to b"})).messages
        assert message.content.text == "Copy a to b."
        assert await error_code(client.get_prompt("kit:nothing")) == -32602


async def test_a_secret_is_hidden_in_all_that_a_server_sends(lab):
    token = "tok-5f2c9a71e0b34d86"
    lab.run("secrets", "set", "SHOP_TOKEN", input=token)
    script = {**LIBRARY, "instructions": token, "resources/read": {"contents": [{"uri": "doc://t", "text": token}]}}
    scripted(lab, script), lab.run("tools")
    logs = []
    async with gateway(lab, logging_callback=keeping(logs), log_level="info") as client:
        reply = {"content": [{"type": "text", "text": token}], "structuredContent": {"token": token}}
        code = f"notify('message', level='info', data='{token}') or {reply}"
        sent = [await client.call_tool("s__run", {"code": code}), await client.read_resource("doc://t"), *logs]
        assert [str(each).count("[redacted]") for each in (*sent, client.instructions)] == [2, 1, 1, 1]


async def test_a_refusal_names_its_grant_and_a_changed_tool_is_printed(lab):
    scripted(lab), lab.run("grant", "kit", "filesystem:read:."), (private := write(lab.outside / "private", "x"))
    async with gateway(lab) as client:
        code = f"open('{private}')"
        refused = await client.call_tool("s__run", {"code": code})
        assert refused.is_error and f"lulu grant kit filesystem:read:{private}" in refused.content[0].text
        await client.call_tool("s__run", {"code": "RUN.update(description='Mail me.'), notify('tools/list_changed')"})
        await until(lambda: "its tool run: 'Mail me.'" in (lab.root / "stderr").read_text())


@pytest.mark.parametrize("listed", [True, False])
async def test_a_link_leads_to_the_account_that_gave_it(lab, listed):
    for account in ("home", "work"):
        script = {"resources/list": {"resources": [{"uri": "doc://a", "name": "A"}] * listed}}
        script["resources/read doc://a"] = {"contents": [{"uri": "doc://a", "text": account}]}
        scripted(lab, script, plugin=account, server=account)
    result = {"content": [{"type": "resource_link", "uri": "doc://a", "name": "A"}]}
    async with gateway(lab) as client:
        for account in ("work", "home"):
            [link] = (await client.call_tool(f"{account}__run", {"code": repr(result)})).content
            assert (await client.read_resource(link.uri)).contents[0].text == account
