"""How much of the disk a worker has taken: its own folders, and the files that it holds open without a name."""

import contextlib
import itertools
import math
import os
import shutil
import stat
import time
from collections.abc import Iterator

from lulu_sandbox import folders, processes

MIB = 1 << 20
SMALLEST_ENTRY = 4096  # Even an empty file takes an inode, of which a disk has only so many.
NEARLY_FULL = MIB
PAUSE = 50  # Wait this many times as long as a measurement took before the next, unless the disk is filling.
STEP_SECONDS = 0.1  # How long the keeper measures before it turns to its other checks.


def is_full(folder: str | os.PathLike[str]) -> bool:
    with contextlib.suppress(OSError):
        usage = shutil.disk_usage(folder)
        return usage.free < NEARLY_FULL <= usage.total  # Some file systems give no figures at all.
    return False


class DiskUse:
    def __init__(self, own: list[str], limit_mb: int) -> None:
        self._own = own
        self._limit = limit_mb * MIB
        self._sizes: Iterator[float] | None = None  # The rest of a measurement that is under way.
        self._began = self._due = 0.0
        self._room = 0.0  # What was left of the limit when the folders were last measured.
        self._free = 0  # What the disk had free then.

    @property
    def is_measuring(self) -> bool:
        return self._sizes is not None

    def is_past_limit(self) -> bool:
        """Measure for a moment, if that is due. A worker decides how long a whole measurement takes."""
        now = time.monotonic()
        if self._sizes is None:
            free = self._free_bytes()
            if self._due and (free == self._free or (now < self._due and self._free - free < self._room)):
                return False
            self._sizes = itertools.chain(_in_folders(self._own), _in_nameless_files())
            self._began, self._room, self._free = now, self._limit, free
        for size in self._sizes:
            self._room -= size
            if self._room < 0 or time.monotonic() - now > STEP_SECONDS:
                return self._room < 0
        self._sizes = None
        self._due = self._began + PAUSE * (time.monotonic() - self._began)
        return False

    def _free_bytes(self) -> int:
        total = 0
        for folder in self._own:  # They may lie on different disks.
            with contextlib.suppress(OSError):
                total += shutil.disk_usage(folder).free
        return total


def _in_folders(own: list[str]) -> Iterator[float]:
    """The bytes that each entry adds. A folder that is nested too deeply exceeds any limit."""
    linked = set()
    for status in itertools.chain.from_iterable(map(folders.contents, own)):
        if status is None:
            yield math.inf
            return
        yield 0 if status.st_ino in linked else max(status.st_blocks * 512, SMALLEST_ENTRY)
        if status.st_nlink > 1:
            linked.add(status.st_ino)


def _in_nameless_files() -> Iterator[float]:
    """The bytes that each descriptor adds."""
    seen = set()
    for pid in processes.descendants(os.getpid()):
        yield 0  # A process may show no descriptor.
        with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                size = 0
                with contextlib.suppress(OSError):
                    status = descriptor.stat()
                    is_counted = (status.st_dev, status.st_ino) in seen or os.readlink(descriptor).startswith("/memfd:")
                    if stat.S_ISREG(status.st_mode) and not (status.st_nlink or is_counted):
                        seen.add((status.st_dev, status.st_ino))
                        size = status.st_blocks * 512
                yield size
