"""All the plugins of a home, kept current at the price of a stat for each of their files."""

import asyncio
import os
from pathlib import Path

import anyio

from lulu.common.progress import Progress
from lulu.errors import LuluError, describe, suggestion
from lulu.install import transaction
from lulu.plugins import absence, listing, registry
from lulu.plugins.absence import NotFound
from lulu.plugins.cache import Cache
from lulu.plugins.index import Index
from lulu.plugins.listing import PluginInfo
from lulu.plugins.names import NameStore
from lulu.plugins.plugin import Plugin, ReadPlugin
from lulu.plugins.prompts import Prompt
from lulu.plugins.runner import Runner, Services
from lulu.plugins.tool import PluginTool
from lulu.plugins.tree import LEFTOVERS, Tree
from lulu.plugins.world import World
from lulu.sandboxing.paths import ways_to
from lulu.sandboxing.runtime import Runtime
from lulu.storage.stamps import Watched

# Loading often waits on something other than the processor.
LOADS_AT_ONCE = max(8, 2 * (os.cpu_count() or 1))


class Catalogue:
    def __init__(self, world: World, runtime: Runtime, read: ReadPlugin, progress: Progress, servers: bool) -> None:
        self.index = Index()
        self.starts_servers = servers
        self._world = world
        self._read = read
        self._services = Services(world, runtime, Cache(world.home.cache), progress)
        self._names = NameStore(world.home.names)
        self._entries = Watched(world.home.plugins, lambda: _entries(world)).get
        self._plugins: dict[str, Plugin] = {}  # By entry.
        self._holders: dict[str, Plugin] = {}  # By name.
        self._code: list[str] = []  # Where plugins' code lies outside the home.
        self._applied: int | None = None  # The version of the world that all of this follows.
        self._listing: list[PluginInfo] | None = None
        self._described: dict[Plugin, PluginInfo] = {}
        self._reloading = asyncio.Lock()

    async def reload(self) -> None:
        async with self._reloading:
            if self._scan() or self._services.news:
                self._applied, self._services.news = None, False
            version = self._world.version()  # After the scan, since a swap writes a plugin's record before its files.
            if version != self._applied:
                self._applied = None  # Stays so if this is interrupted.
                await self._apply(version)
                self._applied = version

    async def close(self) -> None:
        for plugin in self._plugins.values():
            plugin.retire()
        self._applied = None
        self._services.cache.close()

    async def current(self, name: str) -> PluginTool | None:
        """A tool, under the grants of this moment. It waits for a reload only if its own plugin needs one."""
        tool = self.index.by_name.get(name)
        if tool is None or not self._is_current(tool):
            await self.reload()
            return self.index.by_name.get(name)
        return tool

    def plugin(self, name: str) -> Plugin:
        if name not in self._holders:
            hint = suggestion(name, self._holders) or " See them all with: lulu plugins list"
            if giver := self.index.by_name.get(name):
                hint = f" That is a tool of the plugin {giver.plugin}."
            raise LuluError(f"No plugin is named {name}.{hint}")
        return self._holders[name]

    def listing(self) -> list[PluginInfo]:
        """The same list until something changes."""
        if self._listing is None:
            plugins = [plugin for plugin in self._plugins.values() if plugin.source or plugin.problem]
            plugins.sort(key=lambda plugin: (plugin.name, plugin.rival is not None))
            self._described = {plugin: listing.describe(plugin, self.index, self._world) for plugin in plugins}
            self._listing = list(self._described.values())
        return self._listing

    def info(self, name: str) -> PluginInfo:
        """One that is still loading is not in the listing yet."""
        plugin = self.plugin(name)
        self.listing()
        return self._described.get(plugin) or listing.describe(plugin, self.index, self._world)

    def strays(self) -> list[str]:
        """A notice for each entry that looks as if it were meant to be a plugin, and each table meant for one."""
        unread = [plugin.path for plugin in self._plugins.values() if not (plugin.source or plugin.problem)]
        tables = (name for name in self._world.settings().plugins if name not in self._holders)
        return [notice for path in unread if (notice := _stray(path))] + [
            f"{self._world.home.settings}: [plugins.{name}] names no plugin.{hint}"
            for name in tables
            if (hint := suggestion(name, self._holders))
        ]

    def explain_absence(self, name: str) -> NotFound:
        if refusal := self._services.runtime.refusal(self._world.settings().sandbox == "guard"):
            return NotFound(None, "denied", refusal, [])
        return absence.explain(name, self._holders.values(), self.index, self._world)

    def prompts(self) -> list[Prompt]:
        """The skills, commands and subagents of the plugins that are on."""
        sources = [plugin.source for plugin in self._holders.values() if plugin.enabled and plugin.source]
        return [prompt for source in sources for prompt in source.prompts]

    def _is_current(self, tool: PluginTool) -> bool:
        plugin, version = tool.owner, self._world.version()
        if tool.runner not in plugin.runners:
            return False
        if plugin.world_version != version:
            if plugin.follow(self._code, version):
                return False
            self._listing = None
        # A new worker would read the files as they are now.
        return tool.runner.warm or plugin.tree.refreshed().digest == plugin.tree.digest

    def _scan(self) -> bool:
        """Replace each plugin whose content has changed. Returns whether any has."""
        entries, changed = self._entries(), False
        for entry in self._plugins.keys() - entries.keys():
            self._plugins.pop(entry).retire()
            changed = True
        for entry, path in entries.items():
            plugin = self._plugins.get(entry)
            tree = plugin.tree.refreshed() if plugin else Tree(path)
            if plugin and tree.digest == plugin.tree.digest:
                plugin.tree = tree
                continue
            if plugin:
                plugin.retire()
            self._plugins[entry] = Plugin(path, tree, self._services, self._read)
            changed = True
        return changed

    async def _apply(self, version: int) -> None:
        plugins = list(self._plugins.values())
        rivals = [plugin.rival for plugin in plugins]
        self._holders = self._names.assign(plugins)
        code = sorted(set(ways_to(link for plugin in plugins for link in plugin.tree.links)))
        for plugin, rival in zip(plugins, rivals, strict=True):
            if plugin.world_version != version or plugin.rival != rival or code != self._code:
                plugin.follow(code, version)
        self._code = code
        await self._load(
            [r for plugin in plugins for r in plugin.runners if not r.recall() and self._may_start(plugin, r)]
        )
        self.index, self._listing = Index(plugins), None
        self._services.cache.note_offered([tool.name for tool in self.index.offered])
        await self._services.runtime.settle()

    def _may_start(self, plugin: Plugin, runner: Runner) -> bool:
        """Code must run to say what it requests. A server's request is known, so it waits for the answer."""
        return not runner.part.server or (self.starts_servers and not plugin.unanswered(runner))

    async def _load(self, runners: list[Runner]) -> None:
        if not runners:
            return
        waiting = iter(runners)

        async def work() -> None:
            for runner in waiting:
                await runner.load()
                advance(1)

        with self._services.progress("Loading plugins", len(runners)) as advance:
            async with anyio.create_task_group() as group:
                for _ in runners[:LOADS_AT_ONCE]:
                    group.start_soon(work)


def passed_over(entry: str) -> bool:
    return entry.startswith((".", "_", registry.FILE_NAME, "node_modules")) or bool(LEFTOVERS.match(entry))


def _entries(world: World) -> dict[str, Path]:
    folder = world.home.plugins
    try:
        names = sorted(os.listdir(folder))
        if any(name.startswith(transaction.PENDING) for name in names):
            world.swaps.finish_pending()
            names = sorted(os.listdir(folder))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise LuluError(f"Cannot read the plugins folder: {describe(error)}.") from None
    return {name: folder / name for name in names if not passed_over(name)}


def _stray(path: Path) -> str | None:
    if (path / ".claude-plugin/marketplace.json").exists():
        return f"{path} is a marketplace. Move it elsewhere, and use: lulu plugins install FOLDER"
    if path.is_dir():
        return (
            f"{path} is not a plugin: a folder needs lulu-plugin.json with index.py or index.js, "
            "or .claude-plugin/plugin.json."
        )
    if path.suffix.lower() in (".ts", ".cjs", ".py", ".js") or path.stem.endswith((".py", ".js")):
        return f"{path} is not a plugin: a file's name must end in .py, .js or .mjs."
    return None
