"""Writes into a worktree, replacing and removing only what Lulu wrote there and nobody has changed since."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from lulu.manage.export.layout import Unit
from lulu.storage import documents, files
from lulu.storage.files import JsonStore
from lulu.storage.home import Home
from lulu_sandbox.paths import realpath

FILE = {"type": "object", "required": ["plugin", "unit", "digests"]}


class Worktree:
    def __init__(self, home: Home, folder: Path, tracked: Collection[str], notices: list[str]) -> None:
        # The record is in Lulu's home: one in the worktree could be forged by whoever wrote the repository.
        self._store = JsonStore(home.exports, "folders", {"type": "object", "additionalProperties": FILE})
        self._lock = home.path / "export"
        self._folder = folder
        self._tracked = tracked
        self._notices = notices
        self._written: dict[str, Any] = {}

    def apply(
        self, units: Sequence[Unit], scope: str, enabled: Collection[str]
    ) -> tuple[list[str], list[str], list[str]]:
        """Returns the files written, the files removed, and the units now present.

        Files outside the folder `scope` were exported for another agent, and stay as long as their plugin is enabled.
        """
        with files.locked(self._lock):
            self._written = self._store.read().get(str(self._folder), {})
            self._written = {path: entry for path, entry in self._written.items() if self._is_ours(path)}
            wanted = {path: (unit, file) for unit in self._accepted(units) for path, file in unit.files.items()}
            records = {
                path: {"plugin": unit.plugin, "unit": unit.path, "digests": [_digest(file.content)]}
                for path, (unit, file) in wanted.items()
            }
            elsewhere = {
                path: entry
                for path, entry in self._written.items()
                if not path.startswith(f"{scope}/") and entry["plugin"] in {*enabled, ""}
            }
            # Record the old and new digests first, so that after a crash no exported file looks like the user's own.
            pending = {path: self._with_old_digests(path, entry) for path, entry in records.items()}
            self._save({**self._written, **pending})
            removed = sorted(self._written.keys() - wanted.keys() - elsewhere.keys())
            for path in removed:
                self._remove(path)
            for path, (_, file) in wanted.items():
                files.write_without_links(self._folder / path, file.content, file.mode)
            self._save(kept := {**elsewhere, **records})
        return sorted(wanted), removed, sorted({entry["unit"] for entry in kept.values()})

    def _accepted(self, units: Sequence[Unit]) -> list[Unit]:
        accepted: dict[str, Unit] = {}
        for unit in units:
            earlier = accepted.get(unit.path)
            obstacle = f"the plugin {earlier.plugin} gives it too" if earlier else self._obstacle(unit)
            if obstacle:
                owner = f" of {unit.plugin}" if unit.plugin else ""
                self._notices.append(f"{unit.path}{owner} is left out: {obstacle}.")
            else:
                accepted[unit.path] = unit
        return list(accepted.values())

    def _obstacle(self, unit: Unit) -> str | None:
        target = self._folder / unit.path
        if not all(map(self._is_direct, unit.files)) or not unit.path.isprintable():
            return "its path leads through a link, or elsewhere"
        if any(parent.exists() and not parent.is_dir() for parent in target.parents):
            return "a file is in its way"
        ours = any(entry["unit"] == unit.path for entry in self._written.values())
        there = [path for path in unit.files if path in self._tracked or os.path.lexists(self._folder / path)]
        if any(path not in self._written for path in there) or (not ours and any(target.glob("*"))):
            return "the worktree has its own"
        return None

    def _is_direct(self, path: str) -> bool:
        return realpath(self._folder / path) == f"{self._folder}/{path}"

    def _is_ours(self, path: str) -> bool:
        file = self._folder / path
        untouched = (
            self._is_direct(path) and file.is_file() and _digest(file.read_bytes()) in self._written[path]["digests"]
        )
        return untouched and path not in self._tracked

    def _with_old_digests(self, path: str, entry: dict[str, Any]) -> dict[str, Any]:
        return {**entry, "digests": [*entry["digests"], *self._written.get(path, {}).get("digests", [])]}

    def _remove(self, path: str) -> None:
        self._at(Path(path), os.unlink)
        with contextlib.suppress(OSError):
            for parent in Path(path).parents[:-1]:
                self._at(parent, os.rmdir)

    def _at(self, path: Path, act: Callable[..., None]) -> None:
        with documents.folder_without_links(self._folder / path.parent) as folder:
            act(path.name, dir_fd=folder)

    def _save(self, written: dict[str, Any]) -> None:
        with self._store.edit() as folders:
            folders[str(self._folder)] = written


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
