"""Checks what a worker says that its plugin declares. An error shows the right form."""

import asyncio
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lulu import limits
from lulu.calls.tool import StoredSpec, ToolSpec
from lulu.common.display import encodable, one_line
from lulu.errors import LuluError
from lulu.permissions import tags
from lulu.permissions.tags import Tag
from lulu.schemas.budget import find_faults
from lulu.secrets.redaction import Redactor
from lulu.storage.documents import check_nesting

SEPARATOR = "__"  # PLUGIN__TOOL always names a tool, so no declared name may hold it.
NAME = re.compile(r"[^\W_][\w.-]{0,127}")
SERVER_TOOL_NAME = re.compile(r"[\w.-]{1,128}")  # Looser, since the server's name is always put in front.

INLINE_CHARS = 64 * limits.KIB  # A longer declaration is read in a thread.
NOTICES = 20
SHOWN_FIELDS = ("description", "details")

# What other tool formats call a field.
MISTAKES = {
    "input_schema": ("inputSchema", "parameters", "schema", "input", "INPUT_SCHEMA"),
    "execute": ("run", "handler", "call", "main", "exec"),
    "read_only": ("readOnly", "readonly"),
    "permissions": ("permission", "PERMISSIONS"),
}


@dataclass(frozen=True)
class ServerFacts:
    """What an MCP server declares beside its tools."""

    instructions: str = ""
    prompts: list[dict[str, Any]] = field(default_factory=list)  # In MCP's own form.
    methods: list[str] = field(default_factory=list)  # The methods of `server_methods` that it supports.
    resource_changes: int = 0  # How often it has said that its list of resources has changed.
    # When a remote server's lists go stale, in seconds since the epoch. A later time alone is no change to them.
    fresh_until: float | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Declared:
    """What one part of a plugin declared as it loaded. The field names are stored in the cache of tools."""

    tools: Sequence[ToolSpec] = ()
    permissions: tuple[Tag, ...] = ()
    lacked: tuple[Tag, ...] = ()  # What it tried and was refused while loading.
    notices: tuple[str, ...] = ()
    server: ServerFacts = field(default_factory=ServerFacts)


class DeclarationChecker:
    """Checks the declarations of one part of a plugin."""

    def __init__(self, place: object, server: str | None, redactor: Redactor, generated: bool = False) -> None:
        self._generated = generated
        self._place = place
        self._server = server
        self._redactor = redactor

    async def check(self, message: dict[str, Any], lacked: list[Tag], earlier: Declared | None = None) -> Declared:
        """Check a declaration. `lacked` is what the part was refused while loading.

        Schemas that are also in `earlier`, the part's previous declaration, are not checked again.
        """
        if self._generated:  # Its text is well formed and its schemas are valid, and each copy would take megabytes.
            return await asyncio.to_thread(self._read, message, lacked)
        text = json.dumps(message, ensure_ascii=False)
        if len(text) > INLINE_CHARS:
            declared = await asyncio.to_thread(self._parse, text, lacked)
        else:
            declared = self._parse(text, lacked)
        return await self._with_valid_schemas(declared, earlier or Declared())

    def _parse(self, text: str, lacked: list[Tag]) -> Declared:
        """Parse a declaration, removing secrets and lone surrogates, since it goes to the model and to disk."""
        message = json.loads(encodable(text))
        check_nesting(message, f"{self._place}: a tool")
        return self._read(message, lacked)

    def _read(self, message: dict[str, Any], lacked: list[Tag]) -> Declared:
        for tool in message["tools"]:
            if isinstance(tool, dict):
                tool.update({key: self._redactor.value(tool.get(key)) for key in SHOWN_FIELDS})
                tool["input_schema"] = self._redacted_schema(tool.get("input_schema"))
        message["server"] = self._redactor.value(message.get("server", {}))
        message["notices"] = self._notices(message.get("notices"))
        if self._server:
            return _from_server(message, lacked, self._server)
        if self._generated:
            declared = _from_code(message, lacked, self._place)
            tools = (StoredSpec.of(tool.without_schema, str(tool.input_schema)) for tool in declared.tools)
            return replace(declared, tools=tuple(tools))
        if len(message["tools"]) > limits.TOOLS_PER_PLUGIN:
            raise LuluError(f"{self._place}: it gives more than {limits.TOOLS_PER_PLUGIN:,} tools, which is the limit.")
        return _from_code(message, lacked, self._place)

    def _redacted_schema(self, schema: Any) -> Any:
        if not self._generated:
            return self._redactor.schema(schema)
        is_clean = self._redactor.text(schema) == schema
        return schema if is_clean else json.dumps(self._redactor.schema(json.loads(schema)))

    def _notices(self, given: object) -> tuple[str, ...]:
        every = given if isinstance(given, list) else []
        shown = [one_line(self._redactor.text(encodable(str(notice))), 400) for notice in every[:NOTICES]]
        if len(every) > NOTICES:
            shown.append(f"It has {len(every) - NOTICES:,} more notices.")
        return tuple(shown)

    async def _with_valid_schemas(self, declared: Declared, earlier: Declared) -> Declared:
        passed = {json.dumps(tool.input_schema) for tool in earlier.tools}
        unchecked = [tool for tool in declared.tools if json.dumps(tool.input_schema) not in passed]
        try:
            faults = await find_faults([tool.input_schema for tool in unchecked])
        except LuluError as error:
            raise LuluError(f"{self._place}: {error}") from None
        faulty = {tool.name: f"input_schema {fault}" for tool, fault in zip(unchecked, faults, strict=True) if fault}
        notices = list(declared.notices)
        for name, fault in faulty.items():
            if not self._server:
                raise LuluError(f"{self._place}: {name}: {fault}")
            notices.append(_left_out(name, self._server, fault))
        tools = tuple(tool for tool in declared.tools if tool.name not in faulty)
        return replace(declared, tools=tools, notices=tuple(notices))


