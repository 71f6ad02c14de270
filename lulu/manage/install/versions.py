"""The versions of a plugin that an update, a proposal or a removal replaced."""

import datetime
import errno
import functools
import hashlib
import json
import os
import urllib.parse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lulu.common.diagnostics import logger
from lulu.errors import LuluError
from lulu.manage.install.baselines import CONTENT, installed_hash
from lulu.plugins.files.inventory import duplicate
from lulu.plugins.scan.registry import Record
from lulu.remedies import Action, Remedy, with_remedy
from lulu.storage import documents, files
from lulu.storage.home import Home
from lulu_sandbox import folders

KEPT = 5  # Versions that hold the user's edits are counted separately, so that later updates do not push them out.
NOTE = "version.json"  # This file is written last, so a version that lacks it is incomplete.
REMOVED = "removed"  # An empty file beside the note.


@dataclass(frozen=True)
class KeptVersion:
    id: str
    replaced: str  # When, in ISO 8601.
    path: Path
    record: Record | None

    @functools.cached_property
    def content(self) -> str:
        try:
            return installed_hash(self.path)
        except OSError:  # An unreadable version counts as unique, so it is not pruned as a duplicate.
            return self.id

    @property
    def edited(self) -> bool:
        """Whether it differs from what was installed from its source."""
        return bool((self.record or {}).get(CONTENT, self.content) != self.content)

    @property
    def was_removed(self) -> bool:
        """Whether its plugin has been removed since, so that what has the name now may be another plugin."""
        return (self.path.parents[1] / REMOVED).exists()

    def to_json(self) -> dict[str, Any]:
        known = {key: (self.record or {}).get(key) for key in ("version", "commit")}
        return {"id": self.id, "replaced": self.replaced, **known, "edited": self.edited, "path": str(self.path)}


class Versions:
    def __init__(self, home: Home) -> None:
        self._home = home

    def keep(self, name: str, number: int, path: Path, record: Record | None) -> None:
        """Keep a plugin's files as a version, by moving them. This is safe to repeat after a crash."""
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
            self._prune(name)

    def mark_removed(self, name: str) -> None:
        for note in self._of(name).glob(f"[0-9]*/{NOTE}"):
            note.with_name(REMOVED).touch()

    def has(self, name: str, number: int) -> bool:
        return (self._of(name) / str(number) / NOTE).exists()

    def of(self, name: str) -> list[KeptVersion]:
        """The kept versions of a plugin, latest first."""
        kept = []
        for note in sorted(self._of(name).glob(f"[0-9]*/{NOTE}"), reverse=True):
            try:
                kept.append(_read(note))
            except (LuluError, KeyError, TypeError, ValueError) as error:  # It must not keep an update from finishing.
                logger.warning("The kept version in %s cannot be read: %s", note.parent, error)
        return kept

    def names(self) -> list[str]:
        """The plugins of which a version is kept, also those that have been removed."""
        return sorted(urllib.parse.unquote(each.name.removeprefix("of-")) for each in self._home.versions.glob("of-*"))

    def find(self, name: str, wanted: str | None) -> KeptVersion:
        """The latest one with that id or version, or the latest of all."""
        for kept in self.of(name):
            if wanted in (None, kept.id, (kept.record or {}).get("version")):
                return kept
        if wanted is None:
            raise LuluError(f"No earlier version of {name} is kept.")
        see = Remedy("See them with", Action.LIST_VERSIONS, [name])
        raise LuluError(with_remedy(f"No version {wanted:.100} of {name} is kept.", see))

    def _prune(self, name: str) -> None:
        """Remove duplicates, and then versions over the limit. Restoring back and forth thus pushes none out."""
        kept = self.of(name)
        distinct = {each.content: each for each in reversed(kept)}
        latest = sorted(distinct.values(), key=lambda each: each.path, reverse=True)
        stay = [each for edited in (True, False) for each in [v for v in latest if v.edited == edited][:KEPT]]
        for each in kept:
            if each not in stay:
                folders.remove(each.path.parents[1])

    def _of(self, name: str) -> Path:
        return self._home.versions / f"of-{urllib.parse.quote(name, safe='', errors='replace')}"


def _read(note: Path) -> KeptVersion:
    fields, number = documents.read_json(note), note.parent.name
    replaced = datetime.datetime.fromtimestamp(int(number) // 10**9, datetime.UTC).isoformat()
    id = hashlib.sha256(number.encode()).hexdigest()[:6]
    return KeptVersion(id, replaced, note.parent / "files" / fields["entry"], fields["record"])
