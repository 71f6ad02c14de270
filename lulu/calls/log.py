"""The call log: a row is written before a call starts, and completed when it ends."""

import datetime
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from lulu import limits
from lulu.calls.log_filter import LogFilter
from lulu.common.diagnostics import logger
from lulu.common.display import encodable
from lulu.storage.database import Damaged, Database

T = TypeVar("T")
Tally = dict[str, list[tuple[list[str], bool, int]]]

MIGRATIONS = [
    """
    CREATE TABLE calls (
        id INTEGER PRIMARY KEY,
        time REAL NOT NULL,
        pid INTEGER NOT NULL,
        channel TEXT NOT NULL,
        plugin TEXT,
        tool TEXT NOT NULL,
        input TEXT NOT NULL,
        status TEXT,
        seconds REAL,
        content TEXT,
        details TEXT
    )
    """,
    "ALTER TABLE calls ADD COLUMN project TEXT",
]
LISTS = ("missing", "hosts", "requests", "used", "refusals")  # The details that are lists.
TRIMMED_AT_ONCE = 500
PAGE = 200
TALLIED = 10_000
LARGEST_INTEGER = 2**63 - 1
# Selects the calls that ran, and background connections. A call that was stopped before it ran has `seconds` 0.
RAN = "(seconds IS NOT 0 OR hosts IS NOT NULL)"


class Log:
    """The log stores what it is given, so callers must redact first."""

    def __init__(self, path: Path, days: Callable[[], int], project: Path) -> None:
        self._project = encodable(str(project))
        self._days = days
        self._next_trim = 0.0
        self._tallied: tuple[object, Tally] = None, {}
        # Small pages are faster, since each commit checksums and writes a whole one.
        self._database = Database(path, MIGRATIONS, page_bytes=1024, functions={"is_alive": _alive})
        self.close = self._database.close

    def start(self, channel: str, plugin: str | None, tool: str, input: str) -> int:
        if len(input) > limits.RESULT_CHARS:
            input = json.dumps({"excerpt": input[: limits.RESULT_CHARS]})
        if (now := time.time()) > self._next_trim:
            self._recovering(self._trim, now)
        statement = "INSERT INTO calls (time, pid, project, channel, plugin, tool, input) VALUES (?, ?, ?, ?, ?, ?, ?)"
        values = now, os.getpid(), self._project, channel, plugin, tool, input
        return self._recovering(self._database.insert, statement, values)

    def end(self, row: int, status: str, seconds: float, content: str, details: dict[str, Any]) -> None:
        self._recovering(
            self._database.execute,
            "UPDATE calls SET status = ?, seconds = ?, content = ?, details = ? WHERE id = ?",
            (status, seconds, content, json.dumps(details) if details else None, row),
        )

    def entries(
        self,
        plugin: str | None = None,
        denied: bool = False,
        last: int = -1,
        *,
        status: str | None = None,
        since: str | None = None,
        search: str | None = None,
    ) -> list[dict[str, Any]]:
        """The `last` calls that match, or all, oldest first."""
        return list(self.stream(LogFilter.typed(plugin, denied, status, since, search), last))

    def stream(self, wanted: LogFilter, last: int = -1) -> Iterator[dict[str, Any]]:
        """The same entries, read a page at a time."""
        condition, values = wanted.in_sql()
        among = self.span()
        if last >= 0:
            among = range(min(self.ids(wanted, among, last), default=among.stop), among.stop)
        query = f"SELECT * FROM calls WHERE id >= ? AND id < ? AND {condition} ORDER BY id LIMIT {PAGE}"
        while rows := self._recovering(self._database.execute, query, (among.start, among.stop, *values)):
            yield from (_entry(dict(row)) for row in rows)
            among = range(rows[-1]["id"] + 1, among.stop)

    def ids(self, wanted: LogFilter, among: range, most: int) -> list[int]:
        """The ids of the matching entries, latest first."""
        condition, values = wanted.in_sql()
        query = f"SELECT id FROM calls WHERE id >= ? AND id < ? AND {condition} ORDER BY id DESC LIMIT ?"
        bounds = among.start, among.stop, *values, max(-1, min(most, LARGEST_INTEGER))
        return [row["id"] for row in self._recovering(self._database.execute, query, bounds)]

    def by_id(self, ids: Sequence[int]) -> list[dict[str, Any]]:
        query = "SELECT * FROM calls WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id DESC"
        return [_entry(dict(row)) for row in self._recovering(self._database.execute, query, [json.dumps(ids)])]

    def span(self) -> range:
        """The ids from the oldest entry's to the latest one's."""
        query = "SELECT (SELECT min(id) FROM calls), (SELECT max(id) FROM calls)"
        [(first, last)] = self._recovering(self._database.execute, query)
        return range(first, last + 1) if last else range(0)

    def projects(self, among: range) -> set[str]:
        """The projects in which these calls were made."""
        query = "SELECT DISTINCT project FROM calls WHERE id >= ? AND id < ? AND project IS NOT NULL"
        return {row[0] for row in self._recovering(self._database.execute, query, (among.start, among.stop))}

    def tally(self) -> Tally:
        """How many calls reached which hosts, by plugin name (not identity). Only the latest `TALLIED` calls count."""
        if (version := self.version()) != self._tallied[0]:
            self._tallied = version, self._tally()
        return self._tallied[1]

    def _tally(self) -> Tally:
        rows = self._recovering(
            self._database.execute,
            "SELECT plugin, json_extract(details, '$.hosts') AS hosts,"
            " json_extract(details, '$.requests') IS NOT NULL AS secret, count(*) FROM calls"
            f" WHERE id > (SELECT max(id) FROM calls) - {TALLIED} AND {RAN} GROUP BY plugin, hosts, secret",
        )
        tally: Tally = {}
        for plugin, hosts, secret, calls in rows:
            tally.setdefault(plugin, []).append((json.loads(hosts or "[]"), bool(secret), calls))
        return tally

    def version(self) -> tuple[int, int]:
        """A value that changes whenever this process or another writes to the log."""
        return self._recovering(self._database.version)

    def _recovering(self, action: Callable[..., T], *arguments: Any) -> T:
        """Run the action, starting a new log if this one is damaged. Otherwise no call could run, as each is logged."""
        try:
            return action(*arguments)
        except Damaged:
            kept = self._database.set_aside()
            logger.warning("%s was damaged, so a new log has begun. The old one is %s.", self._database.path, kept)
            return action(*arguments)

    def _trim(self, now: float) -> None:
        """Delete expired entries. Only the oldest rows are checked, so the cost does not grow with the log."""
        oldest = f"SELECT id FROM calls ORDER BY id LIMIT {TRIMMED_AT_ONCE}"
        self._database.execute(f"DELETE FROM calls WHERE id IN ({oldest}) AND time < ?", [now - self._days() * 86_400])
        [[deleted]] = self._database.execute("SELECT changes()")
        self._next_trim = now if deleted == TRIMMED_AT_ONCE else now + 3600


def _entry(row: dict[str, Any]) -> dict[str, Any]:
    details = json.loads(row.pop("details") or "{}")
    pid = row.pop("pid")
    return {
        **row,
        "time": datetime.datetime.fromtimestamp(row["time"], datetime.UTC).isoformat(timespec="milliseconds"),
        "input": json.loads(row["input"]),
        "status": row["status"] or ("running" if _alive(pid) else "interrupted"),
        **{key: [] for key in LISTS},
        "traces_files": False,
        "output": "",
        **details,
    }


def _alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
