"""Rules about paths, which the host writes and the gate and the broker apply. All paths are absolute and real."""

import contextlib
import errno
import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

IGNORES_CASE = sys.platform == "darwin"
REMEMBERED_NAMES = 4096
NOWHERE = "/proc/0/a link that cannot be followed"  # It never exists, and no grant reaches it.
ANCHOR = ".lulu-anchor"  # No such entry exists. Guarding it keeps a link from taking the place of its folder.

# Given a rule's root and a path beneath it, returns further paths that the rule excludes.
FindExcluded = Callable[[str, str], Iterable[str]]


class PathRule(NamedTuple):
    """Allows the root and all beneath it, except what is in or beneath an excluded path, or is guarded."""

    root: str
    excluded: Sequence[str] = ()
    guarded: str = ""  # A regular expression for sensitive names, searched for in the path below the root.


class PathSet:
    """The paths that some rules allow.

    What is left out is matched in any case, since on some file systems `.ENV` opens `.env`.
    """

    def __init__(self, rules: Iterable[PathRule], find_excluded: FindExcluded | None = None) -> None:
        """`find_excluded` adds exclusions to each rule that has a `guarded` pattern."""
        rules = list(rules)  # JSON may have made a list of each.
        self._whole = tuple(_prefix(root) for root, excluded, guarded in rules if not (excluded or guarded))
        self._partial = [_PartialRule(PathRule(*rule), find_excluded) for rule in rules if any(rule[1:])]

    def __contains__(self, path: str) -> bool:
        return self._allows(path, False, os.path.isdir)

    def holds_file(self, path: str) -> bool:
        """Like `in`, for a path that is known to be a file, whatever has replaced it on disk since."""
        return self._allows(path, False, lambda _: False)

    def _allows(self, path: str, with_contents: bool, is_folder: Callable[[str], bool]) -> bool:
        prefix = _prefix(path)
        if prefix.startswith(self._whole):
            return True
        for rule in self._partial:
            if prefix.startswith(rule.prefix) and rule.allows(path, with_contents, is_folder):
                return True
        return False

    def holds_all_of(self, path: str) -> bool:
        """Whether the path and everything beneath it are allowed, as moving or removing a folder requires."""
        return self._allows(path, True, os.path.isdir)

    def holds_folder(self, path: str) -> bool:
        """Like `in`, for a folder. Some names, such as `.env`, are guarded only for files."""
        return f"{path}/" in self


class _PartialRule:
    def __init__(self, rule: PathRule, find_excluded: FindExcluded | None) -> None:
        self.prefix = _prefix(rule.root)
        self._root = rule.root.rstrip("/")
        self._holes = tuple(map(_folded, rule.excluded))
        self._guarded = rule.guarded
        self._find_excluded = find_excluded if rule.guarded else None

    def allows(self, path: str, with_contents: bool, is_folder: Callable[[str], bool]) -> bool:
        below = path[len(self._root) :]
        if _is_guarded(self._guarded, below) and (_is_guarded(self._guarded, f"{below}/") or not is_folder(path)):
            return False
        holes = self._holes
        if self._find_excluded and (found := self._find_excluded(self._root, path)):
            holes += tuple(map(_folded, found))
        if not holes:
            return True
        folded = _folded(path)
        return not (folded.startswith(holes) or (with_contents and any(hole.startswith(folded) for hole in holes)))


@functools.lru_cache(REMEMBERED_NAMES)
def _is_guarded(pattern: str, path: str) -> bool:
    """The search is slow, and programs open the same files again and again."""
    return bool(pattern and re.search(pattern, path.casefold(), re.IGNORECASE | re.ASCII))


def inside(path: str, roots: Iterable[str]) -> bool:
    return _prefix(path).startswith(tuple(map(_prefix, roots)))


def beneath(path: str, root: str) -> bool:
    """Whether the path is inside the root, and is not the root itself."""
    path, root = _prefix(path), _prefix(root)
    return path != root and path.startswith(root)


def holds_any(root: str, paths: Iterable[str]) -> bool:
    return any(inside(path, [root]) for path in paths)


def ancestors(path: str) -> Iterator[str]:
    """The folders above a path, the nearest first, without the root of the file system."""
    while path := path.rstrip("/").rpartition("/")[0]:
        yield path


def realpath(path: str | os.PathLike[str]) -> str:
    """A path without links to where this one leads, or else one that cannot be opened.

    `os.path.realpath` leaves links unresolved after a loop, or after a link that lies too deep to name. A clone or a
    plugin can so make a path seem to stay in its folder while it leads anywhere.
    """
    with contextlib.suppress(RecursionError):  # A chain of links can have any length.
        try:
            return os.path.realpath(path, strict=True)  # noqa: TID251
        except OSError as error:
            if error.errno == errno.ELOOP:
                return str(error.filename)
            is_too_deep = error.errno == errno.ENAMETOOLONG and len(error.filename) > len(os.path.abspath(path))
        if not is_too_deep and _is_real(real := os.path.realpath(path)):  # noqa: TID251
            return real
    return NOWHERE


def link_target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def ways_to(paths: Iterable[str | os.PathLike[str]]) -> Iterator[str]:
    """Each real path, and every symbolic link on the way to it, since replacing a link redirects the path."""
    for given in paths:
        if _is_real(written := os.fspath(given)):
            yield written
            continue
        pending, links, passed = [written], [], []
        while pending:
            path = pending.pop()
            passed.append(realpath(path))
            for step in filter(os.path.islink, (path, *ancestors(path))):
                folder, name = os.path.split(step)
                link = os.path.join(realpath(folder), name)
                if link not in links:
                    links.append(link)
                    pending.append(os.path.join(os.path.dirname(link), os.readlink(link)))
        real, *targets = passed
        yield from (ways := [real, *links])
        # A linked folder above one of these is no different from any other folder above it. A `..` may leave one.
        yield from (target for target in targets if not any(inside(way, [target]) for way in ways))


def fixed_ways_to(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """What to guard so that these paths keep their meaning: their ways, and an entry in each folder that `..` leaves.

    A link in the place of `tools` would redirect `tools/../hooks`.
    """
    written = [os.fspath(path) for path in paths]
    ways = [*ways_to(written)]
    written += (os.path.join(os.path.dirname(way), target) for way in ways if (target := link_target(way)))
    steps = {step for path in written if ".." in path for step in ancestors(f"{path}/{ANCHOR}") if step.endswith("/..")}
    left = sorted({realpath(os.path.dirname(step)) for step in steps})
    return [*ways, *(f"{folder}/{ANCHOR}" for folder in left if not holds_any(folder, ways))]


def _is_real(path: str) -> bool:
    """Most paths are, and this tells it in a fraction of the time that resolving takes."""
    is_plain = path.startswith("/") and not path.startswith("//") and os.path.normpath(path) == path
    return is_plain and not any(map(os.path.islink, (path, *ancestors(path))))


def _prefix(path: str) -> str:
    prefix = path.rstrip("/") + "/"
    return prefix.casefold() if IGNORES_CASE else prefix


def _folded(path: str) -> str:
    return path.rstrip("/").casefold() + "/"


# A file's ctime, size and inode. Unlike the mtime, the ctime cannot be set back.
Stamp = tuple[int, int, int] | None


def stamp(path: str | os.PathLike[str]) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino
