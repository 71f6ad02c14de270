"""The copies from which a project's plugins run. Each appears whole, and only once its hash has been checked."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lulu.errors import LuluError, describe
from lulu.plugins.files.inventory import Inventory
from lulu.plugins.files.tree import LEFTOVERS, NODE_MODULES
from lulu.plugins.files.walk import Found
from lulu.storage.files import temporary_folder
from lulu.storage.home import Home
from lulu_sandbox import folders
from lulu_sandbox.paths import realpath

KEPT = 5  # Copies kept besides the trusted one. A call under way may still be running from an older copy.


def files_of(path: Path, as_committed: bool = False) -> Inventory:
    """List a plugin's files, refusing links. Unless `as_committed`, leftovers and node_modules are left out."""

    def wanted(name: str) -> bool:
        base = os.path.basename(name)
        if as_committed or not (LEFTOVERS.match(base) or base == NODE_MODULES):
            return True
        # The pattern is loose, for folders such as .venv311. A file that only looks like a leftover is kept.
        looks_alike = not LEFTOVERS.fullmatch(base) or (Path(base).suffix.startswith(".sw") and base[0] != ".")
        return looks_alike and os.path.isfile(path / name)

    def refuse_link(found: Found) -> Path:
        if found.is_link:
            raise _link(found.path)
        return real / found.name

    if path.is_symlink():
        raise _link(str(path))
    real = Path(realpath(path))
    return Inventory.checked(path, wanted, refuse_link)


class Copies:
    """One project's copies. A copy's path depends on its source, so a lock cannot swap in another source's files."""

    def __init__(self, home: Home, root: Path) -> None:
        self.folder = home.project_copies / _hash(str(root))

    def find(self, name: str, record: Mapping[str, Any]) -> Path | None:
        """The copy for a revision's record, or None if there is none."""
        return next(self._place(name, record).glob("*"), None)

    def add(self, name: str, record: Mapping[str, Any], source: Path, trusted: Mapping[str, Any] | None) -> Path:
        """Copy the files, which must have the record's hash. Old copies are removed, except the `trusted` one."""
        place, as_committed = self._place(name, record), record["file"] is None
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            with temporary_folder(self.folder) as work:
                (draft := Path(work, "draft")).mkdir()
                files_of(source, as_committed).copy_to(draft / source.name)
                if files_of(draft / source.name, as_committed).digest != record["content"]:
                    raise LuluError(f"{source} changed while it was being read. Try again.")
                draft.rename(place)
            older = sorted(place.parent.iterdir(), key=os.path.getmtime)[:-KEPT]
            for each in set(older) - {self._place(name, trusted or {})}:
                folders.remove(each)
        except OSError as error:
            if not self.find(name, record):  # It is no failure if another process has made it meanwhile.
                raise LuluError(f"Cannot copy {source} into Lulu's home ({describe(error)}).") from None
        return place / source.name

    def _place(self, name: str, record: Mapping[str, Any]) -> Path:
        return self.folder / _hash(name) / _hash([record.get(key) for key in ("file", "origin", "commit", "content")])


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _link(path: str) -> LuluError:
    return LuluError(f"{path} is a symbolic link, and a project's plugin may have none. Put the real file there.")
