"""All the plugins of a home: the latest snapshot, a runner for each part, and the tools that those declare."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from lulu.common.diagnostics import logger
from lulu.permissions.tags import Tag
from lulu.plugins.listing.listing import Listing
from lulu.plugins.running import read_only, tool_changes
from lulu.plugins.running.lifecycle import RunnerState
from lulu.plugins.running.loading import LoadQueue
from lulu.plugins.running.pool import WorkerPool
from lulu.plugins.running.runner import Runner
from lulu.plugins.running.starter import Starter
from lulu.plugins.scan.entries import Entry
from lulu.plugins.scan.project.reader import Member
from lulu.plugins.scan.scanner import Scanner
from lulu.plugins.scan.snapshot import Plugin, Snapshot
from lulu.plugins.tools.index import Index

# A plugin may be edited while it loads. One that rewrites itself at each load must not be followed for ever.
LOAD_ROUNDS = 3


class Catalogue:
    def __init__(self, scanner: Scanner, starter: Starter, pool: WorkerPool, servers: bool) -> None:
        """Without `servers`, no MCP server is started to learn its tools. Those that are cached are still known."""
        self.snapshot = scanner.snapshot
        self.change_count = 0  # Grows with each change to the snapshot or to a runner.
        self.loads = LoadQueue(starter.runtime, self._may_start, starter.progress)
        self.pool = pool
        self.was_skipped = scanner.was_skipped
        starter.redactor.names = lambda: self.listing.names
        self.note_shown, self.shown = starter.note_shown, starter.shown
        self._scanner = scanner
        self._starter = starter
        self._starts_servers = servers
        self._runners: dict[Path, list[Runner]] = {}
        self._closed = False
        self._all_loaded_at = -1  # The last `change_count` at which every runner was loaded.
        self._all_fresh_until = math.inf  # When the first of their lists would then go stale.
        self._index: Index | None = None
        self._partial: Index | None = None
        self._listing: Listing | None = None
        self._failed: list[list[Runner]] | None = None  # Cache: the runners of each plugin with a failed part.

    @property
    def runners(self) -> list[Runner]:
        return [runner for runners in self._runners.values() for runner in runners]

    def runners_of(self, plugin: Plugin) -> Sequence[Runner]:
        return self._runners.get(plugin.path, ())

    @property
    def index(self) -> Index:
        """The tools by name. It is the same object until something changes."""
        if self._index is None:
            self._index = Index(self.runners, self)
        return self._index

    def index_for(self, name: str) -> Index:
        """An index to look this name up in. It leaves out generated tools if it can, since there may be thousands."""
        if self._index is None and any(runner.part.generated for runner in self.runners):
            self._partial = self._partial or Index([each for each in self.runners if not each.part.generated], self)
            if (tool := self._partial.by_name.get(name)) and name in tool.names:
                return self._partial
        return self.index

    @property
    def listing(self) -> Listing:
        """The plugins as users see them. It is the same object until something changes."""
        if self._listing is None:
            home, redactor = self._starter.runtime.home, self._starter.redactor
            self._listing = Listing(self.snapshot, self.index, self.runners_of, home, redactor)
        return self._listing

    def runner_for_one_call(self, runner: Runner, allowed: Iterable[Tag]) -> Runner:
        """A second runner for the same part, whose worker also holds these tags. The caller must retire it."""
        # The paths were real when the user was asked. One that a link has led elsewhere since is left out.
        unmoved = [tag for tag in allowed if runner.plugin.grants.resolve(tag) == tag]
        spec = self._scanner.widened(runner.plugin, unmoved)
        return Runner(runner.plugin, runner.part, self._starter, self.pool, lambda _: None, spec)

    def preview(self, member: Member, copy: Entry | None) -> Plugin:
        """A project's plugin as it would be if it were trusted with these files. It gets no runner."""
        return self._scanner.preview(replace(member, entry=copy))

    def scan(self, lazily: bool = False) -> Snapshot:
        """Read the files and the stores again. This starts no plugin, and kills any worker that has lost access.

        Frequent scans are made `lazily`. They skip most files of a large plugin, whose own calls then check them.
        """
        snapshot = self._scanner.scan(lazily)
        if snapshot is not self.snapshot or self._closed:  # A host that is used after it was closed needs new runners.
            self._closed = False
            self._apply(snapshot)
        self._retry_after_sign_ins()
        return snapshot

    def refresh(self, plugins: Iterable[Plugin] = (), lazily: bool = False) -> Snapshot:
        """Scan only if a store or the files of one of these plugins have changed. Other plugins are not checked."""
        if self._scanner.stores_changed() or any(self._scanner.files_changed(each, lazily) for each in plugins):
            return self.scan()
        return self.snapshot

    async def load(self, names: Sequence[str] | None = None, wait_for_slow: bool = True) -> None:
        """Scan, and wait for these plugins to load, or for all of them."""
        self.scan().require_readable_stores()
        if names is not None:
            await self._load(lambda: self._runners_named(names), wait_for_slow, at_once=len(names) == 1)
        elif self._all_loaded_at != self.change_count or time.time() >= self._all_fresh_until:
            await self._load(lambda: self.runners, wait_for_slow, at_once=False)
            if all(runner.state == RunnerState.LOADED for runner in self.runners):
                self._all_loaded_at = self.change_count
                self._all_fresh_until = min((runner.fresh_until for runner in self.runners), default=math.inf)
            self._starter.cache.note_offered([tool.name for tool in self.index.offered])
        await self._starter.runtime.wait_for_exits()

    async def inspect(self, plugin: Plugin) -> None:
        """Complete the list of what a plugin requests, as far as that can be done without running it."""
        await asyncio.gather(*(part.inspect() for part in plugin.parts))
        self._changed()

    async def enforce(self) -> None:
        """Scan, which kills each worker that has lost some access, and wait until those processes are gone."""
        self.scan()
        await self._starter.runtime.wait_for_exits()

    def restart(self, plugin: Plugin) -> None:
        """Have the plugin load again, though nothing about it has changed."""
        for runner in self._runners.pop(plugin.path, []):
            runner.retire()
        self._apply(self.snapshot)

    def kill(self, plugin: Plugin, reason: str) -> None:
        """Kill the plugin's workers and their running calls. Messages show the reason after the word "because"."""
        for runner in self.pool.runners:
            if runner.plugin.identity == plugin.identity:
                runner.kill(reason)

    async def close(self) -> None:
        for runner in self.pool.runners:
            if runner.part.server and not runner.busy:
                runner.retire()  # It gets a moment in which to end by itself.
            else:
                runner.kill("the host was closed")
        for runner in self.runners:
            runner.retire()
        await self.loads.close()
        self.pool.log_connections()
        self._closed = True
        self._starter.cache.close()
        self._scanner.close()

    async def _load(self, runners: Callable[[], list[Runner]], wait_for_slow: bool, at_once: bool) -> None:
        for round in range(LOAD_ROUNDS):
            wanted = runners()
            self.loads.start(wanted, at_once, retry=wait_for_slow and round == 0)
            await self.loads.wait(wanted, wait_for_slow)
            if self.refresh().error or not any(runner.state == RunnerState.UNLOADED for runner in runners()):
                break

    def _runners_named(self, names: Sequence[str]) -> list[Runner]:
        plugins = [self.snapshot.by_name[name] for name in names if name in self.snapshot.by_name]
        return [runner for plugin in plugins for runner in self.runners_of(plugin)]

    def _may_start(self, runner: Runner) -> bool:
        """A server starts once its requests are answered. Code always may, since only loading shows its requests."""
        return not runner.part.server or (self._starts_servers and not runner.unanswered)

    def _apply(self, snapshot: Snapshot) -> None:
        logger.debug("The scan found %d plugins. %s", len(snapshot.plugins), snapshot.error or "")
        self.snapshot = snapshot
        self.pool.enforce(snapshot)
        earlier, self._runners = self._runners, {}
        for plugin in snapshot.plugins:
            runners = earlier.get(plugin.path, [])
            if runners and all(_is_reusable(runner, plugin) for runner in runners):
                del earlier[plugin.path]
                for runner in runners:
                    runner.plugin = plugin
            else:
                parts = plugin.runnable_parts
                runners = [Runner(plugin, part, self._starter, self.pool, self._runner_changed) for part in parts]
            self._runners[plugin.path] = runners
            if not snapshot.error:
                read_only.record(plugin, runners)
                for runner in runners:
                    tool_changes.record(runner)
        for runners in earlier.values():
            for runner in runners:
                runner.retire()
        self._changed()

    def _retry_after_sign_ins(self) -> None:
        """Replace the runners of failed servers if the user has signed in since, perhaps in another process."""
        if self._failed is None:
            self._failed = [runners for runners in self._runners.values() if any(each.load_error for each in runners)]
        for runners in self._failed:
            for place, old in enumerate(runners):
                if old.load_error and old.sign_in_ids != self._starter.sign_in_ids(old.plugin, old.part):
                    runners[place] = Runner(old.plugin, old.part, self._starter, self.pool, self._runner_changed)
                    old.retire()
                    self._changed()

    def _runner_changed(self, runner: Runner) -> None:
        if runner.state == RunnerState.LOADED and runner in self.runners_of(runner.plugin):
            read_only.record(runner.plugin, self.runners_of(runner.plugin))
            tool_changes.record(runner)
        self._changed()

    def _changed(self) -> None:
        self.change_count += 1
        self._index = self._partial = self._listing = self._failed = None


def _is_reusable(runner: Runner, plugin: Plugin) -> bool:
    old = runner.plugin
    same = old.source is plugin.source and old.identity == plugin.identity and old.spec == plugin.spec
    return same and bool(plugin.runnable_parts) and not runner.retired
