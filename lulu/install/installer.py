"""Installing, updating, restoring and removing. Each change is staged, and then swapped in whole."""

import asyncio
import contextlib
import filecmp
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lulu import limits
from lulu.errors import LuluError
from lulu.host import ToolHost
from lulu.install import git, lemonlime, marketplace, transaction
from lulu.install.marketplace import Marketplace, Offer
from lulu.install.origin import Origin, examples
from lulu.install.staging import Stage, Staged, duplicate, has_manifest
from lulu.install.versions import Versions
from lulu.mcp import launchers
from lulu.plugins.plugin import Plugin, installed_identity
from lulu.plugins.registry import now
from lulu.plugins.source import together
from lulu_sandbox import folders


@dataclass
class Installed:
    installed: list[str] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)

    @contextlib.contextmanager
    def skipping(self, name: str) -> Iterator[None]:
        try:
            yield
        except LuluError as error:
            self.skipped.append({"name": name, "reason": str(error)})


@dataclass
class Update:
    name: str
    error: str | None = None
    version: str | None = None
    previous: str | None = None
    commit: str | None = None
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Newest:
    name: str
    commit: str | None
    latest: str | None
    error: str | None = None


class Installer:
    def __init__(self, host: ToolHost) -> None:
        self.versions = Versions(host.home)
        self._host = host
        self._swaps = host.world.swaps
        self._records = host.world.registry.records

    async def install(
        self, source: str | Path, *, plugin: str | None = None, ref: str | None = None, copy_links: bool = False
    ) -> Installed:
        """One plugin, turned on; or all that live in a marketplace, turned off, unless `plugin` picks one."""
        origin, report = Origin.given(str(source), ref, copy_links), Installed()
        await self._host.reload()
        with self._staging() as stage:
            top = (await stage.fetcher.fetch(origin)).top
            market = _marketplace(stage, top) if plugin or not has_manifest(top) else None
            if market and not plugin:
                self._land(stage, await self._stage_all(stage, market, origin, report), report, enabled=False)
            else:
                staged = await stage.add(market.origin(market.entry(plugin or ""), origin) if market else origin)
                if plugin and not market and staged.name != plugin:
                    raise LuluError(
                        f"{source} is the one plugin {staged.name}, and no marketplace. Leave out --plugin."
                    )
                self._land(stage, [staged], report, enabled=True)
                if report.skipped:
                    raise LuluError(report.skipped[0]["reason"])
        await self._host.reload()
        return report

    async def browse(self, source: str | Path, ref: str | None = None) -> list[Offer]:
        """What a marketplace offers. Nothing is installed."""
        with self._staging() as stage:
            market = _marketplace(stage, (await stage.fetcher.fetch(Origin.given(str(source), ref))).top)
        if market is None:
            raise LuluError(f"{source} is not a marketplace: it has no {marketplace.FILE}.")
        return market.offers()

    def examples(self) -> list[Offer]:
        """Each installs as `example:NAME`."""
        sources = {name: together(self._host.hooks.lulu_read_plugin(path=path)) for name, path in examples().items()}
        one_file = "A whole plugin in one {} file. It needs no grant."
        return [
            Offer(name, each.description or one_file.format(examples()[name].suffix), each.version, True)
            for name, each in sources.items()
            if each
        ]

    async def import_lemonlime(self) -> Installed:
        """Copy a LemonLime home's plugins, with their sources and states. It is left untouched."""
        report, staged = Installed(), []
        await self._host.reload()
        with self._staging() as stage:
            for name, folder, record in lemonlime.plugins():
                with report.skipping(name):
                    staged.append(lemonlime.stage(stage, folder, record))
            self._land(stage, staged, report)
        await self._host.reload()
        return report

    async def update(self, name: str | None = None) -> list[Update]:
        """One plugin, or all that have a source. Of several, one that fails has an `error` and the rest go on."""
        await self._host.reload()
        names = [name] if name else [each for each, record in self._records().items() if Origin.recorded(record)]
        updates, staged = [], []
        with self._staging() as stage:
            for each in names:
                try:
                    staged.append(await self._stage_update(stage, self._host.catalogue.plugin(each)))
                except LuluError as error:
                    if name:
                        raise
                    updates.append(Update(each, str(error)))
            with self._swaps.exclusive():
                staged = [each for each in staged if each.name in self._records()]  # Not one removed meanwhile.
                updates += [self._compare(each) for each in staged]
                self._swaps.commit(stage.folder, [each.step() for each in staged])
        for plugin in (self._host.catalogue.plugin(each.name) for each in staged):
            launchers.forget_fetched(self._host.world.data_dir(plugin.name, plugin.identity))
        await self._host.reload()
        return updates

    async def outdated(self) -> list[Newest]:
        """Git plugins whose repository has a newer commit, or could not be asked. A pinned one never is."""
        origins = {name: Origin.recorded(record) for name, record in self._records().items()}
        followed = {name: (o.source, o.ref) for name, o in origins.items() if o and git.is_url(o.source) and not o.sha}
        asked = list(set(followed.values()))
        with self._host.progress("Asking for the newest commits", None):
            answers = dict(zip(asked, await asyncio.gather(*(self._latest(*key) for key in asked)), strict=True))
        found = [Newest(name, self._records()[name].get("commit"), *answers[key]) for name, key in followed.items()]
        return [each for each in found if each.error or each.latest != each.commit]

    async def remove(self, name: str) -> None:
        """With its grants and data. Its files are kept as a version to restore; a link's target is left alone."""
        await self._host.reload()
        if not any(plugin.name == name for plugin in self._host.plugins) and self._remove_traces(name):
            return
        plugin = self._host.catalogue.plugin(name)
        with self._staging() as stage, self._swaps.exclusive():
            if not plugin.path.is_symlink() and plugin.path.exists() and not plugin.tree.error:
                self.versions.keep(name, plugin.path, self._records().get(name))
            self._swaps.commit(stage.folder, [transaction.Step(name, plugin.path.name, remove=plugin.identity)])
        await self._host.reload()
        folders.remove(self._host.world.data_dir(name, plugin.identity))

    async def restore(self, name: str) -> None:
        """Put back the version that was last replaced. To restore again undoes that."""
        await self._host.reload()
        kept, record = self.versions.last(name)
        holder = next((plugin for plugin in self._host.plugins if plugin.name == name), None)
        current = self._records().get(name, {}) if holder else record or {}
        if holder and (Path(holder.path).name != kept.name or current.get("source") != (record or {}).get("source")):
            raise LuluError(f"Another plugin now has the name {name}. The kept one is at {kept}.")
        with self._staging() as stage:
            duplicate(kept, transaction.new(stage.folder, kept.name))
            state = {"enabled": current.get("enabled", True), "updatedAt": now()}
            await self.replace(stage.folder, transaction.Step(name, kept.name, record and {**record, **state}))

    async def replace(self, stage: Path, step: transaction.Step) -> None:
        """Swap staged files in, and keep what they replace."""
        with self._swaps.exclusive():
            if (path := self._host.home.plugins / step.entry).exists():
                self.versions.keep(step.name, path, self._records().get(step.name))
            self._swaps.commit(stage, [step])
        await self._host.reload()

    @contextlib.contextmanager
    def _staging(self) -> Iterator[Stage]:
        with self._swaps.staging() as folder:
            yield Stage(self._host, folder)

    async def _stage_all(self, stage: Stage, market: Marketplace, origin: Origin, report: Installed) -> list[Staged]:
        staged, room = [], limits.MARKETPLACE_PLUGINS
        with self._host.progress("Checking plugins", len(market.entries)) as advance:
            for entry in market.entries:
                with report.skipping(entry["name"]):
                    where, alone = market.origin(entry, origin), f"Install it alone, with --plugin {entry['name']}"
                    if not marketplace.is_local(entry):
                        raise LuluError(f"It lives in another repository. {alone}")
                    if (room := room - 1) < 0:
                        raise LuluError(f"At most {limits.MARKETPLACE_PLUGINS} are installed at once. {alone}")
                    staged.append(await stage.add(where))
                advance(1)
        return staged

    def _land(self, stage: Stage, staged: Sequence[Staged], report: Installed, **fields: object) -> None:
        steps = []
        with self._swaps.exclusive():
            taken = {plugin.name: plugin.enabled for plugin in self._host.plugins}
            for each in staged:
                with report.skipping(each.name):
                    if each.name in taken or os.path.lexists(self._host.home.plugins / each.path.name):
                        verb = "update" if taken.get(each.name, True) else "enable"
                        cure = f"Use `lulu plugins {verb} {each.name}`, or remove it first."
                        raise LuluError(f"A plugin named {each.name} is already installed. {cure}")
                    steps.append(each.step(**fields))
            if steps:
                self._swaps.commit(stage.folder, steps)
        report.installed = [step.name for step in steps]

    async def _stage_update(self, stage: Stage, plugin: Plugin) -> Staged:
        origin = Origin.recorded(plugin.record)
        if origin is None:
            raise LuluError(f"{plugin.name} was not installed from a source, so there is nothing to update it from.")
        staged = await stage.add(origin, plugin.name)
        if (staged.name, staged.path.name) != (plugin.name, plugin.path.name):
            raise LuluError(f"Its source now holds {staged.name}, not {plugin.name}. Install that by itself.")
        return staged

    def _compare(self, staged: Staged) -> Update:
        """What an update changes. If that is anything, the present version is kept."""
        record, path = self._records()[staged.name], self._host.home.plugins / staged.path.name
        old, new = _files(path), _files(staged.path)
        update = Update(staged.name, None, staged.record["version"], record.get("version"), staged.record["commit"])
        update.added, update.removed = sorted(new.keys() - old.keys()), sorted(old.keys() - new.keys())
        update.changed = [
            name for name in sorted(old.keys() & new.keys()) if not filecmp.cmp(old[name], new[name], False)
        ]
        if old and (update.added or update.removed or update.changed):
            self.versions.keep(staged.name, path, record)
        return update

    def _remove_traces(self, name: str) -> bool:
        """Of a plugin whose files were deleted by hand. Returns whether it had left any."""
        world = self._host.world
        left = world.grants.identities(name)
        if record := self._records().get(name):
            left.append(installed_identity(record))
            with world.registry.edit() as records:
                records.pop(name, None)
        for identity in left:
            world.forget(identity)
            folders.remove(world.data_dir(name, identity))
        return bool(left)

    async def _latest(self, url: str, ref: str | None) -> tuple[str | None, str | None]:
        try:
            return await git.latest(url, ref, self._host.home.path), None
        except LuluError as error:
            return None, str(error)


def _marketplace(stage: Stage, top: Path) -> Marketplace | None:
    try:
        return Marketplace(top) if (top / marketplace.FILE).exists() else None
    except LuluError as error:
        raise stage.fetcher.reworded(error) from None


def _files(path: Path) -> dict[str, Path]:
    if path.is_file():
        return {path.name: path}
    return {str(file.relative_to(path)): file for file in path.rglob("*") if file.is_file()}
