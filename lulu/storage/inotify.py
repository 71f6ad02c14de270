"""Learns from Linux that nothing has changed in some folders, for the price of one read.

The kernel queues an event before the write that causes it returns. So an empty queue proves that no write has
finished since it was last emptied. That holds only for file systems that nobody but this kernel changes.
"""

import contextlib
import os
import re
import sys
import weakref
from collections.abc import Iterable
from pathlib import Path

from lulu.common.diagnostics import logger
from lulu_sandbox import libc
from lulu_sandbox.paths import realpath

# From inotify(7): MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE, DELETE_SELF and MOVE_SELF.
CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800
LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "bcachefs", "zfs", "tmpfs", "overlay"}
MOST_FOLDERS = 4096  # Watches are limited for each user, and their editor needs some too.
ESCAPE = re.compile(r"\\([0-7]{3})")


class Inotify:
    """Watches a set of folders. Where watching is not possible, `is_quiet` is always False."""

    def __init__(self) -> None:
        self._descriptor = -1
        self._watches: set[int] = set()
        self._is_complete = False  # Whether each watch was there before the caller last looked at the files.
        self._has_failed = sys.platform != "linux"
        self._closer: weakref.finalize[..., Inotify] | None = None

    def is_quiet(self) -> bool:
        """Whether nothing has changed. After False, the caller must check the files and then call `watch`."""
        was_quiet = self._is_complete
        with contextlib.suppress(BlockingIOError):
            while self._descriptor >= 0 and os.read(self._descriptor, 65_536):
                was_quiet = False
        self._is_complete = was_quiet
        return was_quiet

    def watch(self, root: Path, folders: Iterable[str]) -> None:
        """Watch the root and exactly these folders, which must lie on the root's device."""
        if self._has_failed:
            return
        try:
            self._watch(root, [str(root), *folders])
        except FileNotFoundError:  # A folder has just been removed, so the caller must check again.
            self._is_complete = False
        except OSError as error:
            logger.debug("%s cannot be watched, so its files are looked at each time: %s", root, error)
            self._has_failed = True
            self.close()

    def close(self) -> None:
        if self._closer:
            self._closer()
        self._descriptor, self._watches, self._is_complete = -1, set(), False

    def _watch(self, root: Path, folders: list[str]) -> None:
        if len(folders) > MOST_FOLDERS or file_system_of(root) not in LOCAL:
            raise OSError("it has too many folders, or another machine may change it")
        if self._descriptor < 0:
            self._descriptor = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            self._closer = weakref.finalize(self, os.close, self._descriptor)
        watches = {libc.call("inotify_add_watch", self._descriptor, os.fsencode(each), CHANGES) for each in folders}
        for unneeded in self._watches - watches:
            with contextlib.suppress(OSError):  # The kernel has already dropped the watch of a removed folder.
                libc.call("inotify_rm_watch", self._descriptor, unneeded)
        self._is_complete, self._watches = watches <= self._watches, watches


def file_system_of(path: Path) -> str:
    real, found = Path(realpath(path)), {}
    for line in os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines():
        _, point, kind, *_ = line.split(" ")
        found[Path(ESCAPE.sub(lambda code: chr(int(code[1], 8)), point))] = kind
    return next((found[each] for each in (real, *real.parents) if each in found), "")
