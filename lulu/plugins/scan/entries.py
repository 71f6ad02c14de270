"""The entries of `plugins/`, read without running them, and read again only when their files change."""

import contextlib
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lulu.common import boundary
from lulu.common.diagnostics import logger
from lulu.common.display import encodable
from lulu.errors import LuluError, describe
from lulu.plugins.files.inventory import file_hash
from lulu.plugins.files.tree import LEFTOVERS, HashFile, Tree
from lulu.plugins.source import Source, name_from
from lulu.storage.home import REGISTRY
from lulu.storage.inotify import Inotify
from lulu.storage.stamps import Watched
from lulu_sandbox.paths import realpath

ReadPlugin = Callable[[Path], Source | None]

FORMS = (
    "A plugin is a .py, .js, .mjs, .ts, .mts, .mcp.json, .openapi.json or .openapi.yaml file, "
    "or a folder with lulu-plugin.json, "
    ".claude-plugin/plugin.json or SKILL.md, or with skills, commands or subagents in their usual places."
)

# Watching pays only for many files, and for a process that looks often.
WORTH_WATCHING = 16
SWEEPS_FIRST = 8
SWEEP_SECONDS = 2  # A full check this often finds what inotify misses: a new hard link, or a new mount.


@dataclass(frozen=True, eq=False)
class Entry:
    """One version of a file or folder in `plugins/`. With neither a source nor an error, it is not a plugin."""

    path: Path
    tree: Tree
    source: Source | None
    error: str | None
    name: str  # The name that it claims.
    place: str  # Its file name, plus the target for a link, so that a redirected link is a new plugin.


class EntryReader:
    def __init__(
        self,
        folder: Path,
        read: ReadPlugin,
        finish_changes: Callable[[list[str]], bool],
        most: float = math.inf,
        hash_large: HashFile = file_hash,
    ) -> None:
        """`finish_changes` gets the folder's names, completes any half-done install, and returns whether it did."""
        self._folder = folder
        self._read = read
        self._most = most
        self._hash_large = hash_large
        self._finish_changes = finish_changes
        self._paths = Watched(folder, self._list)
        self._entries: dict[str, Entry] = {}
        self._trees: dict[str, Tree] = {}  # The latest stamps of each entry, which change even when it is only touched.
        self._inotify = Inotify()
        self._sweeps = 0
        self._next_sweep = 0.0
        self._watched: tuple[int, int] | None = None  # The folder's device and inode. Another may take its path.
        self._unwatched: set[str] = set()

    def entries(self, lazily: bool = False) -> dict[str, Entry]:
        """The entries by name, as the same dictionary until one changes. Each unwatched file costs a stat.

        With `lazily`, a large entry may be skipped, and is then not counted as watched.
        """
        now, inode = time.monotonic(), _device_and_inode(self._folder)
        is_quiet = self._inotify.is_quiet() and inode and inode == self._watched and now < self._next_sweep
        if is_quiet and all(self._trees[name].refreshed(lazily) is self._trees[name] for name in self._unwatched):
            return self._entries
        self._watched = None
        self._sweep(lazily)
        self._sweeps += 1
        if inode and self._sweeps >= SWEEPS_FIRST and sum(each.size for each in self._trees.values()) >= WORTH_WATCHING:
            watched = {name: tree for name, tree in self._trees.items() if tree.can_be_watched(device=inode[0])}
            self._inotify.watch(self._folder, (folder for tree in watched.values() for folder in tree.folders))
            self._unwatched = {name for name, tree in self._trees.items() if tree.was_skipped or name not in watched}
            self._watched, self._next_sweep = inode, now + SWEEP_SECONDS
        return self._entries

    def close(self) -> None:
        self._inotify.close()

    def _sweep(self, lazily: bool) -> None:
        paths = self._paths.get()
        changed = {}
        for name, path in paths.items():
            known = self._trees.get(name)
            tree = known.refreshed(lazily) if known else Tree(path, self._hash_large)
            if tree is not known:
                self._trees[name] = tree
                if known is None or not tree.same_as(known):
                    changed[name] = read_entry(path, tree, self._read)
        if changed or len(paths) != len(self._entries):
            self._entries = {name: changed.get(name) or self._entries[name] for name in paths}
            self._trees = {name: self._trees[name] for name in paths}

    def was_skipped(self, entry: Entry) -> bool:
        return self._trees.get(entry.path.name, entry.tree).was_skipped

    def is_current(self, entry: Entry, lazily: bool) -> bool:
        """Whether this one entry still has the files that were read."""
        name = entry.path.name
        if self._entries.get(name) is not entry:
            return False
        tree = self._trees[name].refreshed(lazily)
        if not tree.same_as(entry.tree):
            return False
        self._trees[name] = tree
        return True

    def _list(self) -> dict[str, Path]:
        try:
            names = os.listdir(self._folder)
            if self._finish_changes(names):
                names = os.listdir(self._folder)
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise LuluError(f"Cannot read the plugins folder: {describe(error)}.") from None
        paths = {name: self._folder / name for name in sorted(names) if not is_ignored(name)}
        if len(paths) > self._most:
            raise LuluError(f"{self._folder} has more than {self._most} plugins, which is the limit.")
        return paths


def _device_and_inode(folder: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(folder)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def read_entry(path: Path, tree: Tree, read: ReadPlugin) -> Entry:
    source, error = None, tree.error
    try:
        _check_link(path, tree)
        source = None if error else read(path)
    except LuluError as failure:
        error = str(failure)
    if source and encodable(path.name) != path.name:
        source, error = None, f"{path}: its name is not UTF-8. Rename it."
    logger.debug("Read %s: %s", path, error or (source.kind if source else "not a plugin"))
    place = f"{path.name} -> {tree.root}" if os.path.islink(path) else path.name
    return Entry(path, tree, source, error, source.name if source else name_from(path), place)


def _check_link(path: Path, tree: Tree) -> None:
    """A worker reads all of its own code, so a pull must not turn a working copy into a link to something else."""
    with contextlib.suppress(OSError):  # It is no link.
        if str(boundary.unmoved(Path(realpath(path.parent)) / os.readlink(path), any_clone=True)) != tree.root:
            raise LuluError(f"{path} changed while it was being read.")


def is_ignored(entry: str) -> bool:
    only_types = entry.endswith((".d.ts", ".d.mts"))
    return only_types or entry.startswith((".", "_", REGISTRY, "node_modules")) or bool(LEFTOVERS.match(entry))


def why_stray(path: Path) -> str | None:
    """A notice for an entry that is no plugin, if it looks as if it were meant to be one."""
    if os.path.exists(path / ".claude-plugin/marketplace.json"):
        return f"{path} is a marketplace. Move it elsewhere, and use: lulu plugins install FOLDER"
    if os.path.isdir(path):
        return (
            f"{path} is not a plugin: a folder needs lulu-plugin.json with index.py, index.js or index.ts, "
            "or .claude-plugin/plugin.json, or skills, commands or subagents in their usual places."
        )
    if path.suffix.lower() in (".cjs", ".cts", ".py", ".js", ".ts") or path.stem.endswith((".py", ".js", ".ts")):
        return f"{path} is not a plugin: a file's name must end in .py, .js, .mjs, .ts, .mts or .mcp.json."
    if path.suffix in (".json", ".yaml", ".yml") and path.stem.lower().endswith(("openapi", "swagger")):
        return f"{path} is not a plugin. Name an OpenAPI description like shop.openapi{path.suffix}."
    return None
