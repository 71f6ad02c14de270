"""Small stores, each one JSON file that is replaced whole, under a lock between processes."""

import contextlib
import errno
import fcntl
import glob
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.common.diagnostics import logger
from lulu.errors import LuluError, describe
from lulu.storage import check_version, documents
from lulu.storage.stamps import Watched
from lulu_sandbox import folders
from lulu_sandbox.paths import realpath

Document = dict[str, Any]
VERSION = 1
VERSIONED = {"type": "object", "required": ["version"], "properties": {"version": {"type": "integer"}}}

READ_ONLY_CURE = "If this is an agent's sandbox, the user must run the command in a terminal of their own."


class JsonStore:
    """One table of records under `key`, with the format's version beside it.

    A `derived` store holds only what Lulu can work out again, so it counts as empty if it is damaged. `beside` has the
    schemas of further keys, which may be absent.
    """

    def __init__(
        self,
        path: Path,
        key: str,
        record: Mapping[str, Any],
        derived: bool = False,
        beside: Mapping[str, Any] | None = None,
    ) -> None:
        self._derived = derived
        self.path = path
        self._key = key
        self._schema = {
            "type": "object",
            "required": ["version", key],
            "properties": {key: {"type": "object", "additionalProperties": record}, **(beside or {})},
        }
        self.read = Watched(path, lambda: self._load()[key]).get
        self.read_whole = Watched(path, self._load).get

    @contextlib.contextmanager
    def edit(self) -> Iterator[Document]:
        """The records as they are now. They are saved when the block ends without an error."""
        with self.edit_whole() as document:
            yield document[self._key]

    @contextlib.contextmanager
    def edit_whole(self) -> Iterator[Document]:
        with locked(self.path):
            document = self._load()
            yield document
            write_atomically(self.path, json.dumps(document, indent=2) + "\n")

    def _load(self) -> Document:
        empty = {"version": VERSION, self._key: {}}
        if not self.path.exists():
            return empty
        try:
            document: Document = documents.read_json(self.path, limit=64 * limits.MIB)
            documents.check_shape(document, VERSIONED, self.path)
            if document["version"] <= VERSION:
                documents.check_shape(document, self._schema, self.path)
        except LuluError as error:
            if self._derived:
                logger.debug("A derived store is made again: %s", error)
                return empty
            raise LuluError(f"{error} Mend the file, or move it away to start afresh.") from None
        check_version(self.path, document["version"], VERSION)
        return document


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """No other process changes the store within this block."""
    try:
        with file_lock(path.with_name(f".{path.name}.lock"), fcntl.LOCK_EX):
            _remove_temporary_files(path)
            yield
    except OSError as error:
        cure = READ_ONLY_CURE if error.errno == errno.EROFS else "Free some space, or make it writable."
        raise LuluError(f"Cannot save {path} ({describe(error)}). {cure}") from None


def file_lock(file: Path, how: int) -> contextlib.AbstractContextManager[None]:
    """Like `folder_lock`, for a file that is only a lock. It is made if need be."""
    file.parent.mkdir(parents=True, exist_ok=True)
    return _flock(file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, how)


def folder_lock(folder: Path, how: int) -> contextlib.AbstractContextManager[None]:
    """Lock a folder with flock(2), whose flags are `how`. The lock ends if the process dies."""
    return _flock(folder, os.O_RDONLY, how)


@contextlib.contextmanager
def _flock(path: Path, flags: int, how: int) -> Iterator[None]:
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: str | bytes, mode: int = 0o600, durable: bool = True) -> None:
    """Replace a file so that a crash leaves the old or the new content. With `durable`, so does a power cut."""
    target = Path(realpath(path))
    descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fchmod(descriptor, mode)
            if durable:
                os.fsync(descriptor)
        os.replace(temporary, target)
    finally:
        Path(temporary).unlink(missing_ok=True)


def write_without_links(path: Path, content: bytes, mode: int) -> None:
    """Replace a file at its real path, where a plugin could swap a folder for a link. Missing folders are made."""
    temporary = f".{path.name}.{os.urandom(4).hex()}"
    try:
        with documents.folder_without_links(path.parent, make=True) as folder:
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                with open(descriptor, "wb") as file:
                    file.write(content)
                    os.fchmod(descriptor, mode)
                os.replace(temporary, path.name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(temporary, dir_fd=folder)
    except OSError as error:
        cure = "Check that its folder is writable, and that no symbolic link is on the way."
        raise LuluError(f"Cannot write {path}: {error.strerror}. {cure}") from None


def _remove_temporary_files(path: Path) -> None:
    """A writer that was killed leaves its temporary file behind, which may hold a secret."""
    target = Path(realpath(path))
    for temporary in target.parent.glob(f".{glob.escape(target.name)}.{'[a-z0-9_]' * 8}"):
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def temporary_folder(parent: str | Path | None = None, prefix: str | None = None) -> Iterator[str]:
    """Python's own fails to remove a very deep folder, and before 3.11.8 it changes modes through a plugin's links."""
    folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
    try:
        yield folder
    finally:
        folders.remove(folder)
