"""Checks on renames and links, which could bring a file under other rules than those of its present path.

A plugin can make a hard link only within one granted folder, and can move a folder only to where the same rules hold.

A move that cannot be allowed fails with EXDEV, as it does between two disks. Programs then copy instead, and each file
of the copy is judged by itself.
"""

import contextlib
import errno
import functools
import itertools
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from typing import NoReturn

from lulu_sandbox.broker import exposure
from lulu_sandbox.broker.access import LINKED_WITHIN, FileAccess, linked_within
from lulu_sandbox.broker.lookup import Pinned
from lulu_sandbox.folders import SHORT_NAME, contents
from lulu_sandbox.paths import PathSet, beneath, holds_any, inside
from lulu_sandbox.protocol import BrokerRules
from lulu_sandbox.sensitive import names, repositories
from lulu_sandbox.sensitive.on_disk import CREDENTIAL
from lulu_sandbox.sensitive.repositories import WorkTree

SYMLINK_PROBE = "testing"  # `git init` makes a link to this name, to learn whether the file system has links.
# How the host names any plugin's lasting folders, and any worker's temporary one.
PLUGINS_FOLDER = re.compile(r".*-[0-9a-f]{12}([0-9a-f]{52})?(\.fetched)?|tmp\w{8}")


class Moves:
    def __init__(self, access: FileAccess, rules: BrokerRules) -> None:
        self._access = access
        self._own = rules["own"]
        self._data = rules["data"]
        self._lulu_home = os.path.dirname(os.path.dirname(self._data))
        self._whole = [root for root in rules["whole"] if inside(root, access.write_roots)]
        self._roots = [rule[0] for rule in (*rules["read"], *rules["write"])]
        self._named_roots = {*self._roots}.difference(rules["parts"]).union(rule[0] for rule in rules["cut_from"])
        self._socket_roots = [rule[0] for rule in rules["sockets"]["unix"]]
        self._by_name = PathSet(rules["read"]), PathSet(rules["write"])

    @functools.cached_property
    def _unguarded_names(self) -> set[str]:
        """The names of the folders in which some plugin can write any file, or could have shipped any."""
        own = {os.path.basename(path).casefold() for path in self._own}
        elsewhere = (root for root in self._named_roots if not inside(root, [self._lulu_home]))
        in_use = {name for root in elsewhere for name in root.casefold().split("/")}
        return {"proc", ".git", ".lulu", *own, *({os.path.basename(self._lulu_home).casefold()} - in_use)}

    def check_rename(self, source: Pinned, target: str) -> None:
        status = source.stat()
        if stat.S_ISREG(status.st_mode):
            ends = source.path, target
            kinds = {(self._is_own(end), self._access.is_guarded(end), self._access.is_named(end)) for end in ends}
            if status.st_nlink > 1 and (len(kinds) > 1 or self._crosses_grants(*ends)):
                _copy_instead("its other name would stay behind")
        elif stat.S_ISDIR(status.st_mode) or stat.S_ISLNK(status.st_mode):
            self._check_folder(source.path, target)
        if inside(target, self._socket_roots) and not inside(source.path, self._socket_roots):
            _copy_instead("it could be a socket")

    def fixture_in(self, folder: str, is_own_socket: Callable[[os.stat_result], bool]) -> str | None:
        """What keeps a folder in its place: a guarded `.git`, a bare repository, or a hidden credential file.

        The configuration may name a hook by its full path. A plugin could move the folder away, change the hook while
        it is unguarded, and move the folder back. A worktree may move if all that it guards stays guarded.
        Another repository in the place of a bare one would likewise leave the hooks of that one's worktrees unguarded.

        A credential file could be moved to a path that the user grants, now or later, with another file in mind. So
        could another program's socket. No grant would let that move, so it raises EXDEV.
        """
        if not self._access.is_guarded(folder) or names.is_in_package(folder):
            return None
        worktrees = []
        for top, inner, files in os.walk(folder):
            inner[:] = [name for name in inner if name not in names.PACKAGE_FOLDERS]
            is_guarded = os.path.lexists(git := f"{top}/.git") and not self._access.may_remove(git)
            if is_guarded and (not WorkTree.at(top).is_linked or self._access.sensitive.is_tied_to_its_place(top)):
                return git
            if os.path.lexists(head := f"{top}/HEAD") and repositories.marks_a_bare_repository(head):
                return folder  # A tag for the HEAD would not help.
            worktrees += [top] if is_guarded else []
            for path in (f"{top}/{name}" for name in (*inner, *files) if CREDENTIAL.search(f"/{name}")):
                if not (self._access.may_read(path) or inside(path, worktrees)):
                    return path
            if not all(map(is_own_socket, _sockets_among(top, files))):
                _copy_instead("it holds another program's socket")
        return None

    def check_hard_link(self, source: Pinned, target: str) -> None:
        """A hard link would expose the file's later content, even after the grant of its first name is revoked."""
        if not (status := source.stat()).st_nlink:
            return
        if source.has_lost_its_name(status):
            _copy_instead("nothing tells where its names are")
        if self._is_own(source.path) and self._is_own(target):
            return
        shared = [root for root in self._whole if inside(source.path, [root]) and inside(target, [root])]
        if not shared or self._is_own(source.path) or self._is_own(target):
            _copy_instead("the two names are under different grants")
        if status.st_nlink > 1 and not ((within := linked_within(source)) and inside(within, shared)):
            _copy_instead("it has a name elsewhere")
        assert sys.platform == "linux"
        try:
            os.setxattr(source.link, LINKED_WITHIN, os.fsencode(min(shared, key=len)))
        except OSError:
            _copy_instead("the link cannot be recorded")

    def may_point(self, link: str, target: str) -> bool:
        """Whether a symbolic link may be made. A link into an unguarded place would lead the user's programs there."""
        if not self._access.is_guarded(link):
            return True
        if repositories.git_folder_of(link):
            return target == SYMLINK_PROBE and bool(repositories.LINK_PROBE.fullmatch(os.path.basename(link)))
        return self.stays_guarded(target, names.is_in_package(link))

    def stays_guarded(self, way: str, from_package: bool = False) -> bool:
        """Whether a link's target, or a path that git may follow through a link, names no unguarded place.

        However links are moved or chained later, one part of the way has to spell the name of such a place.
        """
        barred, steps = set(self._unguarded_names), way.casefold().split("/")
        if ".." in itertools.dropwhile(lambda step: step in ("", ".", ".."), steps):
            return False  # After a link such as /dev/fd, `..` would lead into /proc without naming it.
        if not from_package:
            barred.update(names.PACKAGE_FOLDERS)
        # A grant can bring the name of Lulu's home into use, so the folders in the home must then be told by theirs.
        if os.path.basename(self._lulu_home).casefold() not in barred:
            barred.update(filter(PLUGINS_FOLDER.fullmatch, steps))
        # All of a plugin's lasting folders, those of its fetches too, start with the name of its data folder.
        starts = SHORT_NAME, os.path.basename(self._data).casefold()
        return barred.isdisjoint(steps) and not any(step.startswith(starts) for step in steps)

    def _check_folder(self, source: str, target: str) -> None:
        """The names in a folder are not looked at, so it may only move to where the same rules hold."""
        ends = source, target
        if any(inside(end, self._socket_roots) or holds_any(end, self._socket_roots) for end in ends):
            _copy_instead("it could bring sockets with it")
        if self._guards_at(source) != self._guards_at(target):
            _copy_instead("other names are guarded there")
        if self._access.is_guarded(source) and any(map(repositories.git_folder_of, ends)):
            _copy_instead("git's files are guarded by their place")
        if any(beneath(root, end) for root in self._roots for end in ends):
            _copy_instead("something in it has a grant of its own")
        if self._crosses_grants(*ends) and any(map(_may_be_linked, contents(source))):
            _copy_instead("a file in it has a name that could stay behind")
        if exposure.by_move(self._access, source, target):
            _copy_instead("a link would then lead to what the plugin may not read")

    def _crosses_grants(self, source: str, target: str) -> bool:
        """Whether the user could revoke a grant of one of the two places, and leave that of the other."""
        granted = (root for root in self._access.write_roots if not self._is_own(root))
        return any(inside(source, [root]) != inside(target, [root]) for root in granted)

    def _guards_at(self, folder: str) -> tuple[bool, ...]:
        """A summary of the rules that hold in a folder. It ignores the disk, whose content a plugin controls."""
        samples = (f"{folder}/{name}/" for name in (".ssh", ".envrc", ".git/config"))
        return self._is_own(folder), *(sample in allowed for sample in samples for allowed in self._by_name)

    def _is_own(self, path: str) -> bool:
        return inside(path, self._own)


def _sockets_among(folder: str, files: list[str]) -> Iterator[os.stat_result]:
    for name in files:
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISSOCK((status := os.lstat(f"{folder}/{name}")).st_mode):
                yield status


def _may_be_linked(status: os.stat_result | None) -> bool:
    return status is None or (stat.S_ISREG(status.st_mode) and status.st_nlink > 1)


def _copy_instead(reason: str) -> NoReturn:
    raise OSError(errno.EXDEV, reason)
