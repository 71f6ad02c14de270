"""Checks what a worker says that its plugin declares. An error shows the right form."""

import json
import re
from dataclasses import dataclass
from typing import Any

from lulu import limits
from lulu.errors import LuluError
from lulu.permissions.tags import Tag
from lulu.plugins.source import parse_permissions
from lulu.schemas.validation import Schema, check_schema
from lulu.secrets.redaction import Redactor
from lulu.storage.documents import check_nesting

SEPARATOR = "__"  # PLUGIN__TOOL always names a tool, so no declared name may hold it.
NAME = re.compile(r"[^\W_][\w.-]{0,127}")

# What other tool formats call a field.
MISTAKES = {
    "input_schema": ("inputSchema", "parameters", "schema", "input", "INPUT_SCHEMA"),
    "execute": ("run", "handler", "call", "main", "exec"),
    "read_only": ("readOnly", "readonly"),
    "permissions": ("permission", "PERMISSIONS"),
}


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    input_schema: Schema
    read_only: bool = False
    timeout: float | None = None


@dataclass(frozen=True)
class Declared:
    tools: tuple[ToolSpec, ...] = ()
    permissions: tuple[Tag, ...] = ()
    lacked: tuple[Tag, ...] = ()  # What it tried and was refused while loading.
    notices: tuple[str, ...] = ()


def scrubbed(message: dict[str, Any], redactor: Redactor, place: object) -> dict[str, Any]:
    """A declaration reaches the model and the disk, so it holds no secret and no lone surrogate."""
    check_nesting(message, f"{place}: a tool")
    cleaned: dict[str, Any] = json.loads(json.dumps(message, ensure_ascii=False).encode(errors="replace"))
    for tool in cleaned["tools"]:
        if isinstance(tool, dict):
            tool.update({key: redactor.value(tool.get(key)) for key in ("description", "input_schema")})
    return cleaned


def check(message: dict[str, Any], lacked: list[Tag], place: object) -> Declared:
    if len(message["tools"]) > limits.TOOLS_PER_PLUGIN:
        raise LuluError(f"{place}: it gives more than {limits.TOOLS_PER_PLUGIN:,} tools, which is the limit.")
    tools: dict[str, ToolSpec] = {}
    permissions = parse_permissions(message.get("permissions"), place)
    for given in message["tools"]:
        tool = _tool(given if isinstance(given, dict) else {}, place)
        if tools.setdefault(tool.name, tool) is not tool:
            raise LuluError(f"{place}: two tools are named {tool.name}. Rename one.")
        permissions += parse_permissions(given.get("permissions"), f"{place}: {tool.name}")
    if not permissions and isinstance(message.get("keys"), list) and "permission" in message["keys"]:
        raise LuluError(f"{place}: {_misspelt(message, 'permissions')}")
    return Declared(tuple(tools.values()), tuple(dict.fromkeys(permissions)), tuple(lacked))


def check_served(message: dict[str, Any], server: str) -> Declared:
    """The user cannot mend a server, so a tool that Lulu cannot use is left out, and the rest are kept."""
    tools: dict[str, ToolSpec] = {}
    notices = []
    for given in message["tools"][: limits.TOOLS_PER_PLUGIN]:
        try:
            if not NAME.fullmatch(given["name"]):
                raise LuluError("that is not a legal name.")
            tools.setdefault(given["name"], ToolSpec(given["name"], **_fields(given)))
        except LuluError as error:
            notices.append(f"The tool {given['name']!r:.80} of its server {server} is left out: {error}")
    return Declared(tuple(tools.values()), notices=tuple(notices))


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
    try:
        schema = check_schema(given["input_schema"])
    except LuluError as error:
        raise LuluError(f"input_schema {error}") from None
    read_only = given.get("read_only") is True
    return {"description": description, "input_schema": schema, "read_only": read_only, "timeout": timeout}


def _misspelt(given: dict[str, Any], key: str) -> str | None:
    keys = given["keys"] if isinstance(given.get("keys"), list) else []
    return next((f"it has {wrong}, where Lulu expects {key}." for wrong in MISTAKES[key] if wrong in keys), None)
