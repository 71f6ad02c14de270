"""Takes a server's lists past the SDK's validation, which would refuse a whole page for one faulty item."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import types
from pydantic import BaseModel, ValidationError

from lulu.plugins.tools import server_methods as methods

UNCHECKED = "lulu/items"  # The `_meta` key that carries a page's items.
PAGES = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    methods.LIST_RESOURCES: "resources",
    methods.LIST_TEMPLATES: "resourceTemplates",
}
LISTS = {**PAGES, "tools/call": "content", methods.READ_RESOURCE: "contents", methods.GET_PROMPT: "messages"}
ADDRESSES: dict[type[BaseModel], str] = {types.Resource: "uri", types.ResourceTemplate: "uriTemplate"}


async def bypass_validation(message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> Any:
    """A middleware that moves a page's items into `_meta`.

    Tools with `x-mcp-header` also stay in the list, because the SDK has to send their headers.
    """
    result, key = await call_next(message), LISTS.get(message.method)
    if key is None or key not in result:
        return result
    if result[key] is None:  # Go writes an empty list so.
        result = {**result, key: []}
    if message.method not in PAGES or not isinstance(result[key], list):
        return result
    items, kept = [item for item in result[key] if isinstance(item, dict)], []
    if key == "tools":
        items = [*map(_with_object_schema, items)]
        with_headers = (tool for tool in items if "x-mcp-header" in json.dumps(tool["inputSchema"]))
        kept = [{"name": str(tool.get("name")), "inputSchema": tool["inputSchema"]} for tool in with_headers]
    return {**result, key: kept, "_meta": {UNCHECKED: items}}


def unchecked(page: Any) -> list[dict[str, Any]]:
    return list(page.meta[UNCHECKED])


def checked(model: type[BaseModel], item: dict[str, Any]) -> BaseModel:
    """The item without its faulty fields. Raises ValidationError if it cannot do without one of them."""
    if model in ADDRESSES and item.get("name") is None:
        item = {**item, "name": item.get(ADDRESSES[model], "")}
    try:
        return model.model_validate(item)
    except ValidationError as error:
        faulty = {each["loc"][0] for each in error.errors()}
    return model.model_validate({key: value for key, value in item.items() if key not in faulty})


def _with_object_schema(tool: dict[str, Any]) -> dict[str, Any]:
    schema = tool.get("inputSchema") or {}
    return {**tool, "inputSchema": {"type": "object", **schema} if isinstance(schema, dict) else schema}
