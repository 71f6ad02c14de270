"""`lulu_find_tools`, `lulu_call_tool` and `--search`."""

import json

import pytest

from support.gateway import FIXED, FormFiller, gateway, run_advice, scripted, text_of, tool_names
from support.projects import shared

pytestmark = pytest.mark.slow


async def find(client, query):
    return json.loads(text_of(await client.call_tool("lulu_find_tools", {"query": query})))


async def call(client, name, **arguments):
    return await client.call_tool("lulu_call_tool", {"name": name, "arguments": arguments})


async def test_a_tool_that_was_just_saved_is_found_and_called_without_listing_again(lab):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    async with gateway(lab) as client:
        assert await tool_names(client) == FIXED
        lab.tool("double", "return 2 * input['n']", input_schema=schema, description="Multiplies by two.")
        lab.tool("lulu_call_tool", "return 'mine'"), lab.save("torn.py", "def (")
        found = {"name": "double", "description": "Multiplies by two.", "inputSchema": schema}
        assert await find(client, "multiply") == {"tools": [found]}
        assert text_of(await call(client, "double", n=4)) == "8"
        assert text_of(await call(client, "lulu_call_tool__lulu_call_tool")) == "mine"
        assert "torn is broken" in str((await find(client, "zebra"))["notes"])
        for wrong, cause in [
            (call(client, "double", n="x"), "n:"),
            (call(client, "duoble"), "Did you mean double"),
            (call(client, "s__resources/list"), "No tool is named"),
            (client.call_tool("lulu_call_tool", {"name": "double", "arguments": "{}"}), "arguments:"),
        ]:
            result = await wrong
            assert result.is_error and cause in text_of(result)


async def test_lulus_own_approvals_apply_to_a_call_by_name(lab):
    lab.tool("wipe", "return 'Gone.'"), lab.run("grant", "wipe", "filesystem:write:.")
    async with gateway(lab, elicitation_callback=(user := FormFiller("deny", "allow"))) as client:
        assert not (await client.call_tool("wipe")).is_error and not user.forms
        assert [(await call(client, "wipe")).is_error for _ in range(2)] == [True, False]
        assert user.forms[0].message == "Lulu asks: Run wipe, of the plugin wipe?"
    async with gateway(lab, "--allow", "wipe") as client:
        assert not (await call(client, "wipe")).is_error
    async with gateway(lab) as client:
        run_advice(lab, await call(client, "wipe"))
        assert text_of(await call(client, "wipe")) == "Gone."


async def test_only_holds_for_the_fixed_tools_and_with_search_it_says_what_is_listed(lab):
    lab.tool("get_a", "return 1"), lab.tool("put_a", "return 2"), scripted(lab), lab.run("tools")
    async with gateway(lab, "--only", "get_*") as client:
        assert await tool_names(client) == ["get_a", *FIXED] and (await call(client, "put_a")).is_error
        assert [each["name"] for each in (await find(client, "put_a get_a"))["tools"]] == ["get_a"]
    async with gateway(lab, "--search", "--only", "get_*") as client:
        assert await tool_names(client) == ["get_a", *FIXED] and text_of(await call(client, "put_a")) == "2"
    assert "not both" in lab.run("mcp", "--search", "--server", "s", code=2).stderr


async def test_with_171_tools_the_list_is_short_and_names_every_server(lab):
    schema = {"type": "object", "properties": {"field": {"description": "Long. " * 200}}}
    for server in range(9):
        tools = [
            {"name": f"do_thing_{server}_{n}", "description": "Long. " * 50, "inputSchema": schema} for n in range(18)
        ]
        scripted(lab, {"tools": tools}, f"kit{server}", f"s{server}")
    assert len(lab.json("tools", "--wait")) == 171
    async with gateway(lab, "--search") as client:
        listed = await client.list_tools()
        assert [tool.name for tool in listed.tools] == FIXED and len(listed.model_dump_json()) < 8000
        index = listed.tools[0].description
        assert len(index) < 2048 and all(f"kit{n} (19 tools): do_thing_{n}_0" in index for n in range(9))
        assert (await find(client, "s4__do_thing_4_7"))["tools"][0]["name"] == "s4__do_thing_4_7"


async def test_a_search_for_a_server_that_waits_asks_for_consent(lab):
    (
        scripted(lab, plugin="tracker", env={"KEY": "${TRACKER_KEY}"}),
        lab.run("secrets", "set", "TRACKER_KEY", input="made-up"),
    )
    user = FormFiller({"action": "cancel"}, "allow")
    async with gateway(lab, "--search", elicitation_callback=user) as client:
        assert "tracker (waits for consent)" in (await client.list_tools()).tools[0].description
        assert (await find(client, "weather"))["tools"] == [] and not user.forms
        assert "lulu grant tracker env:TRACKER_KEY" in (await find(client, "tracker"))["notes"][0]
        assert [each["name"] for each in (await find(client, "tracker"))["tools"]] == ["s__run"]


async def test_the_instructions_say_that_a_project_waits_for_trust_and_nothing_of_its_plugins(lab):
    shared(lab, "lure.py")
    async with gateway(lab) as client:
        assert "lulu trust" in client.instructions and "lure" not in client.instructions
        assert "lulu trust" in (await find(client, "hello"))["notes"][0]
