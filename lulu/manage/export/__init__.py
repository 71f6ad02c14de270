"""Puts the enabled bundles into a worktree, for another agent to use."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lulu.common import boundary
from lulu.errors import LuluError
from lulu.formats.bundle import bundle, layouts
from lulu.manage.export import exclude, layout, servers
from lulu.manage.export.worktree import Worktree
from lulu.plugins.listing.listing import PluginInfo
from lulu.plugins.listing.status import PluginStatus
from lulu.plugins.placeholders import DATA, PROJECT, ROOT, Placeholders
from lulu.plugins.scan.snapshot import Plugin, Snapshot
from lulu.storage.home import Home


@dataclass(frozen=True)
class Exported:
    args: list[str]  # The command-line arguments to start the agent with.
    files: list[str]
    removed: list[str]
    notices: list[str]


async def export(home: Home, plugins: Sequence[PluginInfo], agent: str, folder: Path, snapshot: Snapshot) -> Exported:
    if agent not in layout.SKILLS:
        raise LuluError(f"{agent} is not an agent that Lulu exports to. They are: {', '.join(layout.SKILLS)}.")
    folder = boundary.unmoved(os.path.expanduser(folder))
    if not folder.is_dir():
        raise LuluError(f"{folder} is not a folder. Give the worktree that the agent will run in.")
    enabled = [plugin for plugin in plugins if plugin.enabled and plugin.status != PluginStatus.UNTRUSTED]
    notices = [
        f"{plugin.name} is left out: {plugin.problem}" for plugin in enabled if plugin.status == PluginStatus.BROKEN
    ]
    working = [snapshot.plugin(plugin.name) for plugin in enabled if plugin.status != PluginStatus.BROKEN]
    # As in Lulu itself, a name stays with the plugin that was installed first, and a project's plugins come last.
    working.sort(key=lambda plugin: (plugin.member is not None, plugin.rank))
    bundles: list[tuple[bundle.Bundle, Placeholders]] = []
    units: list[layout.Unit] = []
    for each in (each for each in working if layouts.is_bundle(each.path)):
        found, placeholders = _read(each), _placeholders(each, folder, snapshot)
        bundles.append((found, placeholders))
        units += layout.units(found, placeholders, each.spec, agent, folder, notices)
    args = servers.arguments(bundles, agent, folder, units, notices)
    repository = await exclude.find(folder)
    worktree = Worktree(home, folder, repository.tracked if repository else set(), notices)
    files, removed, kept = worktree.apply(
        units, layout.SKILLS[agent].partition("/")[0], {each.name for each, _ in bundles}
    )
    if repository:
        repository.exclude(kept)
    return Exported(args if agent != "claude" or servers.CONFIG in files else [], files, removed, notices)


def _read(plugin: Plugin) -> bundle.Bundle:
    """The bundle under the name that the user knows it by. The one in its manifest may be another plugin's.

    It has only the files that the scan kept, since that leaves out those which may hold credentials.
    """
    found = bundle.read(plugin.path)
    kept = {prompt.path for prompt in (plugin.source.prompts if plugin.source else ())}
    kept |= {part.entry for part in plugin.parts}
    return replace(
        found,
        manifest={**found.manifest, "name": plugin.name},
        prompts=tuple(prompt for prompt in found.prompts if prompt.path in kept),
        servers=tuple(server for server in found.servers if server.place in kept),
    )


def _placeholders(plugin: Plugin, worktree: Path, snapshot: Snapshot) -> Placeholders:
    os.makedirs(plugin.spec.data_dir, exist_ok=True)
    folders = {ROOT: str(plugin.path), DATA: plugin.spec.data_dir, PROJECT: str(worktree)}
    options = [state.option for state in plugin.placeholders.options.values()]
    settings = plugin.spec.settings.settings
    return Placeholders.of(plugin.name, folders, options, settings, snapshot.has_value, plugin.qualified_name)
