"""Turns a description's schemas into small JSON Schemas.

The host does not check the result, since that would take a minute for a large file. So a keyword is copied only if it
is listed here and its value has the right form. Leaving one out can only let more input through to the service.
"""

import functools
import math
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from .document import Document, Unusable

Schema = dict[str, Any]

DEPTH = 14  # Deeper parts take any value.
PARTS = 10_000  # For one schema, not counting those that it refers to.
DESCRIPTION_CHARS = 300
COMBINERS = ("allOf", "anyOf", "oneOf")
STRUCTURE = {"properties", "required", "items", "additionalProperties", "$ref", *COMBINERS}
TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
MARKUP = re.compile(r"</?(?:p|a|code|em|strong|b|i)(?: [^<>]*)?>|(?<=\])\(http[^()\s]*\)")  # With the targets of links.
TEXT = {"type": "string"}
FILE = {
    "description": "A file's content as text, or an object with its text or base64. No path is read.",
    "type": ["string", "object"],
    "properties": dict.fromkeys(["text", "base64", "filename", "content_type"], TEXT),
    "additionalProperties": False,
}


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, str | bool) or _is_number(value)


def _is_cheap_pattern(value: Any) -> bool:
    """The host compiles a pattern, which unrolls its counted repeats."""
    if not isinstance(value, str) or len(value) > 500:
        return False
    try:
        with warnings.catch_warnings(action="error"):
            re.compile(value)
    except (re.error, Warning, OverflowError, ValueError, RecursionError):
        return False
    repeats = [max(int(count), 1) for count in re.findall(r"\{\s*(\d+)", value)]
    return (math.prod(repeats) if re.search(r"\)\s*\{", value) else sum(repeats)) <= 10_000


COUNTS = [bound + what for bound in ("min", "max") for what in ("Length", "Items", "Properties")]
COPIED: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], _is_number),
    **dict.fromkeys(COUNTS, lambda value: type(value) is int and value >= 0),
    **dict.fromkeys(["const", "default"], _is_scalar),
    "enum": lambda value: isinstance(value, list) and bool(value) and all(map(_is_scalar, value)),
    "format": lambda value: isinstance(value, str),
    "pattern": _is_cheap_pattern,
    "uniqueItems": lambda value: value is True,
}


class Definition(NamedTuple):
    schema: Schema
    size: int
    references: list[str]


