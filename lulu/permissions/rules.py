"""Approval rules and limits, as people write them: `TOOL`, `TOOL(KEY=PATTERN, ...)`, or `PLUGIN -> PLUGIN`."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lulu.errors import LuluError, suggestion
from lulu.permissions import patterns

MAX_CHARS = 4096
EVERY_TOOL = "*"
KEY = r"[^\s=,()\"']+"
FLOW = re.compile(r"([^()]+?)\s*(?:->|→)\s*([^()]+)")
CALL = re.compile(r"([^\s(),=]+)\s*(?:\((.*)\))?", re.DOTALL)
# A comma ends a pattern only where another KEY= follows.
ARGUMENT = re.compile(
    rf"""\s*(?P<key>{KEY})\s*=\s*(?:(?P<json>"(?:[^"\\]|\\.)*")|'(?P<quoted>[^']*)'|(?P<bare>.+?))"""
    rf"""\s*(?:,(?=\s*{KEY}\s*=)|\Z)""",
    re.DOTALL,
)
NEEDS_QUOTES = re.compile(rf"""\A[\s"']|\s\Z|\A\Z|,\s*{KEY}\s*=""")
FORMS = "Write TOOL, TOOL(KEY=PATTERN, ...), or PLUGIN -> PLUGIN."
OVERRIDES_CAREFUL_MODE = "with careful mode off for those calls"  # The effect of a rule that pins an argument.


@dataclass(frozen=True)
class Rule:
    """A set of calls to approve, or to limit a tool to. An argument that the rule does not name can have any value."""

    tool: str
    arguments: tuple[tuple[str, str], ...] = ()  # Each key with its pattern, in the order of the keys.

    def __str__(self) -> str:
        return f"{self.tool}({self.conditions})" if self.arguments else self.tool

    @property
    def conditions(self) -> str:
        return ", ".join(f"{key}={_quoted(pattern)}" for key, pattern in self.arguments)

    @property
    def pins_an_argument(self) -> bool:
        return any(patterns.is_fixed(pattern) for _, pattern in self.arguments)

    def covers(self, input: Mapping[str, Any], schema: Mapping[str, Any], folder: str) -> bool:
        """An argument that is left out has its default, or else is null. Relative paths start at `folder`."""
        if not self.suits(schema):  # The call could meet the rule with a value that the tool ignores.
            return False
        fields = fields_of(schema)
        for key, pattern in self.arguments:
            # Go's JSON parser takes `Channel` for `channel`, so a tool may read either.
            spellings = {key, *(other for other in input if other.casefold() == key.casefold() and other not in fields)}
            values = [input.get(each, fields.get(key, {}).get("default")) for each in spellings]
            if not all(patterns.matches(pattern, value, key, folder) for value in values):
                return False
        return True

    def suits(self, schema: Mapping[str, Any]) -> bool:
        """Whether the tool has the rule's arguments. One that declares none may take any, unless a `*` names it."""
        fields = schema.get("properties", {})
        return all(key in fields for key, _ in self.arguments) or not (fields or EVERY_TOOL in self.tool)

    def check(self, schema: Mapping[str, Any]) -> None:
        """Raises LuluError if the rule has a condition that no call to this tool could meet."""
        fields = fields_of(schema)
        for key, pattern in self.arguments:
            if fields and key not in fields:
                hint = suggestion(key, fields) or f" It has: {', '.join(fields)}."
                raise LuluError(f"{self.tool} has no argument {key}.{hint}")
            if pattern in ("*", "null"):
                continue
            if cure := _likely_mistake(key, pattern, fields.get(key, {}).get("type")):
                raise LuluError(f"{key}={pattern} would not match what you mean. {cure}")


@dataclass(frozen=True)
class Flow:
    """Lets a conversation that has seen results of `source` call `target` without careful mode asking."""

    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source} -> {self.target}"


def fits(pattern: str, names: Iterable[str]) -> bool:
    """Whether one of the names fits the pattern, in which `*` stands for any text."""
    wanted = re.compile(".*".join(map(re.escape, pattern.split("*"))))
    return any(map(wanted.fullmatch, names))


def cover(rules: Sequence[Rule], input: Mapping[str, Any], schema: Mapping[str, Any], folder: str) -> bool:
    """Whether one of the rules covers the call, or each command of its pipeline or list is covered by some rule."""

    def is_covered(call: Mapping[str, Any]) -> bool:
        return any(rule.covers(call, schema, folder) for rule in rules)

    if is_covered(input):
        return True
    lines = {
        key: value for key, value in input.items() if rules and patterns.is_command(key) and isinstance(value, str)
    }
    return any(
        len(commands := patterns.simple_commands(line)) > 1
        and all(is_covered({**input, key: command}) for command in commands)
        for key, line in lines.items()
    )


def parse(text: str) -> Rule | Flow:
    text = text.strip()
    if len(text) > MAX_CHARS:
        raise LuluError(f"A rule can have at most {MAX_CHARS:,} characters.")
    if flow := FLOW.fullmatch(text):
        return Flow(flow[1], flow[2])
    if not (call := CALL.fullmatch(text)):
        raise LuluError(f"{text!r} is not a rule. {FORMS}")
    arguments: dict[str, str] = {}
    rest = (call[2] or "").strip()
    while rest:
        if not (found := ARGUMENT.match(rest)):
            raise LuluError(
                f"{text!r} is not a rule. Give each argument its name and a pattern: {call[1]}(KEY=PATTERN)"
            )
        if found["key"] in arguments:
            raise LuluError(f"{text!r} names {found['key']} twice. Write one rule for each pattern.")
        arguments[found["key"]] = _unquoted(found)
        rest = rest[found.end() :]
    return Rule(call[1], tuple(sorted(arguments.items())))


def parse_limit(text: str) -> Rule:
    rule = parse(text)
    if isinstance(rule, Flow) or all(pattern == "*" for _, pattern in rule.arguments):
        raise LuluError(f"{text.strip()!r} would limit nothing. Write a limit as TOOL(KEY=PATTERN, ...).")
    return rule


def fields_of(schema: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    return {key: each if isinstance(each, dict) else {} for key, each in schema.get("properties", {}).items()}


def _likely_mistake(key: str, pattern: str, type: object) -> str | None:
    if type == "object":
        return "That argument is an object, so leave it out."
    if type == "boolean" and pattern not in ("true", "false"):
        return "Write true or false."
    if type in ("integer", "number") and not re.fullmatch(r"[-\d.*]+", pattern):
        return "Write a number."
    if patterns.is_command(key) and pattern.endswith(":*"):
        return f"Write `{pattern[:-2]} *` for any arguments, or `{pattern}*` for names that go on after the colon."
    if key == "url" and "*" in pattern and not patterns.URL.match(pattern):
        return "Write it as a URL, such as https://example.com/*."
    if re.search(r"\*, *[^\s*]+\*", pattern):
        return "Write one rule for each pattern."
    return None


def _quoted(pattern: str) -> str:
    if not pattern.isprintable():
        return json.dumps(pattern)
    return json.dumps(pattern, ensure_ascii=False) if NEEDS_QUOTES.search(pattern) else pattern


def _unquoted(argument: re.Match[str]) -> str:
    if not argument["json"]:
        return argument["bare"] or argument["quoted"]
    try:
        return str(json.loads(argument["json"]))
    except ValueError:
        raise LuluError(f"{argument['json']} is read as a JSON string, so write each backslash twice.") from None
