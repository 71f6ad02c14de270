"""A full disk. A plugin can fill it through its data folder, and the user must still be able to stop that plugin."""

import os
import shutil
from pathlib import Path

from lulu import limits
from lulu.common.diagnostics import logger
from lulu.storage.home import Home

RESERVE_BYTES = 256 * limits.KIB
NEARLY_FULL_BYTES = limits.MIB


def is_full(home: Home) -> bool:
    return shutil.disk_usage(home.path).free < NEARLY_FULL_BYTES


def keep_reserve(home: Home) -> None:
    """Set some space aside, in a file that `use_reserve` deletes. Call this before any plugin runs."""
    try:
        if not home.reserve.exists() and not is_full(home):
            home.reserve.write_bytes(os.urandom(RESERVE_BYTES))  # A file system could store zeros in no space.
    except OSError as error:
        logger.debug("No space is set aside: %s", error)


def use_reserve(home: Home) -> None:
    """Call this before a change that takes access away."""
    if is_full(home):
        home.reserve.unlink(missing_ok=True)


def size_of(folder: str | Path) -> int:
    """The bytes in a folder's files. A plugin may be changing them, so one that has gone counts for nothing."""
    total, pending = 0, [os.fspath(folder)]
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    else:
                        total += entry.stat(follow_symlinks=False).st_size
        except OSError:
            continue
    return total
