"""Finds the file that a caller's path leads to, and pins it without opening it.

The kernel would resolve /proc/self to the keeper, and would follow the links in /proc to any process's files. So only
paths without links are left to the kernel. This module walks the others, one name at a time.
"""

import ctypes
import errno
import os
import re
import stat
import struct
from typing import Self

from lulu_sandbox import libc
from lulu_sandbox.broker import tree
from lulu_sandbox.broker.notifications import Notification

AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW = -100, 0x100, 0x400
O_PATH = 0o10000000  # Python has this name only on Linux.
OPENAT2, RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS = 437, 2, 4
FOLLOWING, NOT_FOLLOWING = (struct.pack("QQQ", O_PATH | each, 0, RESOLVE_NO_SYMLINKS) for each in (0, os.O_NOFOLLOW))
NOT_THROUGH_A_PROCESS = struct.pack("QQQ", O_PATH, 0, RESOLVE_NO_MAGICLINKS)
NOT_PLAIN = re.compile(r"/\.{0,2}/")  # A `.`, a `..` or an empty step.
MAX_LINKS = 40
PROC_FILE_SYSTEM = 0x9FA0
SET_ID = stat.S_ISUID | stat.S_ISGID
DELETED = " (deleted)"  # The kernel adds this to the path of a file that has been removed.
IN_PROCESS = re.compile(r"/proc/(\d+)(?:/|$)")


class Pinned:
    """A file or folder held by a descriptor. `path` is its real path, and `link` is its path in /proc/self/fd."""

    def __init__(self, descriptor: int, real_path: str = "") -> None:
        self.descriptor = descriptor
        try:
            self.path = real_path or os.readlink(self.link)
        except OSError:
            self.close()
            raise

    @property
    def link(self) -> str:
        return f"/proc/self/fd/{self.descriptor}"

    @property
    def nameless(self) -> bool:
        """Whether it is a pipe or a memfd. Only one of the worker's own descriptors can have led to it."""
        return self.path.startswith("pipe:[") or (self.path.startswith("/memfd:") and not self.stat().st_nlink)

    def stat(self) -> os.stat_result:
        return os.fstat(self.descriptor)

    def has_other_names(self, status: os.stat_result) -> bool:
        """Whether a file has a name besides its path. If it is held under a removed name, any that is left counts."""
        if not (stat.S_ISREG(status.st_mode) and status.st_nlink):
            return False
        return status.st_nlink > 1 or self.has_lost_its_name(status)

    def has_lost_its_name(self, status: os.stat_result) -> bool:
        if not (path := os.readlink(self.link)).endswith(DELETED):
            return False
        return not (os.path.lexists(path) and os.path.samestat(os.lstat(path), status))

    def was_removed(self, status: os.stat_result) -> bool:
        """Whether it is a file that had lost its name when it was pinned. One from O_TMPFILE never had a name."""
        if not self.path.endswith(DELETED) or self.path.endswith(f"/#{status.st_ino}{DELETED}"):
            return False
        return stat.S_ISREG(status.st_mode) and not self.nameless and self.has_lost_its_name(status)

    def is_safe_to_reopen(self, status: os.stat_result) -> bool:
        """A granted folder may hold a device, or a second mount of /proc. The broker opens neither."""
        if stat.S_IFMT(status.st_mode) in (stat.S_IFCHR, stat.S_IFBLK):
            return self.path.startswith("/dev/")
        if os.major(status.st_dev) or f"{self.path}/".startswith("/proc/"):
            return True
        facts = ctypes.create_string_buffer(256)
        libc.call("fstatfs", self.descriptor, ctypes.addressof(facts))
        return bool(struct.unpack_from("l", facts.raw)[0] != PROC_FILE_SYSTEM)

    def close(self) -> None:
        os.close(self.descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)


class PinnedEntry(Pinned):
    """A name in a pinned folder. Nothing need exist under it."""

    def __init__(self, descriptor: int, name: str) -> None:
        super().__init__(descriptor)
        self.name = name
        self.folder = self.path
        self.path = f"{self.folder.removesuffix('/')}/{name}"

    def stat(self) -> os.stat_result:
        return os.stat(self.name, dir_fd=self.descriptor, follow_symlinks=False)

    def exists(self) -> bool:
        return os.access(self.name, os.F_OK, dir_fd=self.descriptor, follow_symlinks=False)


