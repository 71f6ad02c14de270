"""Checks a call's input against its tool's schema. The schema is the plugin's, so every check has a deadline."""

import asyncio
import functools
import json
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from lulu import limits
from lulu.errors import suggestion
from lulu.schemas.structure import References, Schema, dialect_of, subschemas
from lulu.schemas.validation import compile_pattern
from lulu.storage.shapes import is_surely_valid

MAX_LINES = 20
# A check that takes longer than this is begun again in a thread, where it holds up no other call.
INLINE_SECONDS = 0.02
TOO_SLOW = ["The input took too long to check against the tool's schema. Try a shorter one."]

_deadline: ContextVar[float] = ContextVar("deadline")


class Checker:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    async def problems(self, input: dict[str, Any]) -> list[str]:
        """One short line for each field that is wrong."""
        if is_surely_valid(input, self._schema):
            return []
        problems = self._problems_within(INLINE_SECONDS, input)
        if problems is TOO_SLOW:
            return await asyncio.to_thread(self._problems_within, limits.CHECK_SECONDS, input)
        return problems

    def _problems_within(self, seconds: float, input: dict[str, Any]) -> list[str]:
        validator = self._validator  # Built before the deadline starts.
        _deadline.set(time.monotonic() + seconds)
        lines: dict[str, None] = {}
        try:
            for error in validator.iter_errors(input):
                lines.update(dict.fromkeys(_lines(error)))
                if len(lines) >= MAX_LINES:
                    break
        except (TimeoutError, RecursionError):
            return TOO_SLOW
        except Exception as error:  # The schema is the plugin's, and can fail in ways of its own.
            return [f"The tool's schema cannot be applied to this input: {error!s:.200}"]
        return list(lines)

    @functools.cached_property
    def _validator(self) -> Any:
        import jsonschema

        dialect, schema = dialect_of(self._schema), json.loads(json.dumps(self._schema))
        references = References(schema)
        for node in subschemas(schema):
            node.pop("$schema", None)  # `$schema` would make jsonschema switch to a validator that has no deadline.
        keywords = {
            **dialect.VALIDATORS,
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
            "additionalProperties": self._additional_properties,
            "uniqueItems": _unique_items,
        }
        timed = {name: self._timed(keyword) for name, keyword in keywords.items()}
        extended = jsonschema.validators.extend(dialect, timed)  # type: ignore[no-untyped-call]
        return extended(schema, registry=references.registry)

    def _timed(self, keyword: Callable[..., Any]) -> Callable[..., Any]:
        def check(validator: Any, value: Any, instance: Any, schema: Schema) -> Any:
            if time.monotonic() > _deadline.get():
                raise TimeoutError
            return keyword(validator, value, instance, schema)

        return check

    def _matches(self, pattern: str, text: str) -> bool:
        seconds = max(_deadline.get() - time.monotonic(), 0.001)
        return bool(compile_pattern(pattern).search(text, timeout=seconds, concurrent=True))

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


def _unique_items(validator: Any, required: bool, instance: Any, schema: Schema) -> Iterator[Any]:
    """jsonschema's own check takes quadratic time for objects."""
    if required and isinstance(instance, list):
        whole = json.loads(json.dumps(instance), parse_float=_number)
        if len({json.dumps(item, sort_keys=True) for item in whole}) < len(instance):
            yield _error("must not repeat an item")


def _number(text: str) -> int | float:
    """JSON Schema counts 1.0 and 1 as equal."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _error(message: str, *path: str) -> Any:
    import jsonschema

    return jsonschema.ValidationError(message, path=path)


def _lines(error: Any) -> list[str]:
    path = [str(step)[:100] for step in error.absolute_path]
    if error.validator == "required":
        absent = [key for key in error.validator_value if key not in error.instance]
        return [f"{'.'.join([*path, key])}: required, but missing" for key in absent]
    message, given = error.message, json.dumps(error.instance, ensure_ascii=False)
    # In a union, the member with the value's own type is probably the intended one.
    deeper = [each for each in error.context if each.validator != "type" or each.relative_path]
    if error.validator == "type" or (error.context and not deeper):
        expected = [each.validator_value for each in error.context] or error.validator_value
        expected = " or ".join(map(str, expected)) if isinstance(expected, list) else expected
        message = f"expected {expected}, got {given if len(given) < 60 else type(error.instance).__name__}"
    elif len({each.relative_schema_path[0] for each in deeper if each.relative_schema_path}) == 1:
        return [line for each in deeper[:MAX_LINES] for line in _lines(each)]
    elif len(given) > 60:
        message = message.replace(repr(error.instance), "the value")
    return [f"{'.'.join(path) or 'input'}: {message[:300]}"]
