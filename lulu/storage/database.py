"""Stores that grow: SQLite in WAL mode, opened on first use."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lulu.errors import LuluError, describe
from lulu.storage import check_version
from lulu.storage.files import locked


class Database:
    """`migrations[n]` takes the format from version n to n + 1. Once released, a step never changes."""

    def __init__(self, path: Path, migrations: Sequence[str], page_bytes: int = 4096) -> None:
        self._page_bytes = page_bytes
        self._path = path
        self._migrations = migrations
        self._connection: sqlite3.Connection | None = None

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> sqlite3.Cursor:
        try:
            return (self._connection or self._open()).execute(statement, parameters)
        except (sqlite3.Error, OSError) as error:
            raise LuluError(
                f"Cannot use {self._path} ({describe(error)}). "
                "Check that the disk has room and the file is writable; if it is damaged, move it away."
            ) from None

    def version(self) -> tuple[int, int]:
        """Differs after any change, by this process or another."""
        return tuple(self.execute("SELECT data_version, total_changes() FROM pragma_data_version").fetchone())

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        connection = self.execute("BEGIN IMMEDIATE").connection
        try:
            yield
            self.execute("COMMIT")
        finally:
            connection.rollback()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _open(self) -> sqlite3.Connection:
        if not self._path.exists():
            self._path.parent.mkdir(exist_ok=True)
            self._path.touch(mode=0o600)
        connection = sqlite3.connect(self._path, timeout=30, isolation_level=None)
        connection.row_factory = sqlite3.Row
        # A commit survives the death of the process, though not always a power cut, and costs no fsync.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA cache_size = -256")  # KiB. Rows are appended, and seldom read twice.
        connection.execute("PRAGMA foreign_keys = ON")
        if self._version(connection) < len(self._migrations):
            self._migrate(connection)
        self._connection = connection
        return connection

    def _migrate(self, connection: sqlite3.Connection) -> None:
        with locked(self._path):  # Turning WAL on does not wait for other processes by itself.
            connection.execute(f"PRAGMA page_size = {self._page_bytes}")
            connection.execute("PRAGMA journal_mode = WAL")
            for step in range(self._version(connection), len(self._migrations)):
                script = f"BEGIN IMMEDIATE; {self._migrations[step]}; PRAGMA user_version = {step + 1}; COMMIT"
                connection.executescript(script)

    def _version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        check_version(self._path, version, len(self._migrations))
        return version
