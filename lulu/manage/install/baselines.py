"""Hashes of each plugin's files as installed, used to tell the user's edits from changes at the source."""

import contextlib
import datetime
import hashlib
import json
from pathlib import Path

from lulu import limits
from lulu.errors import LuluError
from lulu.plugins.files.inventory import Inventory
from lulu.plugins.files.tree import LEFTOVERS
from lulu.plugins.scan.registry import Record
from lulu.storage import documents, files
from lulu.storage.home import Home

CONTENT = "content"  # The registry's key for the hash of all the files.
SLACK_SECONDS = 2  # A record's time is rounded down to the second.


def installed_hash(path: Path) -> str:
    return _hash_of(Inventory.of_everything(path))


def _hash_of(inventory: Inventory) -> str:
    """One hash of all the files. The registry stores it, so its form must not change."""
    return hashlib.sha256(json.dumps(sorted(inventory.hashes.items())).encode()).hexdigest()


class Baselines:
    def __init__(self, home: Home) -> None:
        self._folder = home.cache / "installed"

    def save(self, path: Path) -> Record:
        """Store the hash of each file. Returns the field to add to the plugin's record in the registry."""
        inventory = Inventory.of_everything(path)
        content = _hash_of(inventory)
        self._folder.mkdir(parents=True, exist_ok=True)
        files.write_atomically(self._folder / f"{content}.json", json.dumps(inventory.hashes))
        return {CONTENT: content}

    def edits(self, path: Path, record: Record) -> list[str]:
        """The files that the user has added, changed or deleted."""
        now, then = Inventory.of_everything(path), self._read(record)
        if then is not None:
            edited = sorted(name for name in {*now.hashes, *then} if now.hashes.get(name) != then.get(name))
        elif _hash_of(now) == record.get(CONTENT):
            edited = []
        else:
            since = _installed_at(record) + SLACK_SECONDS
            edited = sorted(name for name, file in now.files.items() if file.stat().st_mtime > since)
        return [name for name in edited if not any(map(LEFTOVERS.match, Path(name).parts))]

    def _read(self, record: Record) -> dict[str, str] | None:
        with contextlib.suppress(LuluError):  # Older installs have no such file, and the cache may be deleted.
            noted = documents.read_json(self._folder / f"{record.get(CONTENT)}.json", limit=limits.PLUGIN_BYTES)
            return noted if isinstance(noted, dict) else None
        return None


def _installed_at(record: Record) -> float:
    try:
        return datetime.datetime.fromisoformat(str(record.get("updatedAt"))).timestamp()
    except ValueError:
        return 0
