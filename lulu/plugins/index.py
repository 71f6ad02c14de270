"""Tools by name. `PLUGIN__TOOL` always works; the short name does while only one plugin gives it.

An MCP server's tools are `SERVER__TOOL`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from lulu.plugins.declarations import SEPARATOR, ToolSpec
from lulu.plugins.names import name_servers
from lulu.plugins.plugin import Plugin
from lulu.plugins.runner import Runner
from lulu.plugins.tool import HostTool, PluginTool

# The conversation's built-in tools, which keep their names.
RESERVED = frozenset(
    {"search_tools", "read_result", "read_plugin_guide", "read_plugin_source", "propose_plugin"}
    | {"load_skill", "search_skills", "run_skill_command", "run_subagent", "search_subagents"}
)


class Index:
    def __init__(self, plugins: Sequence[Plugin] = ()) -> None:
        self.by_name: dict[str, PluginTool] = {}
        self.by_plugin: defaultdict[Plugin, list[PluginTool]] = defaultdict(list)
        self.givers: defaultdict[str, list[str]] = defaultdict(list)
        self.servers = _servers(plugins)
        self._add_code([(plugin, runner) for plugin in plugins for runner in plugin.runners if not runner.part.server])
        for server, (plugin, runner) in self.servers.items():
            for spec in _specs(runner):
                self._add(PluginTool(f"{server}{SEPARATOR}{spec.name}", spec, plugin, runner))
        for tools in self.by_plugin.values():
            for tool in tools:
                self.by_name.setdefault(f"{tool.plugin}{SEPARATOR}{tool.spec.name}", tool)
        # In a stable order, since any change to the tools loses a provider's prompt cache.
        self.offered: list[HostTool] = sorted(
            (t for tools in self.by_plugin.values() for t in tools), key=lambda t: t.name
        )

    def _add_code(self, runners: list[tuple[Plugin, Runner]]) -> None:
        given = [(plugin, runner, spec) for plugin, runner in runners for spec in _specs(runner)]
        for plugin, runner, spec in given:
            if not runner.part.built_in:
                self.givers[spec.name].append(plugin.name)
        for plugin, runner, spec in given:
            long = f"{plugin.name}{SEPARATOR}{spec.name}"
            alone = len(self.givers.get(spec.name, ())) == 1 and spec.name not in RESERVED
            self._add(tool := PluginTool(spec.name if alone else long, spec, plugin, runner))
            self.by_name[long] = tool

    def _add(self, tool: PluginTool) -> None:
        if self.by_name.setdefault(tool.name, tool) is tool and not tool.hidden:
            self.by_plugin[tool.owner].append(tool)


def _specs(runner: Runner) -> Iterator[ToolSpec]:
    return iter(runner.declared.tools if runner.declared else ())


def _servers(plugins: Sequence[Plugin]) -> dict[str, tuple[Plugin, Runner]]:
    """The plugin that was installed first keeps a name that two servers have."""
    with_servers = [plugin for plugin in plugins if plugin.source and plugin.source.servers]
    with_servers.sort(key=lambda plugin: (plugin.rank, plugin.name))
    running = {(p.name, r.part.server): (p, r) for p in with_servers for r in p.runners if r.part.server}
    names = name_servers(running, (), {plugin.name for plugin in plugins})
    return {name: running[key] for key, name in names.items()}
