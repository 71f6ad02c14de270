"""Choosing tools: `lulu tools disable`, `--only`, and `ask --strict`."""

import pytest
from mcp import MCPError

from lulu import LuluError
from lulu.schemas.adaptation import wire_name
from lulu.testing import ScriptedModel, call
from support.bundles import SKILL, bundle, serving
from support.gateway import FIXED, gateway
from support.lab import of_type, turn

PAIR = """
    import lulu
    @lulu.tool
    def read(): return "read"
    @lulu.tool
    def drop(): raise lulu.ToolError("It failed.")
"""


@pytest.fixture(autouse=True)
def _plugins(lab):
    lab.save("pair.py", PAIR)
    lab.tool("other", "return 1")
    bundle(lab.plugins / "notes", {"skills/one/SKILL.md": SKILL})


async def offered_and_statuses(host, *calls, **options):
    model = ScriptedModel(*calls, "Done.")
    events = await turn(host.conversation(model, **options), "Go.")
    return {tool.name for tool in model.requests[0].tools}, [each.status for each in of_type(events, "tool_result")]


@pytest.mark.parametrize(
    ("only", "offered"),
    [
        (["pair"], {"read", "drop"}),
        (["pair__read", "other"], {"read", "other"}),
        (["read", "notes"], {"read", "load_skill", "run_skill_command"}),
        (["read", "propose_plugin"], {"read", "propose_plugin"}),
    ],
)
async def test_only_limits_what_the_model_sees_and_what_it_can_call(lab, only, offered):
    calls = [call("read"), call("other"), call("load_skill", name="one")]
    seen, statuses = await offered_and_statuses(await lab.host(), *calls, only=only)
    assert seen == offered
    assert statuses == ["ok" if name in offered else "unknown_tool" for name in ("read", "other", "load_skill")]


async def test_a_mistyped_name_is_an_error(lab):
    host = await lab.host()
    with pytest.raises(LuluError, match="Did you mean pair"):
        host.conversation(ScriptedModel(), only=["pairs"])
    for name, said in {"dorp": "Did you mean drop", "pair": "lulu plugins disable pair"}.items():
        with pytest.raises(LuluError, match=said):
            await host.set_tools_enabled(["read", name], False)
    assert host.plugin("pair").disabled_tools == []


async def test_a_tool_that_is_off_stays_off_through_an_edit_and_in_a_running_host(lab):
    host = await lab.host()
    assert (await host.call("read")).ok
    lab.run("tools", "disable", "read", "propose_plugin")
    assert "lulu tools enable read" in (await host.call("read")).content
    lab.save("pair.py", PAIR + "    # Edited.")
    seen, statuses = await offered_and_statuses(host, call("pair__read"))
    assert "drop" in seen and not {"read", "propose_plugin"} & seen and statuses == ["unknown_tool"]
    assert [tool["name"] for tool in lab.json("tools", "--only", "pair")] == ["drop"]
    lab.run("tools", "enable", "read")
    assert (await host.call("read")).ok


@pytest.mark.slow
async def test_an_mcp_client_gets_only_what_is_selected_and_on(lab):
    serving(lab)
    lab.run("tools", "disable", "drop")
    async with gateway(lab, "--only", "pair", "--only", "s__run") as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["read", "s__run", *FIXED]
        assert (await client.list_prompts()).prompts == []
        for name in ("other", "drop"):
            with pytest.raises(MCPError, match=name):
                await client.call_tool(name, {})
    assert "No plugin or tool is named raed" in lab.run("mcp", "--only", "raed", code=1).stderr


async def test_no_tool_takes_the_name_under_which_providers_see_another(lab):
    tool = "import lulu\n@lulu.tool(name={!r})\ndef tool():\n    return {!r}\n"
    lab.save("mine.py", tool.format("notes.add", "mine"))
    lab.save("a.py", tool.format(seen := wire_name("notes.add"), "theirs"))
    host = await lab.host()
    await host.reload()
    assert [wire_name(each.name) for each in host.tools if "add" in each.name] == [f"a__{seen}", seen]
    assert (await host.call(seen)).content == "mine"