def find(call: Notification, folder: int, path: str, follow: bool = True) -> Pinned:
    """Pin a file. A relative path starts at the caller's descriptor `folder`, and an empty path means `folder`."""
    plain = path.removesuffix("/")
    is_plain = plain.startswith("/") and not NOT_PLAIN.search(f"{plain}/")
    if is_plain and (found := _without_links(AT_FDCWD, path, follow)) is not None:
        return Pinned(found, plain)
    return Pinned(_resolve(call, folder, path, follow))


def find_entry(call: Notification, folder: int, path: str) -> PinnedEntry:
    parent, slash, name = path.rstrip("/").rpartition("/")
    if name in ("", ".", ".."):
        raise OSError(errno.EINVAL, "not the name of an entry")
    entry = PinnedEntry(_resolve(call, folder, f"{parent}{slash}.", follow=True), name)
    if path.endswith("/") and entry.exists() and not stat.S_ISDIR(entry.stat().st_mode):
        entry.close()
        raise NotADirectoryError(errno.ENOTDIR, "not a folder")
    return entry


def exists_without_links(path: str) -> bool:
    """Raises OSError if nothing is there. Returns False if the way leads through a link."""
    if (found := _without_links(AT_FDCWD, path, follow=False)) is not None:
        os.close(found)
    return found is not None


def stays_at(entry: PinnedEntry, start: Pinned, path: str) -> bool:
    """Whether the kernel finds this entry at the path, by a way that the caller cannot change without the broker.

    The links in /proc are no such way, since they follow a process's descriptors and its current folder.
    """
    folder, how = os.fsencode(os.path.dirname(path.rstrip("/")) or "."), NOT_THROUGH_A_PROCESS
    if (found := libc.functions.syscall(OPENAT2, start.descriptor, folder, how, len(how))) < 0:
        return False
    with Pinned(found) as pinned:
        return pinned.path == entry.folder


def _resolve(call: Notification, folder: int, path: str, follow: bool) -> int:
    if path.startswith("/"):
        return _resolve_from(call, AT_FDCWD, path, follow)
    try:
        start = os.open(f"/proc/{call.thread}/{'cwd' if folder == AT_FDCWD else f'fd/{folder}'}", O_PATH)
    except FileNotFoundError:
        raise OSError(errno.EBADF, "no such descriptor") from None
    if not path:
        return start
    try:
        return _resolve_from(call, start, path, follow)
    finally:
        os.close(start)


def _resolve_from(call: Notification, start: int, path: str, follow: bool) -> int:
    found = _without_links(start, path, follow)
    return _walk(call, os.open(".", O_PATH, dir_fd=start), path, follow) if found is None else found


def _without_links(start: int, path: str, follow: bool) -> int | None:
    """Open a path with O_PATH. Returns None if that would follow a link."""
    how = FOLLOWING if follow else NOT_FOLLOWING
    found: int = libc.functions.syscall(OPENAT2, start, path.encode("utf-8", "surrogateescape"), how, len(how))
    if found >= 0:
        return found
    if (error := libc.last_error()).errno != errno.ELOOP:
        raise error
    return None


def _walk(call: Notification, here: int, path: str, follow: bool) -> int:
    """Resolve a path one name at a time, starting at the descriptor `here`, which this function closes."""
    names, links = _names(path), 0
    try:
        while names:
            name = names.pop()
            target = link_target(here, name) if names or follow else None
            flags = O_PATH | os.O_NOFOLLOW
            if target is not None:
                if (links := links + 1) > MAX_LINKS:
                    raise OSError(errno.ELOOP, "too many links")
                folder = os.readlink(f"/proc/self/fd/{here}")
                if (process := IN_PROCESS.match(folder)) is None:
                    names += _names(_for_caller(call, name, target) if folder == "/proc" else target)
                    continue
                if not tree.is_own(int(process[1])):
                    raise PermissionError(errno.EACCES, "another process's file")
                flags = O_PATH
            here, previous = os.open(name, flags, dir_fd=here), here
            os.close(previous)
    except BaseException:
        os.close(here)
        raise
    return here


def _names(path: str) -> list[str]:
    """The steps of a path, last first."""
    first, *rest = path.split("/")
    return [*(name or "." for name in reversed(rest)), first or "/"]


def link_target(folder: int, name: str) -> str | None:
    try:
        return os.readlink(name, dir_fd=folder)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOENT):
            raise
        return None


def _for_caller(call: Notification, name: str, target: str) -> str:
    if name == "self":
        return str(call.process())
    return f"{call.process()}/task/{call.thread}" if name == "thread-self" else target
