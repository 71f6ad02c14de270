"""The tools that `lulu mcp` always lists. They reach any other, also from a client that never lists tools again."""

import json
from collections import defaultdict
from typing import Any

from lulu import limits
from lulu.agent.search import Search, entry_for
from lulu.calls.built_in import BuiltIn
from lulu.calls.context import CallContext
from lulu.calls.tool import TEXT, HostTool, ToolSpec
from lulu.common.display import counted, one_line
from lulu.plugins.declarations import SEPARATOR
from lulu.plugins.listing.listing import PluginInfo
from lulu.plugins.listing.status import PluginStatus
from lulu.remedies import Action, Remedy, with_remedy
from lulu.schemas.adaptation import wire_name
from lulu.serve import for_the_model
from lulu.serve.scope import ServedScope

INDEX_CHARS = 1700  # Claude Code cuts a description at 2,048 characters.
FIND_TOOLS = "lulu_find_tools"
CALL_TOOL = HostTool(
    "lulu_call_tool",
    ToolSpec(
        "lulu_call_tool",
        f"Call a tool that {FIND_TOOLS} has found. If you have that tool under its own name, call it directly instead.",
        {
            "type": "object",
            "properties": {
                "name": TEXT,
                "arguments": {"type": "object", "additionalProperties": True, "description": "As its schema says."},
            },
            "required": ["name"],
            "additionalProperties": False,
        },
    ),
)


class ToolSearch:
    def __init__(self, scope: ServedScope) -> None:
        self._scope = scope
        self.tool = BuiltIn(self.lulu_find_tools, query={**TEXT, "description": "A few words, or a name."})

    async def lulu_find_tools(self, query: str, context: CallContext) -> str:
        """Search all of the user's tools by what they do, including those that were added since this list was made.
        It gives names, descriptions and schemas. Use lulu_call_tool to call one that is not in your list.
        """
        await self._scope.load()
        for plugin in self._best(query, self._scope.waiting):
            if isinstance(plugin, PluginInfo):
                await self._scope.host.ask_unanswered(plugin.name, plugin.missing, context.prompter)
                await self._scope.host.reload(plugin.name)
        best = self._best(query, self._scope.waiting)
        found = [_described(each) for each in best if isinstance(each, HostTool)]
        notes = [self._why_waiting(each) for each in best if isinstance(each, PluginInfo)]
        notes += for_the_model.untrusted(self._scope.host)
        if not found:
            notes += [f"No tool matches. Try other words. {index(self._scope)}", *self._not_ready()]
        return json.dumps({"tools": found, **({"notes": notes} if notes else {})}, ensure_ascii=False)

    def _best(self, query: str, waiting: list[PluginInfo]) -> list[HostTool | PluginInfo]:
        """The best matches among the tools, and among the plugins whose tools are not yet known."""
        tools = self._scope.tools
        plugins = {f"{each.name}{SEPARATOR}": each for each in waiting}
        about_plugins = [(key, " ".join([*each.mcp_servers, each.description])) for key, each in plugins.items()]
        by_name: dict[str, HostTool | PluginInfo] = {**plugins, **{tool.name: tool for tool in tools}}
        search = Search([*map(entry_for, tools), *about_plugins])
        return [by_name[name] for name in search.best(self._scope.own_name(query), limits.FOUND_AT_ONCE)]

    def _why_waiting(self, plugin: PluginInfo) -> str:
        grant = Remedy("The user can allow it with", Action.GRANT, [plugin.name, *plugin.missing])
        advice = with_remedy(f"{plugin.name} has no tools until it is granted something.", grant)
        return for_the_model.leaving_it_to_the_user(advice, self._scope.host)

    def _not_ready(self) -> list[str]:
        plugins = [each for each in self._scope.host.plugins if self._scope.selection.has_all_of(each.name)]
        loading = [each for each in plugins if each.status == PluginStatus.LOADING]
        broken = [each for each in plugins if each.status == PluginStatus.BROKEN]
        notes = [f"The plugin {each.name} is still loading." for each in loading]
        notes += [f"The plugin {each.name} is broken: {each.problem}" for each in broken]
        return notes[: limits.FOUND_AT_ONCE]


def index(scope: ServedScope) -> str:
    """A short account of what can be found: each plugin, with as many of its tools' names as there is room for."""
    names: defaultdict[str, list[str]] = defaultdict(list)
    for tool in scope.tools:
        names[tool.plugin].append(tool.spec.name)
    headings = {f"{plugin} ({counted(len(own), 'tool')})": own for plugin, own in names.items()}
    headings |= {f"{plugin.name} (waits for consent)": [] for plugin in scope.waiting}
    room = INDEX_CHARS // max(len(headings), 1)
    entries = [_entry(heading, own, room) for heading, own in sorted(headings.items())]
    return f"There are: {one_line('; '.join(entries), INDEX_CHARS)}" if entries else "The user has no tools yet."


def _entry(heading: str, names: list[str], room: int) -> str:
    shown: list[str] = []
    for name in names:
        if len(", ".join([heading, *shown, name, "…", ""])) > room:
            return f"{heading}: {', '.join(shown)}, …" if shown else heading
        shown.append(name)
    return f"{heading}: {', '.join(shown)}" if shown else heading


def _described(tool: HostTool) -> dict[str, Any]:
    return {"name": wire_name(tool.name), "description": tool.description, "inputSchema": tool.input_schema}
