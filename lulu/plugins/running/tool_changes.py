"""Records the tools that a server first gives under its grants, and tells the user how they have changed since."""

from collections.abc import Iterator
from typing import Any

from lulu.calls import edits
from lulu.calls.questions import ToolChanges
from lulu.common.diagnostics import logger
from lulu.common.display import one_line, plain
from lulu.errors import LuluError
from lulu.plugins.declarations import Declared
from lulu.plugins.running import accepted
from lulu.plugins.running.runner import Runner
from lulu.remedies import with_remedy

SHOWN = 5
SHOWN_CHARS = 400


def record(runner: Runner) -> None:
    server, plugin = runner.part.server, runner.plugin
    if server and runner.declared and plugin.decisions.granted and server not in plugin.decisions.server_tools:
        try:
            plugin.grants.note_server_tools(plugin.identity, server, accepted.digests(runner.declared))
        except LuluError as error:
            logger.debug("The tools of %s are not recorded: %s", server, error)


def unaccepted(runner: Runner) -> list[dict[str, Any]]:
    """The server's new and changed tools, as it describes them now. Its instructions appear as a nameless tool."""
    if runner.accepted_digests is None or runner.known is None:
        return []
    said = _said(runner.known)
    changed = accepted.changed(runner.known, runner.accepted_digests)
    return [{"server": runner.part.server, "name": name, **said[name]} for name in changed]


def question(runner: Runner) -> ToolChanges | None:
    """The question about the server's changes, with each tool's difference from the version that the user accepted."""
    if not (runner.known and runner.part.server and (changes := unaccepted(runner))):
        return None
    before, now, diffs = _said(runner.last_accepted), _said(runner.known), {}
    for name in (each["name"] for each in changes):
        state = "Changed" if name in (runner.accepted_digests or ()) else "New"
        heading = f"{state} instructions for the model" if name == accepted.INSTRUCTIONS else f"{state} tool {name}"
        old = _as_text(before[name]) if name in before and state == "Changed" else ""
        diffs[heading] = edits.diff_of(old, _as_text(now[name])).removeprefix("-\n")
    plugin = runner.plugin
    return ToolChanges(plugin.name, plugin.identity, runner.part.server, diffs, accepted.digests(runner.known))


def notices(runner: Runner) -> Iterator[str]:
    changes = unaccepted(runner)
    for change in changes[:SHOWN]:
        if (name := change["name"]) == accepted.INSTRUCTIONS:
            what = "has new instructions for the model"
        elif name in (runner.accepted_digests or ()):
            what = f"has changed the description or the fields of its tool {name}"
        else:
            what = f"has the new tool {name}"
        text = one_line(change["description"], SHOWN_CHARS)
        yield f"Since you granted it, its server {change['server']} {what}: {text!r}"
    if changes:
        more = f"{len(changes) - SHOWN} more tools are new or changed. " if len(changes) > SHOWN else ""
        read = f"Read the changes with `lulu plugins show {runner.plugin.name}`"
        yield with_remedy(
            f"{more}The model gets none of this yet. {read}.", accepted.how_to_accept("Accept them with", runner.plugin)
        )


def _said(declared: Declared) -> dict[str, dict[str, Any]]:
    said = {
        tool.name: {"description": tool.description, "input_schema": tool.input_schema, **tool.details}
        for tool in declared.tools
    }
    return {**said, accepted.INSTRUCTIONS: {"description": declared.server.instructions}}


def _as_text(said: dict[str, Any]) -> str:
    """The description, and then a line for each field, so that a difference is short."""
    schema = dict(said.get("input_schema", {}))
    fields = {f"field {name}": field for name, field in schema.pop("properties", {}).items()}
    others = {key: value for key, value in {**said, "input_schema": schema}.items() if key != "description" and value}
    return "\n".join([said["description"], *(f"{key}: {plain(value)}" for key, value in (fields | others).items())])
