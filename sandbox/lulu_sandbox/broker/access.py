"""What the policy allows a worker to do with files, and how much of that Landlock allows by itself."""

import errno
import functools
import os
import re
import stat
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from lulu_sandbox.broker import lookup, tree
from lulu_sandbox.broker.homes import Homes
from lulu_sandbox.broker.lookup import DELETED
from lulu_sandbox.broker.notifications import Notification
from lulu_sandbox.broker.reports import Reports
from lulu_sandbox.broker.uses import Uses
from lulu_sandbox.folders import SHORT_NAME
from lulu_sandbox.paths import PathRule, PathSet, inside, realpath
from lulu_sandbox.protocol import Handover
from lulu_sandbox.sensitive.on_disk import SensitivePaths
from lulu_sandbox.sensitive.repositories import marks_a_bare_repository

SHARED_MEMORY = "/dev/shm"
LINKED_WITHIN = "user.lulu.linked_within"  # The attribute that names the granted folder in which a hard link was made.
# Every worker may read the list of process ids and the cgroup limits, but not which processes a cgroup holds.
FACTS = re.compile(r"/proc|/sys/fs/cgroup(/.+)?/((cpu|cpuacct|cpuset|memory|pids)\.[\w.]+|cgroup\.controllers)")
# The kernel recreates the inodes here, so a Landlock rule on one can stop applying.
GENERATED = ("/proc", "/sys")


class LandlockPaths:
    """The paths that Landlock allows for one kind of access. A rule is tied to an inode, and not to a name."""

    def __init__(self, inodes: Mapping[str, Sequence[int]]) -> None:
        self._inodes = {path: tuple(inode) for path, inode in inodes.items() if not path.startswith(GENERATED)}

    def __contains__(self, path: str) -> bool:
        while path:
            if path in self._inodes and self._inodes[path] == _inode(path):
                return True
            path = path.rpartition("/")[0]
        return False


