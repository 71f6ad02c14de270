"""Notices cheaply that a plugin's files have changed, so that it is reloaded.

A `Tree`'s digest identifies the code that runs on this machine. Unlike an `Inventory`'s, it covers the path and where
its links lead, and leaves out what editors and tools leave behind.
"""

import fnmatch
import hashlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from lulu import limits
from lulu.errors import LuluError, describe
from lulu.plugins.files.inventory import file_hash
from lulu.plugins.files.walk import Found, walk
from lulu.storage.stamps import is_reliable
from lulu_sandbox.paths import Stamp, realpath, stamp

# What editors and tools leave beside a plugin's files.
LEFTOVERS = re.compile(
    "|".join(
        fnmatch.translate(pattern)
        for pattern in ("*~", "#*#", ".#*", "*.sw[a-px]", "*.tmp", "*.bak", "*.orig", "*.crswap", "4913")
    )
    + r"|.*___jb_(tmp|old)___|\.DS_Store|Thumbs\.db|__pycache__|\.git$|\.venv|\.\w+_cache"
)
# This folder is too large to walk. Its own stamp changes when a package is added or removed.
NODE_MODULES = "node_modules"
LARGE = 200  # A lazy refresh looks only at the top of a tree with this many entries, unless it is due.
PAUSE = 100  # It is due after this many times as long as its last refresh took.
CODE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts")
LARGE_FILE_BYTES = limits.MIB

HashFile = Callable[[str], bytes]


class Tree:
    """A plugin's files at one moment. `error` is set if they could not all be read."""

    def __init__(self, path: Path, hash_large: HashFile = file_hash) -> None:
        """`hash_large` gets the files that take long to read, so that it can remember their hashes."""
        self._path = path
        self._hash_large = hash_large
        self.root = realpath(path)
        self.links = [str(path)] if os.path.islink(path) else []
        self.folder_inode = 0  # Sandbox rules bind to the inode, so a replaced folder needs a new worker.
        self.error: str | None = None
        self.folders: list[str] = []
        self.was_skipped = False  # Whether the latest refresh looked only at its top.
        self._due = 0.0
        self._devices: set[int] = set()
        self._has_hard_links = False
        self._stamps: list[tuple[str, Stamp]] = []
        self._stamps_are_reliable = True
        self._hash = hashlib.sha256(os.fsencode(self.root))
        self._note_stamp(str(path))
        try:
            for found in walk(str(path), self._wanted, is_walked):
                self._add(found)
        except OSError as error:
            self.error = f"Cannot read {describe(error)}."
        except LuluError as error:
            self.error = str(error)
        self._hash.update((self.error or "").encode(errors="replace"))
        self.digest = self._hash.hexdigest()

    def refreshed(self, lazily: bool = False) -> "Tree":
        """Return self if no file has changed, or else a new tree. A folder's stamp shows added and removed entries."""
        start = time.monotonic()
        self.was_skipped = lazily and start < self._due
        for path, taken in self._stamps[:1] if self.was_skipped else self._stamps:
            if stamp(path) != taken:
                return type(self)(self._path, self._hash_large)
        if not self.was_skipped and self.size >= LARGE:
            self._due = start + PAUSE * (time.monotonic() - start)
        return self if self._stamps_are_reliable else type(self)(self._path, self._hash_large)

    def can_be_watched(self, device: int) -> bool:
        """Whether inotify on its folders would see every change. It would miss some through links or mounts."""
        return not (self.error or self.links or self._has_hard_links) and self._devices == {device}

    @property
    def size(self) -> int:
        """How many stats it takes to refresh it."""
        return len(self._stamps)

    def same_as(self, other: "Tree") -> bool:
        return self.digest == other.digest and self.folder_inode == other.folder_inode

    def _wanted(self, name: str) -> bool:
        if LEFTOVERS.match(os.path.basename(name)):
            return False
        # Stamp the entry before reading it, so that one which exceeds a limit is still watched for a fix.
        self._note_stamp(os.path.join(self._path, name))
        return True

    def _note_stamp(self, path: str) -> None:
        taken = stamp(path)
        self._stamps.append((path, taken))
        self._stamps_are_reliable = self._stamps_are_reliable and is_reliable(taken)

    def _add(self, found: Found) -> None:
        name = os.fsencode(found.name)
        self._devices.add(found.status.st_dev)
        self._has_hard_links |= found.is_file and found.status.st_nlink > 1
        if found.is_folder:
            self.folders.append(found.path)
        if found.is_link:
            self.links.append(found.path)
            self._hash.update(name + b" " + os.fsencode(os.readlink(found.path)))
        if found.is_file:
            hash_file = self._hash_large if found.status.st_size >= LARGE_FILE_BYTES else file_hash
            self._hash.update(name + b"\0" + hash_file(found.path))
        elif not found.is_folder:
            self._hash.update(name)
        elif not is_walked(found):
            self._hash.update(f"{found.name!r} {stamp(found.path)}".encode())
        elif not found.name:
            self.folder_inode = found.status.st_ino


def is_walked(folder: Found) -> bool:
    return not folder.is_link and os.path.basename(folder.name) != NODE_MODULES
