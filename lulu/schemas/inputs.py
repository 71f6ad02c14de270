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
    for number in (int, float) if kinds & {"integer", "number"} else ():  # As people write them: .5 and 007.
        with contextlib.suppress(ValueError):
            return number(text)
    value = text
    with contextlib.suppress(LuluError):
        value = parse_json(text, "value")
    return [item_from_text(text, schema)] if "array" in kinds and not isinstance(value, list) else value


def item_from_text(text: str, schema: dict[str, Any]) -> Any:
    return from_text(text, next(each["items"] for each in _options(schema) if "items" in each))


def types(schema: dict[str, Any]) -> set[str]:
    return {kind for each in _options(schema) for kind in _listed(each.get("type", []))}


def choices(schema: dict[str, Any]) -> list[Any]:
    return [choice for each in _options(schema) for choice in _own_choices(each)]


def is_closed(schema: dict[str, Any]) -> bool:
    """Whether its choices are all the values that it takes, but for null."""
    alternatives = [each for key in ("anyOf", "oneOf") for each in schema.get(key, []) if each.get("type") != "null"]
    return bool(_own_choices(schema) or (alternatives and all(map(_own_choices, alternatives))))


def _own_choices(schema: dict[str, Any]) -> list[Any]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", []))


def _options(schema: dict[str, Any]) -> list[dict[str, Any]]:
    return [schema, *(each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, []))]


def _listed(kinds: str | list[str]) -> list[str]:
    return [kinds] if isinstance(kinds, str) else kinds
