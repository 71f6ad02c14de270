"""Tools by name. `PLUGIN__TOOL` always works; the short name does while only one plugin gives it."""

from collections import defaultdict
from collections.abc import Iterable

from lulu.plugins.declarations import SEPARATOR
from lulu.plugins.plugin import Plugin
from lulu.plugins.tool import PluginTool, Tool

# The conversation's built-in tools, which keep their names.
RESERVED = frozenset(
    {"search_tools", "read_result", "read_plugin_guide", "read_plugin_source", "propose_plugin"}
    | {"load_skill", "search_skills", "run_subagent", "search_subagents"}
)


class Index:
    def __init__(self, plugins: Iterable[Plugin] = ()) -> None:
        given = [
            (plugin, runner, spec)
            for plugin in plugins
            for runner in plugin.runners
            for spec in (runner.declared.tools if runner.declared else ())
        ]
        self.givers: defaultdict[str, list[str]] = defaultdict(list)
        for plugin, _, spec in given:
            self.givers[spec.name].append(plugin.name)
        self.by_name: dict[str, PluginTool] = {}
        self.by_plugin: defaultdict[Plugin, list[PluginTool]] = defaultdict(list)
        for plugin, runner, spec in given:
            long = f"{plugin.name}{SEPARATOR}{spec.name}"
            shared = len(self.givers[spec.name]) > 1 or spec.name in RESERVED
            tool = PluginTool(long if shared else spec.name, spec, plugin, runner)
            self.by_name[long] = self.by_name[tool.name] = tool
            self.by_plugin[plugin].append(tool)
        # In a stable order, since any change to the tools loses a provider's prompt cache.
        self.offered: list[Tool] = sorted(set(self.by_name.values()), key=lambda tool: tool.name)
