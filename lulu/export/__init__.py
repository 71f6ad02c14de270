"""Puts the enabled bundles into a worktree, for another agent to use."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lulu.bundles import bundle
from lulu.errors import LuluError
from lulu.export import exclude, layout, servers
from lulu.export.worktree import Worktree
from lulu.plugins.lifecycle import PluginStatus
from lulu.plugins.listing import PluginInfo
from lulu.storage.home import Home


@dataclass(frozen=True)
class Exported:
    args: list[str]  # To start the agent with.
    files: list[str]
    removed: list[str]
    notices: list[str]


async def export(home: Home, plugins: Sequence[PluginInfo], agent: str, folder: Path) -> Exported:
    if agent not in layout.SKILLS:
        raise LuluError(f"{agent} is not an agent that Lulu exports to. They are: {', '.join(layout.SKILLS)}.")
    folder = Path(os.path.realpath(folder.expanduser()))
    if not folder.is_dir():
        raise LuluError(f"{folder} is not a folder. Give the worktree that the agent will run in.")
    enabled = [plugin for plugin in plugins if plugin.enabled]
    notices = [
        f"{plugin.name} is left out: {plugin.problem}" for plugin in enabled if plugin.status == PluginStatus.BROKEN
    ]
    paths = [Path(plugin.path) for plugin in enabled if plugin.status != PluginStatus.BROKEN]
    bundles = [bundle.read(path) for path in paths if (path / bundle.MANIFEST).exists()]
    units = [unit for each in bundles for unit in layout.units(each, agent, notices)]
    args = servers.arguments(bundles, agent, folder, units, notices)
    repository = await exclude.find(folder)
    worktree = Worktree(home, folder, repository.tracked if repository else set(), notices)
    files, removed, kept = worktree.apply(
        units, layout.SKILLS[agent].partition("/")[0], {each.name for each in bundles}
    )
    if repository:
        repository.exclude(kept)
    return Exported(args if agent != "claude" or servers.CONFIG in files else [], files, removed, notices)
