"""Small stores, each one JSON file that is replaced whole, under a lock between processes."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.errors import LuluError, describe
from lulu.storage import check_version, documents
from lulu.storage.stamps import Watched

Document = dict[str, Any]


class JsonStore:
    """One table of records under `key`, with the format's version beside it."""

    def __init__(self, path: Path, key: str, record: Mapping[str, Any], version: int = 1) -> None:
        self._path = path
        self._key = key
        self._version = version
        self._schema = {
            "type": "object",
            "required": ["version", key],
            "properties": {key: {"type": "object", "additionalProperties": record}},
        }
        self.read = Watched(path, lambda: self._load()[key]).get

    @contextlib.contextmanager
    def edit(self) -> Iterator[Document]:
        """The records as they are now. They are saved when the block ends without an error."""
        with locked(self._path):
            document = self._load()
            yield document[self._key]
            write_atomically(self._path, json.dumps(document, indent=2) + "\n")

    def _load(self) -> Document:
        if not self._path.exists():
            return {"version": self._version, self._key: {}}
        try:
            document: Document = documents.read_json(self._path, limit=64 * limits.MIB)
            documents.check_shape(document, VERSIONED, self._path)
            if document["version"] <= self._version:
                documents.check_shape(document, self._schema, self._path)
        except LuluError as error:
            raise LuluError(f"{error} Mend the file, or move it away to start afresh.") from None
        check_version(self._path, document["version"], self._version)
        return document


VERSIONED = {"type": "object", "required": ["version"], "properties": {"version": {"type": "integer"}}}


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    import filelock

    try:
        with filelock.FileLock(path.with_name(f".{path.name}.lock"), mode=0o600):
            yield
    except OSError as error:
        raise LuluError(f"Cannot save {path} ({describe(error)}). Free some space, or make it writable.") from None


def write_atomically(path: Path, content: str | bytes, mode: int = 0o600, durable: bool = True) -> None:
    """After a crash at any point, the file is whole: old or new. If `durable`, after a power cut too."""
    target = path.resolve()
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fchmod(descriptor, mode)
            if durable:
                os.fsync(descriptor)
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)
