"""Tools by name. `PLUGIN__TOOL` always works, and the short name does while only one plugin gives it.

An MCP server's tools are `SERVER__TOOL`, and an OpenAPI description's have only the long name.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from lulu.calls.tool import HostTool, ToolSpec
from lulu.plugins.declarations import SEPARATOR
from lulu.plugins.running.runner import Runner
from lulu.plugins.scan.names import name_servers
from lulu.plugins.tools import server_methods
from lulu.plugins.tools.helper_names import RUN_SKILL_COMMAND
from lulu.plugins.tools.tool import PluginTool, ToolCatalogue
from lulu.schemas.adaptation import wire_name

AUTHORING = ("read_plugin_guide", "read_plugin_source", "propose_plugin")
RUN_SCRIPT = "lulu_run_script"
OPTIONAL = (*AUTHORING, RUN_SCRIPT)  # The built-in tools that the user can turn off.
# The built-in tools of a conversation and of `lulu mcp`, which keep their names.
RESERVED = frozenset(
    {"search_tools", "read_result", "lulu_find_tools", "lulu_call_tool", *OPTIONAL}
    | {"load_skill", "search_skills", RUN_SKILL_COMMAND, "run_subagent", "search_subagents"}
)


class Index:
    def __init__(self, runners: Sequence[Runner], catalogue: ToolCatalogue) -> None:
        self.by_name: dict[str, PluginTool] = {}
        self.by_plugin: defaultdict[Path, list[PluginTool]] = defaultdict(list)
        self.disabled: defaultdict[Path, list[PluginTool]] = defaultdict(list)  # Still in `by_name` too.
        self.givers: defaultdict[str, list[str]] = defaultdict(list)  # For a short name, the plugins that give it.
        self.servers: dict[str, Runner] = {}
        self._catalogue = catalogue
        # The user's tools are named first, so that a project's plugins cannot change their names.
        self._add_all([runner for runner in runners if not runner.plugin.member], catalogue.snapshot.own)
        self._add_all([runner for runner in runners if runner.plugin.member], catalogue.snapshot.by_name)
        offered = [tool for tools in self.by_plugin.values() for tool in tools]
        # In a stable order, since any change to the tools loses a provider's prompt cache.
        self.offered: list[HostTool] = sorted(offered, key=lambda tool: tool.name)

    @property
    def on_and_off(self) -> list[PluginTool]:
        """The tools that are offered, and those that the user has turned off."""
        return [tool for tools in (*self.by_plugin.values(), *self.disabled.values()) for tool in tools]

    def _add_all(self, runners: list[Runner], plugins: Collection[str]) -> None:
        self._add_code([runner for runner in runners if not runner.part.server])
        for server, runner in _servers(runners, self.servers, plugins).items():
            self.servers[server] = runner
            for spec in _specs(runner):
                self._add(f"{server}{SEPARATOR}{spec.name}", spec, runner)
            for method in runner.known.server.methods if runner.known else ():
                self._add(f"{server}{SEPARATOR}{method}", server_methods.SPECS[method], runner)
        for tool in self.on_and_off:
            self.by_name.setdefault(f"{tool.plugin}{SEPARATOR}{tool.spec.name}", tool)
            self.by_name.setdefault(wire_name(tool.name), tool)  # The name that providers and clients see.

    def _add_code(self, runners: list[Runner]) -> None:
        given = [(runner, spec) for runner in runners for spec in _specs(runner)]
        for runner, spec in given:
            if not (runner.part.hidden_tools or runner.part.generated):
                for name in {spec.name, wire_name(spec.name)}:  # A tool could otherwise take the other name's calls.
                    self.givers[name].append(runner.plugin.name)
        for runner, spec in given:
            long_name = f"{runner.plugin.name}{SEPARATOR}{spec.name}"
            alone = len(self.givers.get(spec.name, ())) == 1 and spec.name not in RESERVED
            if runner.part.generated or (
                runner.plugin.member and self.by_name.keys() & {spec.name, wire_name(spec.name)}
            ):
                alone = False
            self.by_name.setdefault(long_name, self._add(spec.name if alone else long_name, spec, runner))

    def _add(self, name: str, spec: ToolSpec, runner: Runner) -> PluginTool:
        tool = PluginTool(name, spec, runner, self._catalogue)
        if self.by_name.setdefault(name, tool) is tool and not tool.hidden:
            listed = self.disabled if tool.disabled else self.by_plugin
            listed[runner.plugin.path].append(tool)
        return tool


def _specs(runner: Runner) -> Sequence[ToolSpec]:
    return offered.tools if (offered := runner.offered) else ()


def _servers(runners: Sequence[Runner], taken: Iterable[str], plugins: Collection[str]) -> dict[str, Runner]:
    """Each server by its name. The plugin that was installed first keeps a name that two servers have."""
    in_order = sorted(runners, key=lambda runner: (runner.plugin.rank, runner.plugin.name))
    servers = {(runner.plugin.name, runner.part.server): runner for runner in in_order if runner.part.server}
    return {name: servers[key] for key, name in name_servers(servers, taken, plugins).items()}
