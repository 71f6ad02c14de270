"""Whether a tool's schema is one that Lulu can use.

A schema comes from a plugin, and is evaluated in the host. So it may refer only to itself.
"""

import functools
import json
import math
import re
from typing import Any

from lulu import limits
from lulu.errors import LuluError
from lulu.schemas.structure import References, Schema, dialect_of, subschemas


def check_schema(schema: object) -> None:
    """Raises LuluError, whose message is the rest of a sentence that starts with "input_schema"."""
    import jsonschema
    import regex

    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise LuluError('must describe an object: {"type": "object", "properties": {...}}.')
    if not isinstance(schema.get("$schema", ""), str):
        raise LuluError("has a $schema that is not a string.")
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


def _check_references(nodes: list[Schema]) -> None:
    known = {id(node) for node in nodes}
    references = References(nodes[0])
    for node, key in ((node, key) for node in nodes for key in ("$ref", "$dynamicRef", "$recursiveRef") if key in node):
        target = references.follow(node, key)
        if not (isinstance(target, bool) or id(target) in known):
            reference = str(node[key])[:100]
            if reference.startswith("#"):
                raise LuluError(f"refers to {reference}, which is not a schema in it.")
            raise LuluError(f"refers to {reference}, and Lulu fetches nothing. Put it under $defs.")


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