def _from_code(message: dict[str, Any], lacked: list[Tag], place: object) -> Declared:
    tools: dict[str, ToolSpec] = {}
    permissions = parse_permissions(message.get("permissions"), place)
    for given in message["tools"]:
        tool = _tool(given if isinstance(given, dict) else {}, place)
        if tools.setdefault(tool.name, tool) is not tool:
            raise LuluError(f"{place}: two tools are named {tool.name}. Rename one.")
        permissions += parse_permissions(given.get("permissions"), f"{place}: {tool.name}")
    if not permissions and isinstance(message.get("keys"), list) and "permission" in message["keys"]:
        raise LuluError(f"{place}: {_misspelt(message, 'permissions')}")
    return Declared(tuple(tools.values()), tuple(dict.fromkeys(permissions)), tuple(lacked), message["notices"])


def _from_server(message: dict[str, Any], lacked: list[Tag], server: str) -> Declared:
    """Read a server's declaration. The user cannot fix a server, so an unusable tool is skipped with a notice."""
    tools: dict[str, ToolSpec] = {}
    notices = list(message["notices"])
    for given in message["tools"][: limits.TOOLS_PER_PLUGIN]:
        try:
            if not (isinstance(given["name"], str) and SERVER_TOOL_NAME.fullmatch(given["name"])):
                raise LuluError("that is not a legal name.")
            tools.setdefault(given["name"], ToolSpec(given["name"], **_fields(given), details=given["details"] or {}))
        except LuluError as error:
            notices.append(_left_out(given["name"], server, str(error)))
    if len(message["tools"]) > limits.TOOLS_PER_PLUGIN:
        notices.append(f"Its server {server} has more than {limits.TOOLS_PER_PLUGIN:,} tools. The rest are left out.")
    return Declared(tuple(tools.values()), (), tuple(lacked), tuple(notices), ServerFacts(**message["server"]))


def _left_out(tool: str, server: str, reason: str) -> str:
    return f"The tool {tool!r:.80} of its server {server} is left out: {reason}"


def _tool(given: dict[str, Any], place: object) -> ToolSpec:
    name = given.get("name")
    if isinstance(name, list) and len(name) == 1:
        raise LuluError(f"{place}: a tool's name is a list, {name!r:.80}. Is there a comma at the end of its line?")
    if not isinstance(name, str) or not NAME.fullmatch(name) or SEPARATOR in name:
        found = "has no name" if name is None else f"is named {name!r:.80}"
        raise LuluError(
            f"{place}: a tool {found}. A name, such as send_message, starts with a letter or digit, has up to "
            f"128 of those, dots, dashes and underscores, and never two underscores in a row."
        )
    try:
        return ToolSpec(name, **_fields(given))
    except LuluError as error:
        raise LuluError(f"{place}: {name}: {error}") from None


def _fields(given: dict[str, Any]) -> dict[str, Any]:
    description, timeout = given.get("description"), given.get("timeout")
    if not given.get("runnable"):
        raise LuluError(_misspelt(given, "execute") or "execute must be a function of (input, config).")
    if given.get("input_schema") is None:
        form = 'Add input_schema, at the least {"type": "object"}.'
        raise LuluError(_misspelt(given, "input_schema") or f"it has no schema. {form}")
    for key in ("read_only", "permissions"):
        if given.get(key) is None and (mistake := _misspelt(given, key)):
            raise LuluError(mistake)
    if not isinstance(description, str) or len(description) > limits.DESCRIPTION_CHARS:
        most = f"{limits.DESCRIPTION_CHARS:,} characters"
        raise LuluError(f"description must be text that tells the model what it does, of up to {most}.")
    if timeout is not None and not (type(timeout) in (int, float) and 0 < timeout < 10**9):
        raise LuluError("timeout must be a number of seconds.")
    schema = given["input_schema"]
    read_only = given.get("read_only") is True
    return {"description": description, "input_schema": schema, "read_only": read_only, "timeout": timeout}


def _misspelt(given: dict[str, Any], key: str) -> str | None:
    keys = given["keys"] if isinstance(given.get("keys"), list) else []
    return next((f"it has {wrong}, where Lulu expects {key}." for wrong in MISTAKES[key] if wrong in keys), None)


def parse_permissions(value: object, place: object) -> tuple[Tag, ...]:
    if value is None:
        return ()
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) for each in value):
        example = value[:100] if isinstance(value, str) else "network:example.com"
        raise LuluError(f'{place}: permissions must be a list of tags, such as ["{example}"].')
    if len(value) > 200:
        raise LuluError(f"{place}: it requests more than 200 tags, which is the limit.")
    try:
        return tuple(dict.fromkeys(map(tags.parse, value)))
    except LuluError as error:
        raise LuluError(f"{place}: in permissions, {error}") from None
