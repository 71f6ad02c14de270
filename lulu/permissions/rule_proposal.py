"""The approval rule that is proposed for "these arguments".

The rule fixes where a call goes and what it does. It leaves only contents free, such as the text of a message.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

from lulu.permissions import patterns, rules
from lulu.permissions.rules import Rule

# An argument whose name ends in one of these words says where a call goes.
DESTINATIONS = {
    *("to", "cc", "bcc", "recipient", "email", "user", "channel", "room", "chat", "url", "uri", "host", "server"),
    *("team", "project", "owner", "repo", "repository", "spreadsheet", "database", "table", "bucket", "destination"),
    *("file", "webhook", "endpoint", "address", "target"),
}
# An argument whose name ends in one of these words holds only content, or a limit such as a timeout.
CONTENTS = {
    *("message", "text", "body", "content", "subject", "title", "description", "summary", "comment", "note", "string"),
    *("value", "row", "edit", "block", "markdown", "html", "timeout", "second", "limit", "offset", "priority"),
}
# Everyday commands that do the same kind of thing whatever their arguments. Any other is proposed as it was typed.
USUAL_COMMAND = re.compile(
    r"(?:[\w./-]*/)?(?:(?:python[\d.]* -m|uv run|poetry run|npx) )?"
    r"(?:pytest|unittest|mypy|pyright|black|flake8|ruff (?:check|format)|tsc|eslint|prettier|jest|vitest"
    r"|ls|cat|head|tail|wc|grep|echo|git (?:status|diff|log|show|add|commit|switch)|make \w[\w-]*"
    r"|(?:npm|pnpm|yarn|bun) (?:test|run \w[\w:-]*)|(?:cargo|go) (?:build|test|check|clippy|vet|fmt))(?= |\Z)"
)
ADDRESS = re.compile(r"\w+://\S+|[\w.+-]+@[\w.-]+")
LONGEST_VALUE = 120


def propose(tool: str, input: Mapping[str, Any], schema: Mapping[str, Any], folder: str) -> Rule | None:
    """Returns None if no short rule fits. If no argument names a destination, the rule fixes every argument."""
    fields = rules.fields_of(schema)
    values = {key: field.get("default") for key, field in fields.items()} | dict(input)
    values = {key: value for key, value in values.items() if not fields.get(key, {}).get("readOnly")}
    if any(value and _says_where(key, value) for key, value in values.items()):
        values = {key: value for key, value in values.items() if _says_where(key, value) or not _is_content(key)}
    arguments = {key: _pattern(key, value, folder) for key, value in values.items()}
    if any(len(pattern) > LONGEST_VALUE or not re.fullmatch(rules.KEY, key) for key, pattern in arguments.items()):
        return None
    rule = Rule(tool, tuple(sorted(arguments.items())))
    return rule if rule.pins_an_argument and rule.covers(input, schema, folder) else None


def is_about_the_project(rule: Rule) -> bool:
    """A path or a command means something else in another project."""
    return any(patterns.is_path(key) or patterns.is_command(key) for key, _ in rule.arguments)


def _says_where(key: str, value: object) -> bool:
    named = patterns.last_word(re.sub(r"_?(id|Id|ID|name|Name)s?$", "", key))
    is_address = isinstance(value, str) and len(value) <= LONGEST_VALUE and ADDRESS.fullmatch(value)
    is_file = patterns.is_path(key) and key != "cwd"
    return named in DESTINATIONS or patterns.is_command(key) or is_file or bool(is_address)


def _is_content(key: str) -> bool:
    """Any other argument may change what the call does, as `sql`, `method` and `force` do."""
    return (patterns.last_word(key) in CONTENTS or key == "replace_all") and not re.search("sql|query|code", key, re.I)


def _pattern(key: str, value: object, folder: str) -> str:
    if isinstance(value, list):
        value = value[0] if value else None
    exact = patterns.escaped(patterns.spelling(value))
    wider = _wider(key, exact, folder) if isinstance(value, str) else None
    return wider if wider and patterns.matches(wider, value, key, folder) else exact


def _wider(key: str, text: str, folder: str) -> str | None:
    if url := patterns.URL.match(text):
        # On a shared host, the path says whose sheet or webhook it is, so only its last step is left free.
        parent = re.split(r"[?#]", url["rest"])[0].rpartition("/")[0]
        return f"{url['origin']}{parent}/*" if key in ("url", "urls") else None
    if patterns.is_command(key):
        usual = USUAL_COMMAND.match(text)
        return f"{usual[0]} *" if usual else None
    if patterns.is_path(key) and text:
        parent = os.path.relpath(os.path.dirname(os.path.join(folder, text)), folder)
        return None if parent == "." or parent.startswith("..") or text.startswith("~") else f"{parent}/*"
    return None
