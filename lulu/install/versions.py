"""The versions of a plugin that an update, a proposal or a removal replaced."""

import errno
import json
import os
import shutil
import urllib.parse
from pathlib import Path

from lulu.errors import LuluError
from lulu.plugins.registry import Record
from lulu.storage import documents, files
from lulu.storage.home import Home
from lulu_sandbox import folders

KEPT = 5  # `restore` takes the last. The others are there to copy from.
NOTE = "version.json"  # This file is written last, so a version that lacks it is incomplete.


class Versions:
    def __init__(self, home: Home) -> None:
        self._home = home

    def keep(self, name: str, number: int, path: Path, record: Record | None) -> None:
        """Move a plugin's files here, so that their size does not matter. After a crash, this can be repeated."""
        folder = self._of(name) / str(number)
        target = folder / "files" / path.name
        if os.path.lexists(path) and not (folder / NOTE).exists():
            folders.remove(folder)
            target.parent.mkdir(parents=True)
            try:
                path.rename(target)
            except OSError as error:
                if error.errno != errno.EXDEV:  # The plugins folder may be a link to another disk.
                    raise
                duplicate(path, target)
        if os.path.lexists(target):
            files.write_atomically(folder / NOTE, json.dumps({"version": 1, "entry": path.name, "record": record}))
            for old in sorted(self._of(name).iterdir())[:-KEPT]:
                folders.remove(old)

    def last(self, name: str) -> tuple[Path, Record | None]:
        note = max(self._of(name).glob(f"*/{NOTE}"), default=None)
        if note is None:
            raise LuluError(f"No earlier version of {name} is kept.")
        fields = documents.read_json(note)
        return note.parent / "files" / fields["entry"], fields["record"]

    def _of(self, name: str) -> Path:
        return self._home.versions / f"of-{urllib.parse.quote(name, safe='', errors='replace')}"


def duplicate(source: Path, target: Path) -> None:
    """Copy a plugin that is already in the home, as it is."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy2(source, target)
