"""KEY=VALUE on the command line, converted by the tool's schema."""

import contextlib
from collections.abc import Sequence
from typing import Any

import click

from lulu.errors import LuluError
from lulu.storage.documents import parse_json

TRUTH = {"true": True, "yes": True, "false": False, "no": False}


def build_input(pairs: Sequence[str], given: str | None, schema: dict[str, Any]) -> dict[str, Any]:
    try:
        input = parse_json(given, "--input") if given else {}
    except LuluError as error:
        raise click.UsageError(str(error)) from None
    if not isinstance(input, dict):
        raise click.UsageError("""--input takes a JSON object, such as '{"text": "hi"}'.""")
    lists: dict[str, list[Any]] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise click.UsageError(f"Write each argument as KEY=VALUE; {pair!r} is not.")
        input[key] = _convert(text, schema.get("properties", {}).get(key, {}))
        if isinstance(input[key], list):  # A repeated key adds to its list.
            input[key] = lists[key] = [*lists.get(key, []), *input[key]]
    return input


def _convert(text: str, schema: dict[str, Any]) -> Any:
    """Text that fits none of the types stays text, for the host to refuse by name."""
    options = [schema, *schema.get("anyOf", []), *schema.get("oneOf", [])]
    kinds = {kind for each in options for kind in _listed(each.get("type", []))}
    choices = [choice for each in options for choice in each.get("enum", [])]
    if "string" in kinds or text in choices:
        return text
    if "boolean" in kinds and text.lower() in TRUTH:
        return TRUTH[text.lower()]
    if "array" in kinds and not text.lstrip().startswith("["):
        return [_convert(text, next(each["items"] for each in options if "items" in each))]
    with contextlib.suppress(LuluError):
        return parse_json(text, "value")
    return text


def _listed(kinds: str | list[str]) -> list[str]:
    return [kinds] if isinstance(kinds, str) else kinds
