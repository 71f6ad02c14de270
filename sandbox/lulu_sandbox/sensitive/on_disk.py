"""The credential files and autorun files whose names do not give them away.

They are git's own files, the hooks and scripts that its configuration names, and whatever a link with a sensitive name
leads to. Each question looks only at the folders above one path, and once at a bounded number below the top, so the
size of a project does not matter.
"""

import collections
import contextlib
import functools
import math
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from lulu_sandbox.paths import Stamp, ancestors, beneath, fixed_ways_to, inside, link_target, realpath, stamp, ways_to
from lulu_sandbox.sensitive import git_config, names, repositories

CREDENTIAL, AUTORUN = (re.compile(each, re.IGNORECASE) for each in (names.CREDENTIAL_PATTERN, names.AUTORUN_PATTERN))
REMEMBERED = 1000
SEARCHED_ENTRIES = 2000
SEARCHED_ELSEWHERE = 20  # Folders outside the top. Links can lead on through the whole disk.
KEPT_SECONDS = 0.05
CLOCK_TICK_NS = 10_000_000

# Given a folder, returns the paths that it found, and the files and folders that it read to find them.
Search = Callable[[str], tuple[list[str], list[str]]]


class SensitivePaths:
    """`hidden` and `unwritable` each serve a PathSet as its `find_excluded`."""

    def __init__(self, git_settings: Sequence[str], rules: Iterable[Sequence[Any]] = ()) -> None:
        """`git_settings` are the user's and the system's configuration files, and `rules` are those for reading."""
        # A link at the top of one granted folder can lead into another.
        self._granted = {root for root, _, guards in rules if guards and os.path.isdir(root)}
        self._git_settings = git_settings
        self._links_below = functools.lru_cache(REMEMBERED)(links_below)
        self._linked_credentials = _Cached(self._search_for_credentials)
        self._recently_hidden: dict[tuple[str, str], list[str]] = {}
        self._expiry = 0.0
        self._autorun = _Cached(self._search_for_autorun)

    def hidden(self, root: str, path: str) -> list[str]:
        """The targets of links with a credential's name, and the files that Git LFS keeps.

        This runs at every read, so answers are cached briefly. That is safe: a target was readable before its link
        existed.
        """
        if (now := time.monotonic()) > self._expiry:
            self._recently_hidden, self._expiry = {}, now + KEPT_SECONDS
        known = self._recently_hidden
        if (root, "") not in known:
            known[root, ""] = self._linked_beneath(root, {root, *self._granted})
        # Each folder's answer builds on that of the one above it.
        folder, unknown = path.rpartition("/")[0], []
        while (found := known.get((root, folder))) is None:
            unknown.append(folder)
            folder = folder.rpartition("/")[0]
        for folder in reversed(unknown):
            if _is_repository(folder):
                found = [*found, *self._linked_beneath(root, [folder])]
            known[root, folder] = found
        if "/lfs" in path.casefold():  # Few paths have that, so most reads are spared the search.
            return [*found, *(store for store in repositories.lfs_stores(path) if beneath(store, root))]
        return found

    def _linked_beneath(self, root: str, tops: Iterable[str]) -> list[str]:
        return [each for top in tops for each in self._linked_credentials.get(top) if beneath(each, root)]

    def unwritable(self, root: str, path: str) -> list[str]:
        return [*self.hidden(root, path), *(each for each in self.autorun(root, path) if beneath(each, root))]

    def autorun(self, root: str, path: str) -> list[str]:
        found = [each for top in self._granted | _tops(root, path) for each in self._autorun.get(top)]
        return [*found, *repositories.guarded_entries(path)]

    def guarded_by(self, top: str) -> list[str]:
        """The paths to which a work tree's own links and configuration lead."""
        return [*self._autorun.get(top), *self._linked_credentials.get(top)]

    def is_tied_to_its_place(self, top: str) -> bool:
        """Whether a work tree has a sensitive link, or a hook that git finds by a path from outside the tree.

        A relative path in its `.git` ties it too, since that could lead to another repository from elsewhere.
        """
        if not repositories.read_line(f"{top}/.git").startswith("gitdir: /"):
            return True
        start = f"{top}/./"  # Every path that the configuration gives from the top then starts so.
        configured, _ = git_config.configured_paths(start, self._git_settings)
        from_outside = (path for path in configured if not path.startswith(start) or ".." in path.split("/"))
        has_link = any(map(os.path.islink, self.unwritable(top, f"{top}/.git")))
        return has_link or any(inside(way, [top]) for way in ways_to(from_outside))

    def _search_for_autorun(self, top: str) -> tuple[list[str], list[str]]:
        by_name = [entry.path for entry in _entries(top) if AUTORUN.search(f"/{entry.name}/")]
        configured, settings = git_config.configured_paths(top, self._git_settings)
        if self._finds_its_repository_by_a_link(top):
            configured.append(top)
        # A hook is often a link to a script in the work tree.
        folders = [path for path in (*by_name, *configured) if os.path.isdir(path)]
        links = [entry.path for folder in folders for entry in _entries(folder) if entry.is_symlink()]
        links += [link for folder in folders for link in self._links_below(folder)]
        links += [link for link in self._links_below(top) if AUTORUN.search(f"{link.removeprefix(top)}/")]
        sources = [top, *settings, *by_name, *configured]  # A folder of hooks counts even before it exists.
        sources += filter(os.path.isfile, [f"{top}/.git"])
        # A folder in which a command looks for scripts is guarded once it exists.
        above = {folder for path in configured for folder in ancestors(path) if beneath(folder, top)}
        sources += (folder for folder in above if not os.path.lexists(folder))
        links = with_inner_links([*filter(os.path.islink, by_name), *links], top, self._links_below)
        return fixed_ways_to([*configured, *links]), sources

    def _finds_its_repository_by_a_link(self, top: str) -> bool:
        """A plugin could lead such a link to another repository for a while, whose configuration guards other files."""
        pointer = repositories.pointer_at(top)
        steps = ways_to([os.path.join(top, pointer)] if pointer else [])
        return any(os.path.islink(step) and inside(step, self._granted) for step in steps)

    def _search_for_credentials(self, top: str) -> tuple[list[str], list[str]]:
        links = [*(entry.path for entry in _entries(top) if entry.is_symlink()), *self._links_below(top)]
        # A link named `.env` can also lead to a virtual environment, or to the example.
        named = [link for link in links if CREDENTIAL.search(link.removeprefix(top) + "/" * os.path.isdir(link))]
        credentials = (link for link in with_inner_links(named, top, self._links_below) if not _is_public(link))
        return fixed_ways_to(credentials), [top]


