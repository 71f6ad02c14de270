"""The folders into which launchers fetch a server. The server then runs with that folder as its HOME.

A fetch can reach the registry, so it must not use any file that the server could have written. Each fetch therefore
starts in a new folder, and the record of the current folder is kept where no worker can reach it. After the fetch, the
data that the server stored in the previous folder is moved over.
"""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lulu.errors import LuluError
from lulu.storage import documents, files
from lulu.storage.home import Home
from lulu_sandbox import folders

RECORD, HOME = "current.json", "home"
# Version 0.1 stored packages in the data folder, beside a marker file with this suffix. `migrate` moves them.
MARKER_SUFFIX = ".fetched"
MADE_BY_LAUNCHERS = ("cache", "venv", "bundle", ".npm")


class FetchRecord(NamedTuple):
    folder: str
    python: str | None  # The versions of Python that the fetch needed.
    version: str | None  # The fetch's other inputs. If they differ, or this is None, the server is fetched again.


class FetchFolders:
    def __init__(self, home: Home, data_dir: str, command: object) -> None:
        """`command` is hashed into the folder's name, so it holds everything that identifies the package."""
        name = f"launcher-{hashlib.sha256(ascii(command).encode()).hexdigest()[:12]}"
        self._folder = home.fetched(data_dir) / name
        self._folder.mkdir(parents=True, exist_ok=True)
        self.lock = self._folder / "lock"
        self.home = self._folder / HOME  # A link to the current folder, since a server may store paths in its HOME.

    def current(self) -> FetchRecord | None:
        with contextlib.suppress(LuluError, TypeError):
            found = FetchRecord(**documents.read_json(self._folder / RECORD))
            return found._replace(folder=str(self._folder / found.folder))
        return None

    @contextlib.contextmanager
    def new(self) -> Iterator[str]:
        """An empty folder to fetch into. On exit, every folder but the one last given to `keep` is removed."""
        folder = tempfile.mkdtemp(dir=self._folder)
        try:
            yield folder
        finally:
            current = self.current()
            for each in self._folder.iterdir():
                if each.is_dir() and each != self.home and str(each) != (current and current.folder):
                    folders.remove(each)

    def keep(self, fetched: FetchRecord) -> None:
        if earlier := self.current():
            _carry_over(earlier.folder, fetched.folder)
            _carry_over_changes(earlier.folder, fetched.folder, since=_mtime(str(self.home)))
        _make_current(self._folder, fetched._replace(folder=os.path.basename(fetched.folder)))


def migrate(home: Home, data_dir: str) -> None:
    """Adopt the folders of version 0.1. Each needs a new fetch unless it has an empty marker file.

    This happens once, before any of the plugin's servers starts. One could otherwise plant such a folder for another,
    and so get that one's variables.
    """
    try:
        home.fetched(data_dir).mkdir(parents=True)
    except FileExistsError:
        return
    for old in [each for each in Path(data_dir).glob("launcher-" + "[0-9a-f]" * 12) if _is_folder(each)]:
        mark = Path(f"{old}{MARKER_SUFFIX}")
        is_fetched = mark.is_file() and not mark.is_symlink() and not mark.stat().st_size
        (folder := home.fetched(data_dir) / old.name).mkdir(exist_ok=True)
        os.rename(old, moved := folder / "released")
        # The plugin may have put a link there since the check, and a server gets all that its home leads to.
        if not _is_folder(moved):
            moved.unlink()
            continue
        os.symlink(folder / HOME, old)  # The installed scripts have the old path in their `#!` lines.
        _make_current(folder, FetchRecord("released", None, "" if is_fetched else None))


def refetch_at_next_start(home: Home, data_dir: str) -> None:
    """Make each of the plugin's servers fetch its newest package when it next starts."""
    for record in home.fetched(data_dir).glob(f"*/{RECORD}"):
        _write(record, FetchRecord(**documents.read_json(record))._replace(version=None))
    for mark in Path(data_dir).glob(f"*{MARKER_SUFFIX}"):
        with contextlib.suppress(OSError):
            mark.unlink()


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _make_current(folder: Path, fetched: FetchRecord) -> None:
    (folder / HOME).unlink(missing_ok=True)
    (folder / HOME).symlink_to(fetched.folder)
    _write(folder / RECORD, fetched)


def _write(record: Path, fetched: FetchRecord) -> None:
    files.write_atomically(record, json.dumps(fetched._asdict()))


def _carry_over(old: str, new: str) -> None:
    """Move what the server stored in the old folder to the new one.

    Some servers keep data inside their own npm package. There, a file is the server's if it is newer than npm's lock.
    """
    for root, inner, names, source in os.fwalk(old):
        relative = os.path.relpath(root, old)
        if relative == ".":
            names = [name for name in (*inner, *names) if name not in MADE_BY_LAUNCHERS]
            inner[:] = {".npm"} & {*inner}
        elif relative == ".npm":
            names, inner[:] = [], {"_npx"} & {*inner}
        else:
            installed = _mtime(os.path.join(old, *Path(relative).parts[:3], "package-lock.json"))
            names = [name for name in names if _mtime(name, source) > installed]
        _move(names, source, Path(new, relative))


def _carry_over_changes(old: str, new: str, since: int) -> None:
    """Move what the server has written since its fetch, in places that the new fetch has made too.

    An install script may write default settings in the home, and those must not take the place of the user's.
    """
    for root, inner, names, source in os.fwalk(old):
        if root == old:
            inner[:], names = ([name for name in each if name not in MADE_BY_LAUNCHERS] for each in (inner, names))
        changed = [name for name in names if _mtime(name, source) > since]
        _move(changed, source, Path(new, os.path.relpath(root, old)), replacing=True)


def _move(names: list[str], source: int, target: Path, replacing: bool = False) -> None:
    """No link in the new folder is followed. The fetch may have left some."""
    for name in names:
        with contextlib.suppress(OSError), documents.folder_without_links(target, make=True) as folder:
            if replacing or not os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False):
                os.rename(name, name, src_dir_fd=source, dst_dir_fd=folder)


def _mtime(path: str, folder: int | None = None) -> int:
    try:
        return os.lstat(path, dir_fd=folder).st_mtime_ns
    except OSError:
        return 0
