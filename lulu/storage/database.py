"""Stores that grow: SQLite in WAL mode, opened on first use."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.errors import LuluError, describe
from lulu.storage import check_version
from lulu.storage.files import locked

DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
SYNCHRONOUS = "NORMAL"  # A commit survives the death of the process, though not always a power cut, and costs no fsync.


class Damaged(LuluError):
    """The file is not an intact database."""


class Database:
    """`migrations[n]` takes the format from version n to n + 1. Once released, a step never changes."""

    def __init__(
        self,
        path: Path,
        migrations: Sequence[str],
        page_bytes: int = 4096,
        functions: Mapping[str, Callable[[Any], Any]] | None = None,
    ) -> None:
        self._functions = functions or {}
        self.path = path
        self._page_bytes = page_bytes
        self._migrations = migrations
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[sqlite3.Row]:
        """All the rows are read here, because a damaged page shows only when it is reached."""
        try:
            return (self._connection or self._open()).execute(statement, parameters).fetchall()
        except (sqlite3.Error, OSError) as error:
            raise self._explained(error) from None

    def insert(self, statement: str, parameters: Sequence[Any]) -> int:
        """Returns the id of the new row."""
        try:
            return (self._connection or self._open()).execute(statement, parameters).lastrowid or 0
        except (sqlite3.Error, OSError) as error:
            raise self._explained(error) from None

    def version(self) -> tuple[int, int]:
        """A value that changes after any write, by this process or another."""
        return tuple(self.execute("SELECT data_version, total_changes() FROM pragma_data_version")[0])

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.execute("COMMIT")
        finally:
            if self._connection:
                self._connection.rollback()

    def set_aside(self) -> Path:
        """Give a damaged file another name, so that the next use starts a new one. Returns that name."""
        kept = self.path.with_name(f"{self.path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}")
        self.close()
        with locked(self.path), contextlib.suppress(FileNotFoundError):
            if self.path.stat().st_ino == self._inode:  # Otherwise another process has already replaced it.
                for suffix in ("", "-wal", "-shm"):
                    os.replace(f"{self.path}{suffix}", f"{kept}{suffix}")
        return kept

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _open(self) -> sqlite3.Connection:
        if not self.path.exists():
            self.path.parent.mkdir(exist_ok=True)
            self.path.touch(mode=0o600)
        self._inode = self.path.stat().st_ino
        connection = sqlite3.connect(self.path, timeout=30, isolation_level=None)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(connection.close)
            connection.row_factory = sqlite3.Row
            for name, function in self._functions.items():
                connection.create_function(name, 1, function)
            connection.execute(f"PRAGMA synchronous = {SYNCHRONOUS}")
            connection.execute("PRAGMA cache_size = -256")  # KiB. Rows are appended, and seldom read twice.
            connection.execute("PRAGMA foreign_keys = ON")
            if self._version(connection) < len(self._migrations):
                self._migrate(connection)
            on_failure.pop_all()
        self._connection = connection
        return connection

    def _migrate(self, connection: sqlite3.Connection) -> None:
        with locked(self.path):  # Turning WAL on does not wait for other processes by itself.
            connection.execute(f"PRAGMA page_size = {self._page_bytes}")
            connection.execute("PRAGMA journal_mode = WAL")
            for step in range(self._version(connection), len(self._migrations)):
                script = f"BEGIN IMMEDIATE; {self._migrations[step]}; PRAGMA user_version = {step + 1}; COMMIT"
                connection.executescript(script)

    def _version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        check_version(self.path, version, len(self._migrations))
        return version

    def _explained(self, error: Exception) -> LuluError:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in DAMAGE_CODES:
            return Damaged(f"{self.path} is damaged ({error}). Move it away, and Lulu starts a new one.")
        return LuluError(
            f"Cannot use {self.path} ({describe(error)}). Check that the disk has room and the file is writable."
        )


def check_search(text: str) -> None:
    if len(text) > limits.SEARCH_CHARS:
        raise LuluError(f"A search can have {limits.SEARCH_CHARS} characters at most. Give a part of the text.")


def glob_containing(text: str) -> str:
    """A GLOB pattern that finds the text in upper or lower case. LIKE knows the cases of ASCII letters only."""
    check_search(text)
    pattern = ""
    for letter in text.encode(errors="replace").decode():
        cases = "".join({case for case in (letter, letter.lower(), letter.upper()) if len(case) == 1})
        pattern += f"[{cases}]" if len(cases) > 1 or letter in "*?[" else letter
    return f"*{pattern}*"
