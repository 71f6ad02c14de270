"""Finds the edits in a call's input, so that they can be shown as diffs."""

import difflib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

OLD = re.compile(r"old(_?(string|str|text|content))?", re.IGNORECASE)
LISTS = ("edits", "changes", "replacements")  # A diff does not show its key, and any other key could carry data.
MOST_LINES = 2000  # Comparing more could take seconds, so a longer edit is shown as all old, then all new.


class ShownInput(NamedTuple):
    """A call's input, split into diffs and other values. Nothing is left out, since the user approves what they see."""

    values: dict[str, Any]
    diffs: list[str]


def separate(input: Mapping[str, Any]) -> ShownInput:
    """Turn the edits into diffs. An edit is a pair such as `old_string` and `new_string`, alone or in a list."""
    values, diffs = dict(input), []
    for key, value in input.items():
        new = f"new{key[3:]}"
        if OLD.fullmatch(key) and isinstance(value, str) and isinstance(values.get(new), str):
            diffs.append(diff_of(values.pop(key), values.pop(new)))
        elif key in LISTS and value and isinstance(value, list) and all(isinstance(item, dict) for item in value):
            items = [separate(item) for item in value]
            if all(item.diffs and not item.values for item in items):
                del values[key]
                diffs += [diff for item in items for diff in item.diffs]
    return ShownInput(values, diffs)


def diff_of(old: str, new: str) -> str:
    before, after = old.split("\n"), new.split("\n")
    if len(before) + len(after) > MOST_LINES:
        return "\n".join([*(f"-{line}" for line in before), *(f"+{line}" for line in after)])
    lines = []
    for change, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if change == "equal":
            lines += [f" {line}" for line in before[start:end]]
        else:
            lines += [f"-{line}" for line in before[start:end]]
            lines += [f"+{line}" for line in after[new_start:new_end]]
    return "\n".join(lines)