class FileAccess:
    def __init__(self, handover: Handover, reports: Reports) -> None:
        rules, inodes = handover["rules"], handover["inodes"]
        self.sensitive = sensitive = SensitivePaths(rules["git_settings"], [*rules["read"], *rules["cut_from"]])
        self.writable = PathSet(rules["write"], sensitive.unwritable)
        self.landlock_write = LandlockPaths(inodes["write"])
        self.landlock_read = LandlockPaths({**inodes["read"], **inodes["write"]})
        self.landlock_list = LandlockPaths({**inodes["read"], **inodes["write"], **inodes["browse"]})
        self.landlock_run = LandlockPaths({**inodes["read"], **inodes["write"], **inodes["run"]})
        # With a `run` rule, Landlock would let a file be read that the policy hides. See `KernelRules`.
        self.landlock_judges_reads = not inodes["run"]
        self.private_memory = rules["shared_memory"]
        self._readable = PathSet(rules["read"], sensitive.hidden)
        whole = {root for root, excluded, guarded in rules["read"] if not (excluded or guarded)}
        self.granted_to_read = rules["granted_read"]
        self._needing_no_grant = tuple(f"{root}/" for root in whole.difference(self.granted_to_read))
        self._readable_with_sensitive = PathSet(PathRule(*rule[:2]) for rule in rules["read"])
        self._writable_with_sensitive = PathSet(PathRule(*rule[:2]) for rule in rules["write"])
        self._writable_by_name = PathSet(rules["write"])
        self._unguarded = PathSet(rule for rule in rules["write"] if not rule[2])
        self._named = {rule[0] for rule in rules["write"]}.difference(rules["parts"])
        self._whole = rules["whole"]
        self.write_roots = [rule[0] for rule in rules["write"]]
        self._code = rules["code"]
        self._excluded = [path for rule in rules["write"] for path in rule[1]]
        self._fixed = {*rules["own"], os.devnull}
        self._short_names = os.path.join(realpath("/tmp"), SHORT_NAME)
        self._reports = reports
        self._reads = Uses(rules["read"], self.granted_to_read, functools.partial(reports.used, "read"))
        self._writes = Uses(rules["write"], rules["granted_write"], functools.partial(reports.used, "write"))
        self.homes = Homes(rules["home"])

    def may_read(self, path: str, is_file: bool = False) -> bool:
        if path.startswith(GENERATED):
            if process := lookup.IN_PROCESS.match(path):
                return tree.is_own(int(process[1]))
            if FACTS.fullmatch(path):
                return True
        if path.startswith(self._needing_no_grant):
            return True
        holds = self._readable.holds_file if is_file else self._readable.__contains__
        return self._reads.note_if(_holds_even_if_deleted(path, holds), path)

    def may_read_all_of(self, path: str) -> bool:
        return self._readable.holds_all_of(path)

    def may_write(self, path: str) -> bool:
        return self._writes.note_if(_holds_even_if_deleted(path, self.writable.__contains__), path)

    def may_write_by_name(self, path: str) -> bool:
        """Like `may_write`, but it ignores the disk. A plugin can make a file read-only after it has written it."""
        return path in self._writable_by_name

    def may_write_some_of(self, path: str) -> bool:
        """Whether the path lies in a writable folder, or is the folder in which a granted name would be made."""
        return path in self._writable_with_sensitive or path in map(os.path.dirname, self._named)

    def may_make_folder(self, path: str) -> bool:
        """Whether an empty folder can be made or removed here."""
        return self._writes.note_if(self.writable.holds_folder(path) and not self._is_fixed(path), path)

    def may_replace(self, path: str) -> bool:
        """Whether this entry can be made, or be replaced by another."""
        return self._writes.note_if(self.writable.holds_all_of(path) and not self._is_fixed(path), path)

    def _is_fixed(self, path: str) -> bool:
        """Whether it is one of the worker's own folders, or the link by which any worker finds its temporary one."""
        return path in self._fixed or (path.startswith(self._short_names) and os.path.islink(path))

    def may_put_file(self, path: str) -> bool:
        """Whether a file can be put here. Some names, such as `.env`, are allowed only for folders."""
        return self.may_replace(path) and self.writable.holds_file(path)

    def may_remove(self, path: str) -> bool:
        """Whether this entry can be removed or moved away."""
        return self.may_replace(path) and not (self.is_guarded(path) and marks_a_bare_repository(path))

    def is_guarded(self, path: str) -> bool:
        """Whether sensitive files are left out of what may be written here."""
        return path not in self._unguarded

    def is_run(self, path: str) -> bool:
        """Whether a hook, a link or git's configuration leads to this file, so that it runs whatever its name is."""
        return inside(path, self.sensitive.autorun(os.path.dirname(path), path))

    def is_named(self, path: str) -> bool:
        """Whether a write grant names exactly this path."""
        return path in self._named

    def is_in_folder(self, path: str) -> bool:
        """Whether the path lies in a readable folder, even if it is a sensitive file."""
        return path in self._readable_with_sensitive

    def is_all_in_folder(self, path: str) -> bool:
        """Like `is_in_folder`, but nothing beneath the path may be taken out of the grant either."""
        return self._readable_with_sensitive.holds_all_of(path)

    def is_granted(self, path: str) -> bool:
        """Whether the path lies in a writable folder, even if it is a sensitive file."""
        return self._writable_with_sensitive.holds_all_of(path)

    def check_other_names(
        self, call: Notification, file: lookup.Pinned, writing: bool, only_mode: bool = False
    ) -> None:
        """Refuse a file with several hard links if using it could reach beyond the grant.

        If a plugin made a link, the plugin may since have lost its grant of the original name, or that may have become
        protected code. If another program did, the file may be code that runs elsewhere: uv and pnpm share a package's
        files among all its installations.
        """
        if granted_then := linked_within(file):
            if not inside(granted_then, self._whole):
                self.refuse(call, "link", file.path)
            if writing and not only_mode and self._is_read_only(file, granted_then):
                self.refuse(call, "shared", file.path)
        elif writing and self.is_guarded(file.path) and not self.is_named(file.path):
            self.refuse(call, "shared", file.path)

    def _is_read_only(self, file: lookup.Pinned, folder: str) -> bool:
        """Whether one of the file's names in this folder may be read-only. rustc writes through links that it made."""
        if not inside(folder, self.write_roots):
            return True
        status = file.stat()
        places = {*self._code, *(self.sensitive.unwritable(folder, file.path) if self.is_guarded(file.path) else ())}
        places.update(path for path in self._excluded if path in self._readable)
        return any(_may_hold(place, status) for place in places if inside(place, [folder]))

    def redirect(self, path: str) -> str:
        """Prepare a caller's path for look-up. One in /dev/shm is mapped to the worker's private replacement."""
        self.homes.reveal(path)
        if path.startswith(SHARED_MEMORY) and path[len(SHARED_MEMORY) :][:1] in ("", "/"):
            return self.private_memory + path.removeprefix(SHARED_MEMORY)
        return path

    def refuse(self, call: Notification, act: str, path: str) -> NoReturn:
        if os.path.isabs(path):  # A pipe or a socket has no path to grant.
            self._reports.refused(call, act, path)
        raise PermissionError(errno.EACCES, path)


def linked_within(file: lookup.Pinned) -> str | None:
    assert sys.platform == "linux"
    try:
        return os.fsdecode(os.getxattr(file.link, LINKED_WITHIN))
    except OSError:
        return None


def _may_hold(place: str, file: os.stat_result) -> bool:
    """Whether the file is at this place or beneath it. A folder that cannot be searched may hide it."""
    waiting = [place]
    while waiting:
        try:
            status = os.lstat(path := waiting.pop())
            if os.path.samestat(status, file):
                return True
            if stat.S_ISDIR(status.st_mode):
                waiting += (f"{path}/{name}" for name in os.listdir(path))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return True
    return False


def _holds_even_if_deleted(path: str, holds: Callable[[str], bool]) -> bool:
    return holds(path) and (not path.endswith(DELETED) or holds(path.removesuffix(DELETED)))


def _inode(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