def with_inner_links(links: Iterable[str], top: str, search: Callable[[str], list[str]]) -> list[str]:
    """These links, and in turn those that `search` finds in each folder to which one of them leads.

    A folder outside the top counts too, since a link in it can lead back.
    """
    found, searched, elsewhere = [*links], set(), 0
    for link in found:
        if os.path.isdir(link) and not inside(top, [folder := realpath(link)]) and folder not in searched:
            searched.add(folder)
            if beneath(folder, top) or (elsewhere := elsewhere + 1) <= SEARCHED_ELSEWHERE:
                found += search(folder)
    return found


def links_below(top: str, depth: float = math.inf) -> list[str]:
    """The symbolic links nearest to the top, found by a breadth-first search of a limited number of entries."""
    folders, links, budget = collections.deque([(top, 1)]), [], SEARCHED_ENTRIES
    while folders and budget > 0:
        folder, level = folders.popleft()
        for entry in _entries(folder):
            budget -= 1
            if entry.is_symlink():
                links.append(entry.path)
            elif level < depth and entry.is_dir() and entry.name not in (".git", *names.PACKAGE_FOLDERS):
                folders.append((entry.path, level + 1))
    return links


def _is_public(link: str) -> bool:
    return not os.path.isdir(link) and bool(re.fullmatch(names.PUBLIC_PATTERN, os.path.basename(realpath(link))))


def _tops(root: str, path: str) -> set[str]:
    """The granted folder, and the top of each repository that holds the path."""
    tops = set(filter(_is_repository, ancestors(path)))
    return tops if path == root and not os.path.isdir(root) else {root, *tops}


def _is_repository(folder: str) -> bool:
    return os.access(f"{folder}/.git", os.F_OK)


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        yield from entries


class _Findings(NamedTuple):
    paths: list[str]
    stamps: dict[str, Stamp]  # Of all that the search read.
    links: dict[str, str | None]  # The target of each step on the way to the paths, or None if it is no link.

    def still_hold(self) -> bool:
        is_same = all(stamp(path) == taken for path, taken in self.stamps.items())
        return is_same and all(link_target(step) == target for step, target in self.links.items())


class _Cached:
    """Caches a search until a file or folder that it read has changed, or a link on the way to what it found."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._known: dict[str, _Findings] = {}

    def get(self, top: str) -> list[str]:
        if (known := self._known.get(top)) and known.still_hold():
            return known.paths
        if len(self._known) >= REMEMBERED:
            self._known.clear()
        self._known.pop(top, None)
        settled = time.time_ns() - CLOCK_TICK_NS
        found, sources = self._search(top)
        stamps = {path: stamp(path) for path in sources}
        steps = {step for path in found for step in (path, *ancestors(path)) if beneath(step, top)}
        # A stamp shows neither a change during the search, nor a second change within one tick of the kernel's clock.
        if not any(taken and settled < taken[0] <= time.time_ns() for taken in stamps.values()):
            self._known[top] = _Findings(found, stamps, {step: link_target(step) for step in steps})
        return found
