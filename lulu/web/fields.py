"""A form for a tool's input, made from its schema, and the input that a filled one stands for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lulu.errors import LuluError
from lulu.schemas import inputs
from lulu.schemas.adaptation import adapt_schema
from lulu.storage.documents import parse_json

PREFIX = "field."


@dataclass(frozen=True)
class Field:
    key: str
    schema: dict[str, Any]
    required: bool

    @property
    def name(self) -> str:
        return PREFIX + self.key

    @property
    def choices(self) -> list[Any]:
        """A form sends the number of the one that was chosen."""
        if self._types == {"boolean"}:
            return [True, False]
        return inputs.choices(self.schema) if inputs.is_closed(self.schema) else []

    @property
    def control(self) -> str:
        """choice, number, text, lines or json"""
        if self.choices:
            return "choice"
        if self._types and self._types <= {"integer", "number"}:
            return "number"
        if self._types == {"array"}:
            return "lines"
        return "json" if self._types == {"object"} else "text"

    def value(self, text: str) -> Any:
        if self.control == "choice":
            return {str(number): choice for number, choice in enumerate(self.choices)}.get(text, text)
        if self.control == "lines":
            whole = inputs.from_text(text, {})
            lines = filter(str.strip, text.splitlines())
            return whole if isinstance(whole, list) else [inputs.item_from_text(line, self.schema) for line in lines]
        return parse_json(text, self.key) if self.control == "json" else inputs.from_text(text, self.schema)

    @property
    def _types(self) -> set[str]:
        return inputs.types(self.schema) - {"null"}


def fields(input_schema: dict[str, Any]) -> list[Field]:
    schema = adapt_schema(input_schema)
    return [Field(key, each, key in schema.get("required", ())) for key, each in schema["properties"].items()]


def read(input_schema: dict[str, Any], form: Mapping[str, str]) -> dict[str, Any]:
    """An empty field is left out, unless it is required. `more` holds other keys, as JSON."""
    more = parse_json(form.get("more", "").strip() or "{}", "More input")
    if not isinstance(more, dict):
        raise LuluError('More input must be a JSON object, such as {"text": "hi"}.')
    typed = ((field, form.get(field.name, "")) for field in fields(input_schema))
    may_be_empty = ("text", "lines")
    kept = ((field, text) for field, text in typed if text or (field.required and field.control in may_be_empty))
    return {field.key: field.value(text) for field, text in kept} | more
