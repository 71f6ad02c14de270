"""The tools, as `tools/list` gives them."""

from typing import Any

from lulu.calls.tool import HostTool
from lulu.schemas.adaptation import NOT_AT_ROOT, adapt_schema, wire_name
from lulu.serve import fixed_tools
from lulu.serve.clients import Abilities
from lulu.serve.scope import ServedScope

AS_OBJECT: dict[bool, dict[str, Any]] = {True: {}, False: {"not": {}}}


def listed(scope: ServedScope, abilities: Abilities) -> list[dict[str, Any]]:
    if scope.sole_server is not None:
        named = (pair for server in scope.servers for pair in server.tools.items())
        return [_tool(name, tool, tool.input_schema, abilities) for name, tool in named if scope.selection.has(tool)]
    tools = filter(scope.listed.has, scope.host.tools) if scope.listed else ()
    own = [_tool(wire_name(tool.name), tool, _for_a_provider(tool.input_schema), abilities) for tool in tools]
    return [*own, *_fixed(scope, abilities)]


def _fixed(scope: ServedScope, abilities: Abilities) -> list[dict[str, Any]]:
    tools = fixed_tools.ToolSearch(scope).tool, fixed_tools.CALL_TOOL, scope.host.script_tool
    find, *others = (_tool(tool.name, tool, tool.input_schema, abilities) for tool in tools)
    if scope.search:
        find["description"] += f" {fixed_tools.index(scope)}"
    return [{**find, "annotations": {"readOnlyHint": True}}, *others]


def _tool(name: str, tool: HostTool, schema: dict[str, Any], abilities: Abilities) -> dict[str, Any]:
    details = tool.spec.details or {"annotations": {"readOnlyHint": tool.read_only}}
    if not _can_be_sent(details.get("outputSchema", {}), abilities):
        details = {key: value for key, value in details.items() if key != "outputSchema"}
    if "outputSchema" in details:
        details = {**details, "outputSchema": _with_plain_fields(details["outputSchema"])}
    schema = _with_plain_fields({"type": "object", **schema})
    return {**details, "name": name, "description": tool.description, "inputSchema": schema}


def _can_be_sent(output: dict[str, Any], abilities: Abilities) -> bool:
    """The whole list would be refused for one output schema that does not fit the client's revision."""
    if not isinstance(output.get("$schema", ""), str):
        return False
    if abilities.is_stateless:
        return True
    required, fields = output.get("required", []), output.get("properties")
    has_names = isinstance(required, list) and all(isinstance(each, str) for each in required)
    has_schemas = not isinstance(fields, dict) or all(isinstance(each, dict | bool) for each in fields.values())
    return output.get("type") == "object" and has_names and has_schemas


def _with_plain_fields(schema: dict[str, Any]) -> dict[str, Any]:
    """Older clients refuse a field whose schema is a bare true or false, and such a `required`, which draft 3 has."""
    schema = {key: value for key, value in schema.items() if not (key == "required" and isinstance(value, bool))}
    if not isinstance(fields := schema.get("properties"), dict):
        return {key: value for key, value in schema.items() if key != "properties"}
    return {
        **schema,
        "properties": {key: AS_OBJECT[each] if isinstance(each, bool) else each for key, each in fields.items()},
    }


def _for_a_provider(schema: dict[str, Any]) -> dict[str, Any]:
    """A client sends schemas on to a provider, which refuses a request if one has alternatives at its root."""
    return adapt_schema(schema) if schema.keys() & {*NOT_AT_ROOT, "$ref"} else {"properties": {}, **schema}
