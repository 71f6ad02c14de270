"""Limits a server's tools to the versions that the user has accepted. No I/O.

A description is text that the model follows, and a server can change it while no file of its plugin changes. So
grants.json holds a digest of each accepted tool, and of the server's instructions. If only the words have changed
since, the model gets the accepted ones. A new tool, or one with other fields, is held back.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace

from lulu.calls.tool import ToolSpec
from lulu.permissions.grants import Decisions
from lulu.permissions.tags import Tag
from lulu.plugins.declarations import Declared
from lulu.plugins.scan.snapshot import Plugin
from lulu.remedies import Action, Remedy, with_remedy

INSTRUCTIONS = ""  # The key of the server's instructions among the digests. No tool has an empty name.
WORDS = ("description", "title")
Digests = Mapping[str, str]


def digests(declared: Declared) -> dict[str, str]:
    found = {INSTRUCTIONS: _digest(declared.server.instructions)} if declared.server.instructions else {}
    for tool in declared.tools:
        found[tool.name] = _digest([tool.description, tool.input_schema]) + _digest(tool.details)
    return found


def changed(declared: Declared, accepted: Digests) -> list[str]:
    """The names that are new or changed. Digests are compared by prefix, since older ones lack the second half."""
    current = digests(declared)
    return [name for name in current if name not in accepted or not current[name].startswith(accepted[name])]


def part_of(declared: Declared, accepted: Digests, earlier: Declared) -> Declared:
    """The accepted part of a declaration. The accepted wording is taken from `earlier`, if its digest matches."""
    unaccepted, outdated = set(changed(declared, accepted)), set(changed(earlier, accepted))
    originals = {tool.name: tool for tool in earlier.tools if tool.name not in outdated}
    tools = []
    for tool in declared.tools:
        if tool.name not in unaccepted:
            tools.append(tool)
        elif tool.name in originals and _fields(originals[tool.name]) == _fields(tool):
            tools.append(replace(originals[tool.name], timeout=tool.timeout))
    instructions = declared.server.instructions
    if INSTRUCTIONS in unaccepted:
        instructions = "" if INSTRUCTIONS in outdated else earlier.server.instructions
    return replace(declared, tools=tuple(tools), server=replace(declared.server, instructions=instructions))


def why_held_back(tool: str, plugin: Plugin) -> str:
    cause = f"{tool} did not run, since it is new or has changed since the user granted its server."
    return with_remedy(cause, how_to_accept("The user can accept it with", plugin))


def how_to_accept(lead: str, plugin: Plugin) -> Remedy:
    again = tags_to_accept(plugin.decisions)
    return Remedy(lead, Action.GRANT, [plugin.name, *again, *(["--here"] if again[0] in plugin.decisions.here else [])])


def tags_to_accept(decisions: Decisions) -> list[Tag]:
    """The tags whose granting accepts the changes. Project-only grants are left out, so that they are not widened."""
    return [tag for tag in decisions.granted if tag not in decisions.here] or list(decisions.granted)


def _fields(tool: ToolSpec) -> object:
    return _without_words([tool.input_schema, tool.details.get("outputSchema")])


def _without_words(schema: object) -> object:
    if isinstance(schema, dict):
        kept = {key: each for key, each in schema.items() if not (key in WORDS and isinstance(each, str))}
        return {key: _without_words(each) for key, each in kept.items()}
    return [*map(_without_words, schema)] if isinstance(schema, list) else schema


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
