"""Whether a tool's schema is one that Lulu can use.

A schema comes from a plugin, and is evaluated in the host. So it may refer only to itself.
"""

import functools
import json
import math
import re
import urllib.parse
from collections.abc import Iterator
from typing import Any

from lulu import limits
from lulu.errors import LuluError

Schema = dict[str, Any]

# Keywords that hold a table of schemas, and keywords that hold data which only looks like a schema.
TABLES = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")
DATA = ("enum", "const", "default", "examples")


def check_schema(schema: object) -> Schema:
    """Raises LuluError with words that follow "input_schema"."""
    import jsonschema
    import regex

    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise LuluError('must describe an object: {"type": "object", "properties": {...}}.')
    if len(nodes := list(subschemas(schema))) > limits.SCHEMA_NODES:
        raise LuluError(f"has more than {limits.SCHEMA_NODES:,} parts, which is the limit.")
    try:
        json.dumps(schema, allow_nan=False)
        dialect_of(schema).check_schema(schema, format_checker=None)
        _check_references(nodes)
        _check_patterns(nodes)
    except jsonschema.SchemaError as error:
        raise LuluError(f"is not valid JSON Schema at {error.json_path}: {error.message[:200]}.") from None
    except (regex.error, ValueError, TypeError, RecursionError) as error:
        raise LuluError(f"has a pattern or a value that cannot be used: {error}.") from None
    return schema


def subschemas(schema: object) -> Iterator[Schema]:
    if isinstance(schema, list):
        for each in schema:
            yield from subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for key, value in schema.items():
            if key not in DATA:
                yield from subschemas(list(value.values()) if key in TABLES and isinstance(value, dict) else value)


class References:
    """Finds what the local references of one schema point to."""

    def __init__(self, root: Schema) -> None:
        self._root = root

    def follow(self, reference: str) -> Any:
        """None if it points to nothing."""
        if reference != "#" and not reference.startswith("#/"):
            return self._anchors.get(reference[1:])
        target: Any = self._root
        for escaped in urllib.parse.unquote(reference).split("/")[1:]:
            step = escaped.replace("~1", "/").replace("~0", "~")
            if isinstance(target, list) and re.fullmatch(r"0|[1-9][0-9]{0,8}", step) and int(step) < len(target):
                target = target[int(step)]
            else:
                target = target.get(step) if isinstance(target, dict) else None
        return target

    @functools.cached_property
    def _anchors(self) -> dict[str, Schema]:
        nodes = reversed(list(subschemas(self._root)))  # So that the first of a name wins.
        return {str(node[key]): node for node in nodes for key in ("$anchor", "$dynamicAnchor") if key in node}


def dialect_of(schema: Schema) -> Any:
    import jsonschema

    return jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)


def _check_references(nodes: list[Schema]) -> None:
    known = {id(node) for node in nodes}
    references = References(nodes[0])
    for key in ("$ref", "$dynamicRef", "$recursiveRef"):
        for reference in {str(node[key]) for node in nodes if key in node}:
            if not reference.startswith("#"):
                raise LuluError(f"refers to {reference[:100]}, and Lulu fetches nothing. Put it under $defs.")
            target = references.follow(reference)
            if not (isinstance(target, bool) or id(target) in known):
                raise LuluError(f"refers to {reference[:100]}, which is not a schema in it.")


def _check_patterns(nodes: list[Schema]) -> None:
    for_keys = [pattern for node in nodes for pattern in node.get("patternProperties", ())]
    # jsonschema would match these patterns with no deadline.
    if for_keys and any("unevaluatedProperties" in node for node in nodes):
        raise LuluError("has both patternProperties and unevaluatedProperties. Use additionalProperties.")
    for pattern in {*for_keys, *(node["pattern"] for node in nodes if "pattern" in node)}:
        compile_pattern(pattern)


@functools.lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> Any:
    import regex

    # Compiling unrolls counted repeats, and has no deadline of its own.
    repeats = [max(int(count), 1) for count in re.findall(r"\{\s*(\d+)", pattern)]
    nested = re.search(r"\)\s*\{", pattern)
    if len(pattern) > 4096 or (math.prod(repeats) if nested else sum(repeats)) > 1_000_000:
        raise ValueError("the pattern is too large")
    return regex.compile(pattern, cache_pattern=False)