class Schemas:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[str, str] = {}  # The name under $defs for each reference.
        self._definitions: dict[str, Definition] = {}
        self._met: list[str] = []  # The references in the schema that is being converted.
        self._parts = 0

    def whole(self, fields: Schema, required: list[str], room: int) -> Schema:
        """A tool's schema. What its fields refer to is added, nearest first, until that takes `room` bytes."""
        root = self._define({"type": "object", "properties": fields, "required": required}, None)
        definitions: Schema = {}
        pending = list(root.references)
        for reference in pending:
            if self._names[reference] in definitions:
                continue
            if reference not in self._definitions:
                self._definitions[reference] = self._define(self._document.target(reference), reference)
            schema, size, references = self._definitions[reference]
            if size <= room:
                room -= size
                pending += references
            else:
                schema = {key: schema[key] for key in ("type", "required") if key in schema}
            definitions[self._names[reference]] = schema
        return {**root.schema, "additionalProperties": False, **({"$defs": definitions} if definitions else {})}

    def _define(self, node: object, reference: str | None) -> Definition:
        self._met, self._parts = [], 0
        schema = self._convert(node, 0, reference)
        return Definition(schema, len(msgspec.json.encode(schema)), self._met)

    def _convert(self, node: Any, depth: int, owner: str | None = None) -> Schema:
        """`owner` is the reference of the definition that applies to the very same value, if there is one."""
        self._parts += 1
        if self._parts > PARTS:
            raise Unusable(f"one of its schemas has more than {PARTS:,} parts, which is the limit.")
        if not isinstance(node, dict) or depth > DEPTH:
            return {}
        schema: Schema = dict(FILE) if is_file(node) else self._keywords(node, depth + 1, owner)
        if isinstance(words := node.get("description"), str) and words.strip():
            schema["description"] = f"{brief(words, DESCRIPTION_CHARS)} {schema.get('description', '')}".strip()
        if node.get("nullable") is not True:
            return schema
        if "enum" in schema and None not in schema["enum"]:
            schema["enum"] = [*schema["enum"], None]
        if "type" in schema:
            schema["type"] = [*dict.fromkeys([*listed(schema["type"]), "null"])]
        return {"anyOf": [schema, {"type": "null"}]} if schema.keys() & {"$ref", *COMBINERS} else schema

    def _keywords(self, node: Schema, depth: int, owner: str | None) -> Schema:
        schema = {key: value for key, value in node.items() if key in COPIED and COPIED[key](value)}
        if types := [*dict.fromkeys(each for each in listed(node.get("type")) if each in TYPES)]:
            schema["type"] = types[0] if len(types) == 1 else types
        for bound in schema.keys() & ("minimum", "maximum"):  # OpenAPI 3.0 has a flag where JSON Schema has a number.
            if node.get(exclusive := f"exclusive{bound.title()}") is True:
                schema[exclusive] = schema.pop(bound)
        return schema if STRUCTURE.isdisjoint(node) else self._with_structure(schema, node, depth, owner)

    def _with_structure(self, schema: Schema, node: Schema, depth: int, owner: str | None) -> Schema:
        fields = node["properties"] if isinstance(node.get("properties"), dict) else {}
        unsent = {name for name, field in fields.items() if self._is_read_only(field)}
        if fields:
            schema["properties"] = {name: self._convert(fields[name], depth) for name in fields if name not in unsent}
        if required := [each for each in listed(node.get("required")) if isinstance(each, str) and each not in unsent]:
            schema["required"] = [*dict.fromkeys(required)]
        if isinstance(node.get("items"), dict) and "prefixItems" not in node:
            schema["items"] = self._convert(node["items"], depth)
        if (others := node.get("additionalProperties", True)) is not True and "patternProperties" not in node:
            schema["additionalProperties"] = others is not False and self._convert(others, depth)
        for key in COMBINERS:
            if isinstance(branches := node.get(key), list) and branches:
                # With keywords left out, a value may fit several branches, so oneOf would refuse good input.
                converted = [self._convert(each, depth, owner if key == "allOf" else None) for each in branches]
                schema["allOf" if key == "allOf" else "anyOf"] = converted
        if "$ref" not in node:
            return schema
        reference, target = node["$ref"], self._document.target(node["$ref"])
        if owner and isinstance(target, dict) and {"$ref": owner} in _alternatives(target):
            # A base that lists its own kinds would be checked for ever, so a kind takes only the base's fields.
            return self._keywords({key: target[key] for key in target.keys() - COMBINERS}, depth, None) | schema
        self._met.append(reference)
        name = f"{re.sub(r'[^A-Za-z0-9]+', '_', reference.rpartition('/')[2])[:40]}_{len(self._names)}"
        return {**schema, "$ref": f"#/$defs/{self._names.setdefault(reference, name)}"}

    def _is_read_only(self, field: object) -> bool:
        if isinstance(field, dict) and "$ref" in field and "readOnly" not in field:
            field = self._document.target(field["$ref"])
        return isinstance(field, dict) and field.get("readOnly") is True


def is_file(node: Schema) -> bool:
    is_media = "contentMediaType" in node and "contentEncoding" not in node
    return (node.get("format") == "binary" or is_media) and node.get("type", "string") == "string"


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


@functools.lru_cache(maxsize=256)  # Many operations share a parameter.
def brief(text: str, most: int) -> str:
    text = " ".join(MARKUP.sub("", text[: 3 * most]).split())
    return text if len(text) <= most else f"{text[:most].rpartition(' ')[0]}..."


def _alternatives(node: Schema) -> list[Any]:
    return [*listed(node.get("oneOf")), *listed(node.get("anyOf"))]
