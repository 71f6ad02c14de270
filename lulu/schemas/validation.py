"""Checks a tool's schema when it loads, and input against it when it is called.

A schema comes from a plugin, and is evaluated in the host. So it may refer only to itself, and every check
has a deadline, inside patterns too.
"""

import functools
import json
import math
import re
import time
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Any

from lulu import limits
from lulu.errors import LuluError, suggestion
from lulu.storage.shapes import surely_valid

Schema = dict[str, Any]

# Keywords that hold a table of schemas, and keywords that hold data which only looks like a schema.
TABLES = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")
DATA = ("enum", "const", "default", "examples")
MAX_LINES = 20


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
        _dialect(schema).check_schema(schema, format_checker=None)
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


def follow(reference: str, root: Schema) -> Any:
    """What a local `$ref` points to, or None."""
    if reference != "#" and not reference.startswith("#/"):
        anchored = (
            node for node in subschemas(root) if reference[1:] in (node.get("$anchor"), node.get("$dynamicAnchor"))
        )
        return next(anchored, None)
    target: Any = root
    for step in urllib.parse.unquote(reference).split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        table = dict(zip(map(str, range(len(target))), target, strict=True)) if isinstance(target, list) else target
        target = table.get(step) if isinstance(table, dict) else None
    return target


class Checker:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._surely_valid = surely_valid(schema)
        self._deadline = 0.0

    def problems(self, input: dict[str, Any]) -> list[str]:
        """One short line for each field that is wrong."""
        if self._surely_valid(input):
            return []
        validator = self._validator  # Building it does not count against the deadline.
        self._deadline = time.monotonic() + limits.CHECK_SECONDS
        lines: dict[str, None] = {}
        try:
            for error in validator.iter_errors(input):
                lines.update(dict.fromkeys(_lines(error)))
                if len(lines) >= MAX_LINES:
                    break
        except (TimeoutError, RecursionError):
            return ["The input took too long to check against the tool's schema. Try a shorter one."]
        except Exception as error:  # The schema is the plugin's, and can fail in ways of its own.
            return [f"The tool's schema cannot be applied to this input: {error!s:.200}"]
        return list(lines)

    @functools.cached_property
    def _validator(self) -> Any:
        import jsonschema
        import referencing

        dialect, schema = _dialect(self._schema), json.loads(json.dumps(self._schema))
        for node in subschemas(schema):
            node.pop("$schema", None)  # It would switch to a validator that has no deadline.
        keywords = {
            **dialect.VALIDATORS,
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
            "additionalProperties": self._additional_properties,
            "uniqueItems": _unique_items,
        }
        timed = {name: self._timed(keyword) for name, keyword in keywords.items()}
        extended = jsonschema.validators.extend(dialect, timed)  # type: ignore[no-untyped-call]
        return extended(schema, registry=referencing.Registry())

    def _timed(self, keyword: Callable[..., Any]) -> Callable[..., Any]:
        def check(validator: Any, value: Any, instance: Any, schema: Schema) -> Any:
            if time.monotonic() > self._deadline:
                raise TimeoutError
            return keyword(validator, value, instance, schema)

        return check

    def _matches(self, pattern: str, text: str) -> bool:
        return bool(_compile(pattern).search(text, timeout=max(self._deadline - time.monotonic(), 0.001)))

    def _pattern(self, validator: Any, pattern: str, instance: Any, schema: Schema) -> Iterator[Any]:
        if isinstance(instance, str) and not self._matches(pattern, instance):
            yield _error(f"must match the pattern {pattern}")

    def _pattern_properties(self, validator: Any, table: Schema, instance: Any, schema: Schema) -> Iterator[Any]:
        for key, value in instance.items() if isinstance(instance, dict) else ():
            for pattern, subschema in table.items():
                if self._matches(pattern, key):
                    yield from validator.descend(value, subschema, path=key)

    def _additional_properties(self, validator: Any, rule: Any, instance: Any, schema: Schema) -> Iterator[Any]:
        known, patterns = schema.get("properties", {}), schema.get("patternProperties", ())
        for key, value in instance.items() if isinstance(instance, dict) else ():
            if key in known or any(self._matches(pattern, key) for pattern in patterns):
                continue
            if rule is False:
                yield _error(f"unknown field.{suggestion(str(key)[:100], known)}", key)
            else:
                yield from validator.descend(value, rule, path=key)


def _dialect(schema: Schema) -> Any:
    import jsonschema

    return jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)


def _check_references(nodes: list[Schema]) -> None:
    known = {id(node) for node in nodes}
    for key in ("$ref", "$dynamicRef", "$recursiveRef"):
        for reference in {str(node[key]) for node in nodes if key in node}:
            if not reference.startswith("#"):
                raise LuluError(f"refers to {reference[:100]}, and Lulu fetches nothing. Put it under $defs.")
            target = follow(reference, nodes[0])
            if not (isinstance(target, bool) or id(target) in known):
                raise LuluError(f"refers to {reference[:100]}, which is not a schema in it.")


def _check_patterns(nodes: list[Schema]) -> None:
    for_keys = [pattern for node in nodes for pattern in node.get("patternProperties", ())]
    if for_keys and any("unevaluatedProperties" in node for node in nodes):  # It matches with no deadline.
        raise LuluError("has both patternProperties and unevaluatedProperties. Use additionalProperties.")
    for pattern in {*for_keys, *(node["pattern"] for node in nodes if "pattern" in node)}:
        _compile(pattern)


@functools.lru_cache(maxsize=1024)
def _compile(pattern: str) -> Any:
    import regex

    # Compiling unrolls counted repeats, and has no deadline of its own.
    repeats = [max(int(count), 1) for count in re.findall(r"\{\s*(\d+)", pattern)]
    nested = re.search(r"\)\s*\{", pattern)
    if len(pattern) > 4096 or (math.prod(repeats) if nested else sum(repeats)) > 1_000_000:
        raise ValueError("the pattern is too large")
    return regex.compile(pattern)


def _unique_items(validator: Any, required: bool, instance: Any, schema: Schema) -> Iterator[Any]:
    """The stock check is quadratic for objects."""
    if required and isinstance(instance, list):
        whole = json.loads(json.dumps(instance), parse_float=lambda text: int(n) if (n := float(text)) % 1 == 0 else n)
        if len({json.dumps(item, sort_keys=True) for item in whole}) < len(instance):
            yield _error("must not repeat an item")


def _error(message: str, *path: str) -> Any:
    import jsonschema

    return jsonschema.ValidationError(message, path=path)


def _lines(error: Any) -> list[str]:
    path = [str(step)[:100] for step in error.absolute_path]
    if error.validator == "required":
        absent = [key for key in error.validator_value if key not in error.instance]
        return [f"{'.'.join([*path, key])}: required, but missing" for key in absent]
    message, given = error.message, json.dumps(error.instance, ensure_ascii=False)
    options = [each.validator_value for each in error.context]
    if error.validator == "type" or (options and all(each.validator == "type" for each in error.context)):
        expected = options or error.validator_value
        expected = " or ".join(map(str, expected)) if isinstance(expected, list) else expected
        message = f"expected {expected}, got {given if len(given) < 60 else type(error.instance).__name__}"
    elif error.context and len(deeper := [each for each in error.context if each.validator != "type"]) == 1:
        return _lines(deeper[0])
    elif len(given) > 60:
        message = message.replace(repr(error.instance), "the value")
    return [f"{'.'.join(path) or 'input'}: {message[:300]}"]
