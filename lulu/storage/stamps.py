"""Telling that a file has changed, for the price of a stat."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from lulu_sandbox.paths import Stamp, stamp

T = TypeVar("T")

# A second edit within one tick of the file system's clock leaves the same stamp. So a stamp proves the content
# unchanged only if it was older than a tick when the file was read. A time in whole seconds suggests a coarse clock.
FINE_TICK_NS = 50_000_000
COARSE_TICK_NS = 2_000_000_000


def is_reliable(taken: Stamp) -> bool:
    if taken is None:
        return True
    return time.time_ns() - taken[0] > (FINE_TICK_NS if taken[0] % 1_000_000_000 else COARSE_TICK_NS)


class Watched(Generic[T]):
    """A value read from a path, and read again when that changes. It stays the same object until it differs."""

    def __init__(self, path: Path, read: Callable[[], T]) -> None:
        self._path = str(path)
        self._read = read
        self._values: list[T] = []
        self._stamps: list[Stamp] = []  # Empty while the file is too new for its stamp to prove it unchanged.

    def get(self) -> T:
        # Several stores are usually missing, and `access` tells that much sooner than a failing `stat`.
        is_still_missing = None in self._stamps and not os.access(self._path, os.F_OK)
        current = None if is_still_missing else stamp(self._path)
        if current not in self._stamps:
            trusted = [current] if is_reliable(current) else []
            if (value := self._read()) not in self._values:
                self._values = [value]
            self._stamps = trusted
        return self._values[0]
