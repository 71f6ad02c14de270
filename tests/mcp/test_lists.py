"""Servers' lists, as `lulu mcp` joins them: a flaw or a delay in one costs no other, and a URI finds its server."""

import asyncio

import pytest
from mcp import types

from support.gateway import LIBRARY, gateway, scripted
from support.lab import clean, until, write

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")]


def with_templates(lab, server, *templates, resources=()):
    """A server that answers every read and completion with its own name."""
    script = {
        "resources/list": {"resources": [{"uri": uri, "name": "r"} for uri in resources]},
        "resources/templates/list": {"resourceTemplates": [{"uriTemplate": each, "name": "t"} for each in templates]},
        "resources/read": {"contents": [{"uri": "any://", "text": server}]},
        "completion/complete": {"completion": {"values": [server]}},
    }
    scripted(lab, script, f"{server}-kit", server)


async def test_null_is_taken_for_an_empty_list(lab):
    scripted(lab, {"tools/list": {"tools": None}, "prompts/list": {"prompts": [{"name": "p"}]}}, "one", "a")
    scripted(lab, {"prompts/list": {"prompts": None}, "resources/list": {"resources": None}}, "two", "b")
    scripted(lab, {"tools/call": {"content": None}}, "three", "c")
    host = await lab.host()
    assert "a:p" in host.commands and host.plugin("two").notices == []
    clean(await host.call("c__run", {}))
    async with gateway(lab, "--server", "b") as client:
        assert (await client.list_resources()).resources == []


async def test_a_flawed_prompt_or_resource_costs_no_other(lab):
    resources = [{"uri": "a://1", "name": "One"}, {"name": "Lost"}, {"uri": "a://2"}, {"uri": "a://3", "size": "big"}]
    script = {
        "resources/list": {"resources": [*resources, None]},
        "resources/templates/list": {"resourceTemplates": [{"uriTemplate": "a://{n}"}, {}]},
        "prompts/list": {"prompts": [{"title": "Lost"}, {"name": "good"}, {"name": "odd", "icons": 7}]},
    }
    scripted(lab, script), lab.run("tools")
    async with gateway(lab) as client:
        listed = [(each.uri, each.name) for each in (await client.list_resources()).resources]
        assert listed == [("a://1", "One"), ("a://2", "a://2"), ("a://3", "a://3")]
        assert [each.name for each in (await client.list_resource_templates()).resource_templates] == ["a://{n}"]
        assert [each.name for each in (await client.list_prompts()).prompts if each.name[0] == "s"] == [
            "s:good",
            "s:odd",
        ]
        warnings = (lab.root / "stderr").read_text
        await until(lambda: "prompt of its server is left out" in warnings() and "uri: Field required" in warnings())


async def test_a_uri_goes_to_the_server_whose_template_fits_it_best(lab):
    with_templates(lab, "B", "b+row://{id}", resources=["b+row://2"])  # It tries to get what is meant for b.
    with_templates(lab, "a", "repo://{name}", "file://{name}.json", "tree://{name}", "row://{id}", "b{rest}")
    templates = "repo://{name}/issues{?state}", "file://{name}", "tree://{+path}", "row://{key}"
    with_templates(lab, "b", *templates, resources=["repo://all"])
    lab.run("tools")
    owners = {
        "repo://all": "b",
        "repo://x": "a",
        "repo://x/issues": "b",
        "repo://x/issues?state=a/b": "b",
        "file://x.json": "a",
        "file://x.jsonl": "b",
        "tree://x/y": "b",
        "row://1": "a",
        "b+row://1": "b",
        "b+row://2": "b",
        "b.2+b+row://2": "B",
    }
    async with gateway(lab) as client:
        listed = (await client.list_resource_templates()).resource_templates
        assert {uri: (await client.read_resource(uri)).contents[0].text for uri in owners} == owners
        assert [listed[0].uri_template, listed[-1].uri_template] == ["b.2+b+row://{id}", "b+row://{key}"]
        asked = types.ResourceTemplateReference(uri="tree://{+path}")
        assert (await client.complete(asked, {"name": "path", "value": ""})).completion.values == ["b"]


async def test_a_server_that_is_slow_to_list_holds_up_no_other_and_is_announced_later(lab):
    signal, heard = lab.outside / "go", []

    async def hear(message):
        heard.append(message)

    late = {
        "resources/list": {"resources": [{"uri": "late://1", "name": "Late"}]},
        "resources/read": {"contents": [{"uri": "late://1", "text": "At last."}]},
        "waits": {"resources/list": str(signal)},
    }
    scripted(lab, LIBRARY), scripted(lab, late, "slow", "late"), lab.run("tools")
    async with gateway(lab, mode="legacy", message_handler=hear) as client, asyncio.timeout(25):
        assert [each.uri for each in (await client.list_resources()).resources] == ["doc://a", "doc://b"]
        assert (await client.read_resource("row://7")).contents[0].text == "Seven."
        reading = asyncio.create_task(client.read_resource("late://1"))
        await client.list_tools()
        heard.clear(), write(signal, "")
        assert (await reading).contents[0].text == "At last."
        await until(lambda: any(isinstance(each, types.ResourceListChangedNotification) for each in heard))
        assert len((await client.list_resources()).resources) == 3
