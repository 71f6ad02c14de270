"""plugins.json: where installed plugins came from, and which plugins are off. It is LemonLime's format."""

import contextlib
import datetime
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.errors import LuluError
from lulu.storage import check_version, documents, files
from lulu.storage.home import REGISTRY
from lulu.storage.stamps import Watched

VERSION = 1

Record = dict[str, Any]

DOCUMENT = {
    "type": "object",
    "required": ["plugins"],
    "properties": {"plugins": {"type": "array"}, "version": {"type": "integer"}},
}


class Registry:
    """Fields and records that Lulu does not understand are kept as they are."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / REGISTRY
        self.records = Watched(self.path, lambda: _by_name(self._load())).get

    @contextlib.contextmanager
    def edit(self) -> Iterator[dict[str, Record]]:
        with files.locked(self.path):
            document = self._load()
            records = _by_name(document)
            yield records
            document["plugins"] = [*records.values(), *(each for each in document["plugins"] if not _named(each))]
            files.write_atomically(self.path, json.dumps({"version": VERSION, **document}, indent=2) + "\n")

    def set_enabled(self, name: str, enabled: bool) -> None:
        with self.edit() as records:
            records.setdefault(name, new_record(name))["enabled"] = enabled

    def _load(self) -> dict[str, Any]:
        if not self.path.exists():
            return {"plugins": []}
        try:
            document: dict[str, Any] = documents.read_json(self.path, limit=64 * limits.MIB)
            documents.check_shape(document, DOCUMENT, self.path)
        except LuluError as error:
            raise LuluError(f"{error} It says which plugins are off, so none loads until it is mended.") from None
        check_version(self.path, document.get("version", VERSION), VERSION)
        return document


def new_record(name: str) -> Record:
    """A record with no source, as for a plugin that was put in the folder by hand."""
    dates = {"installedAt": now(), "updatedAt": now()}
    return {"name": name, "source": None, "version": None, "enabled": True, **dates, "commit": None}


def now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _named(record: object) -> bool:
    return isinstance(record, dict) and isinstance(record.get("name"), str)


def _by_name(document: dict[str, Any]) -> dict[str, Record]:
    return {record["name"]: record for record in document["plugins"] if _named(record)}
