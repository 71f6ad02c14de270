"""Rows as JSON, in a size that a model can read."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any, NotRequired, TypedDict

MOST_ROWS = 1000
MOST_CHARACTERS = 40_000  # Lulu would cut a longer result in the middle of its JSON.
LONGEST_CELL = 2000


class Result(TypedDict):
    columns: list[str]
    rows: list[list[Any]]
    truncated: bool
    rows_changed: NotRequired[int]


def collect(description: Sequence[Any] | None, rows: Iterable[Sequence[Any]], max_rows: int) -> Result:
    if description is None:
        return Result(columns=[], rows=[], truncated=False)
    result = Result(columns=[column[0] for column in description], rows=[], truncated=False)
    room = MOST_CHARACTERS
    for row in rows:
        cells = [plain(value) for value in row]
        room -= len(json.dumps(cells))
        if len(result["rows"]) == max_rows or room < 0:
            result["truncated"] = True
            break
        result["rows"].append(cells)
    return result


def plain(value: object) -> object:
    """What JSON lacks becomes text, so a decimal keeps all its digits."""
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, bytes):
        text = f"\\x{value.hex()}"
    elif isinstance(value, list | dict):
        text = json.dumps(value, default=str, ensure_ascii=False)
    else:
        text = str(value)
    return text if len(text) <= LONGEST_CELL else f"{text[:LONGEST_CELL]}… ({len(text)} characters in all)"
