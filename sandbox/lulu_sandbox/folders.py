"""Measuring and removing a folder whose content a plugin chose. The keeper does this too, so it starts no program."""

import contextlib
import os
import stat
from collections.abc import Iterator

MAX_DEPTH = 100  # Each level holds a descriptor.
SHORT_NAME = "lulu-tmp"  # How a link of `short_name` starts, since `mkdtemp` starts its names with "tmp".
MAX_ROUNDS = 10_000


def short_name(scratch: str) -> str:
    """Where the host puts a link to a worker's temporary folder, if that has too long a path."""
    return f"/tmp/lulu-{os.path.basename(scratch)}"


def remove_scratch(scratch: str) -> None:
    with contextlib.suppress(OSError):
        if os.readlink(short_name(scratch)) == scratch:
            os.unlink(short_name(scratch))
    remove(scratch)


def remove(path: str | os.PathLike[str]) -> None:
    """Remove a folder without following links or raising. It may be unreadable, or deeper than a path can name."""
    with contextlib.suppress(OSError), _opened(os.fspath(path), None, relock=False) as top:
        for _ in range(MAX_ROUNDS):
            if not _empty(top, top, depth=0):
                break
        os.rmdir(path)


def size(path: str | os.PathLike[str]) -> int:
    """The bytes in a folder's files."""
    return sum(each.st_size for each in contents(os.fspath(path)) if each and not stat.S_ISDIR(each.st_mode))


def contents(name: str, parent: int | None = None, depth: int = 0) -> Iterator[os.stat_result | None]:
    """The status of each entry at any depth, or None for a folder that lies too deep. Vanished entries are skipped."""
    with contextlib.suppress(OSError), _opened(name, parent, relock=True) as folder, os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                yield entry.stat(follow_symlinks=False)
                if entry.is_dir(follow_symlinks=False):
                    yield from contents(entry.name, folder, depth + 1) if depth < MAX_DEPTH else [None]


def _empty(folder: int, top: int, depth: int) -> bool:
    """Empty a folder, moving what lies too deep to the top. Returns whether that left work for another round."""
    has_moved = False
    for name in os.listdir(folder):
        with contextlib.suppress(OSError):
            if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                os.unlink(name, dir_fd=folder)
                continue
            with _opened(name, folder, relock=False) as inner:
                if depth >= MAX_DEPTH:
                    os.rename(name, os.urandom(8).hex(), src_dir_fd=folder, dst_dir_fd=top)
                    has_moved = True
                    continue
                has_moved |= _empty(inner, top, depth + 1)
            os.rmdir(name, dir_fd=folder)
    return has_moved


@contextlib.contextmanager
def _opened(name: str, parent: int | None, relock: bool) -> Iterator[int]:
    """Open a folder, adding the owner's permissions if they are missing. With `relock`, restore the mode after."""
    mode, needed = os.lstat(name, dir_fd=parent).st_mode, 0o500 if relock else 0o700
    is_locked = stat.S_ISDIR(mode) and mode & needed != needed
    if is_locked:
        _unlock(name, parent)
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield folder
    finally:
        if is_locked and relock:
            os.fchmod(folder, stat.S_IMODE(mode))
        os.close(folder)


def _unlock(name: str, parent: int | None) -> None:
    try:
        os.chmod(name, 0o700, dir_fd=parent, follow_symlinks=False)
    except (NotImplementedError, ValueError):  # The folder has just been replaced by a link.
        raise NotADirectoryError(name) from None
