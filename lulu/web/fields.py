"""A form for a tool's input, made from its schema, and the input that a filled one stands for."""

import functools
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lulu.common.display import plain
from lulu.errors import LuluError
from lulu.schemas import inputs
from lulu.schemas.adaptation import adapt_schema
from lulu.schemas.structure import Schema
from lulu.storage.documents import parse_json

DEEPEST = 4  # An object below this is typed as JSON.
LEFT_OUT = object()


@dataclass(frozen=True)
class Field:
    path: tuple[str, ...]
    schema: Schema
    required: bool  # Within the object that holds it.
    in_optional: bool = False  # Whether that object, or one around it, may be left out.

    @property
    def key(self) -> str:
        return self.path[-1]

    @property
    def name(self) -> str:
        return "field." + ".".join(key.replace("\\", "\\\\").replace(".", "\\.") for key in self.path)

    @property
    def nullable(self) -> bool:
        return "null" in inputs.types(self.schema) and None not in self.choices.values()

    @property
    def must_be_filled(self) -> bool:
        return self.required and not (self.nullable or self.in_optional)

    @functools.cached_property
    def choices(self) -> dict[str, Any]:
        """The allowed values, keyed by hash and not by index, so that editing the tool cannot change a key's value."""
        closed = inputs.choices(self.schema) if inputs.is_closed(self.schema) else []
        values = [True, False] if self._types == {"boolean"} else closed
        return {hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]: value for value in values}

    def label(self, value: Any) -> str:
        """A value as the form shows it. Text is quoted where it could be taken for another choice."""
        values = self.choices.values()
        if all(isinstance(each, str) and each and each == " ".join(each.split()) for each in values):
            return plain(value)
        # A browser would draw a run of ordinary spaces as one.
        return json.dumps(value, ensure_ascii=False).replace("  ", "\N{NO-BREAK SPACE}" * 2)

    @functools.cached_property
    def inner(self) -> list["Field"]:
        objects = [each for each in inputs.options(self.schema) if each.get("properties")]
        if self._types != {"object"} or len(objects) != 1 or len(self.path) >= DEEPEST:
            return []
        return _fields(objects[0], self.path, not self.must_be_filled)

    @property
    def control(self) -> str:
        """The kind of control to draw: choice, group, number, lines, json or text."""
        if self.choices or self.inner:
            return "choice" if self.choices else "group"
        if self._types and self._types <= {"integer", "number"}:
            return "number"
        if self._types == {"array"}:
            return "lines"
        return "json" if self._types == {"object"} else "text"

    @property
    def shape(self) -> str:
        """An outline of the field's schema, or nothing if its control already shows what it takes."""
        is_shown = self.control in ("choice", "group", "number") or self._types <= {"string"}
        return "" if is_shown else outline(self.schema)

    def value(self, form: Mapping[str, str]) -> Any:
        """The field's value from the form. An empty field gives LEFT_OUT, unless it is required."""
        is_null = self.nullable and f"null.{self.name}" in form
        if self.is_filled(form):
            if is_null:
                raise LuluError(f"{'.'.join(self.path)} is filled in, and also ticked as null. Keep one of the two.")
            return _object(self.inner, form) if self.inner else self._parsed(form[self.name])
        if is_null or (self.required and self.nullable):
            return None
        if self.required and self.inner:
            return _object(self.inner, form)
        return {"text": "", "lines": []}.get(self.control, LEFT_OUT) if self.required else LEFT_OUT

    def is_filled(self, form: Mapping[str, str]) -> bool:
        return bool(form.get(self.name)) or any(
            each.is_filled(form) or f"null.{each.name}" in form for each in self.inner
        )

    def _parsed(self, text: str) -> Any:
        try:
            if self.control == "choice":
                if text not in self.choices:
                    raise LuluError("The tool no longer has that choice. Choose again.")
                return self.choices[text]
            lines = [*filter(str.strip, text.splitlines())]
            is_json_on_each = len(lines) > 1 and all(map(inputs.is_json, lines))
            if self.control == "lines" and (is_json_on_each or not inputs.is_meant_as_json(text, self.schema)):
                is_one_object = not is_json_on_each and isinstance(inputs.item_from_text(text, self.schema), dict)
                return [inputs.item_from_text(line, self.schema) for line in ([text] if is_one_object else lines)]
            return parse_json(text, "value") if self.control == "json" else inputs.from_text(text, self.schema)
        except LuluError as error:
            raise LuluError(f"{'.'.join(self.path)}: {error}") from None

    @property
    def _types(self) -> set[str]:
        return inputs.types(self.schema) - {"null"}


def fields(input_schema: Schema) -> list[Field]:
    return _fields(adapt_schema(input_schema), (), in_optional=False)


def read(input_schema: Schema, form: Mapping[str, str]) -> dict[str, Any]:
    """Build a tool's input from a filled form. The field `more` holds further keys, as JSON."""
    more = parse_json(form.get("more", "").strip() or "{}", "More input")
    if not isinstance(more, dict):
        raise LuluError('More input must be a JSON object, such as {"text": "hi"}.')
    listed = fields(input_schema)
    if twice := [field.key for field in listed if field.key in more and field.is_filled(form)]:
        raise LuluError(f"{twice[0]} is filled in, and is also in More input. Keep one of the two.")
    return _object(listed, form) | more


def outline(schema: Schema, depth: int = 0) -> str:
    """A schema as TypeScript would write it, such as {"name": string, "size"?: 1 | 2}."""
    if depth > DEEPEST:
        return "…"
    if inputs.is_closed(schema):
        return " | ".join(json.dumps(choice, ensure_ascii=False) for choice in inputs.choices(schema))
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(outline(each, depth + 1) for each in alternatives)
    return " | ".join(_outline_as(kind, schema, depth) for kind in sorted(inputs.types(schema))) or "any"


def _outline_as(kind: str, schema: Schema, depth: int) -> str:
    if kind == "array":
        return f"[{outline(schema.get('items', {}), depth + 1)}, …]"
    if kind != "object" or not schema.get("properties"):
        return kind
    keys = _fields(schema, (), in_optional=False)
    return "{" + ", ".join(f'"{k.key}"{"" if k.required else "?"}: {outline(k.schema, depth + 1)}' for k in keys) + "}"


def _fields(schema: Schema, path: tuple[str, ...], in_optional: bool) -> list[Field]:
    required = schema.get("required", ())
    return [Field((*path, key), each, key in required, in_optional) for key, each in schema["properties"].items()]


def _object(listed: list[Field], form: Mapping[str, str]) -> dict[str, Any]:
    return {field.key: value for field in listed if (value := field.value(form)) is not LEFT_OUT}
