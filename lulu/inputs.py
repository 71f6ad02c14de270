"""A tool's input from what a person typed, by the tool's adapted schema."""

import contextlib
from typing import Any

from lulu.errors import LuluError
from lulu.storage.documents import parse_json

TRUTH = {"true": True, "yes": True, "false": False, "no": False}


def from_text(text: str, schema: dict[str, Any]) -> Any:
    """Text that fits none of the types stays text, for the host to refuse by name."""
    kinds = types(schema)
    if "string" in kinds or text in choices(schema):
        return text
    if "boolean" in kinds and text.lower() in TRUTH:
        return TRUTH[text.lower()]
    if "array" in kinds and not text.lstrip().startswith("["):
        return [from_text(text, next(each["items"] for each in _options(schema) if "items" in each))]
    with contextlib.suppress(LuluError):
        return parse_json(text, "value")
    return text


def types(schema: dict[str, Any]) -> set[str]:
    return {kind for each in _options(schema) for kind in _listed(each.get("type", []))}


def choices(schema: dict[str, Any]) -> list[Any]:
    return [choice for each in _options(schema) for choice in each.get("enum", [])]


def _options(schema: dict[str, Any]) -> list[dict[str, Any]]:
    return [schema, *schema.get("anyOf", []), *schema.get("oneOf", [])]


def _listed(kinds: str | list[str]) -> list[str]:
    return [kinds] if isinstance(kinds, str) else kinds
