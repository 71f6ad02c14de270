"""SQL, on the SQLite or PostgreSQL database that DATABASE_URL names."""

import os
from typing import TYPE_CHECKING, Any

from results import MOST_ROWS, Result
from sqlite_database import SQLite

import lulu

if TYPE_CHECKING:
    from postgres_database import Postgres

SET_URL = "Store postgresql://USER:PASSWORD@HOST:PORT/NAME or sqlite:///PATH with `lulu secrets set DATABASE_URL`."


@lulu.tool(read_only=True)
def query_database(sql: str, max_rows: int = 100) -> Result:
    """Run one SQL statement that reads, such as SELECT or EXPLAIN. It cannot change the database.

    Args:
        sql: The statement, in the dialect that list_tables reports.
        max_rows: How many rows to return at most, up to 1000.
    """
    if not 1 <= max_rows <= MOST_ROWS:
        raise lulu.ToolError(f"Ask for 1 to {MOST_ROWS} rows. Page through more with ORDER BY, LIMIT and OFFSET.")
    return database().read(sql, max_rows)


@lulu.tool
def change_database(sql: str) -> Result:
    """Run one SQL statement that changes data or tables, and commit it.

    Args:
        sql: The statement, such as INSERT, UPDATE, DELETE or CREATE TABLE.
    """
    return database().write(sql)


@lulu.tool(read_only=True)
def list_tables(containing: str = "") -> dict[str, Any]:
    """List the database's tables and views, and say which dialect of SQL it speaks.

    Args:
        containing: Only those with this text in their name.
    """
    engine = database()
    found = engine.read(engine.TABLES, MOST_ROWS, [containing])
    return {"dialect": engine.DIALECT, "truncated": found["truncated"], "tables": [name for (name,) in found["rows"]]}


@lulu.tool(read_only=True)
def list_columns(table: str) -> list[dict[str, Any]]:
    """List the columns of a table or view.

    Args:
        table: Its name, as list_tables gives it.
    """
    engine = database()
    rows = engine.read(engine.COLUMNS, MOST_ROWS, [table])["rows"]
    if not rows:
        raise lulu.ToolError(f"There is no table {table!r}. Find its name with list_tables.")
    return [
        {"name": name, "type": kind, "not_null": bool(not_null), "default": default, "primary_key": bool(key)}
        for name, kind, not_null, default, key in rows
    ]


def database() -> "SQLite | Postgres":
    url = os.environ.get("DATABASE_URL", "")
    if url.startswith(("postgres://", "postgresql://")):
        from postgres_database import Postgres  # Its driver is slow to import, and SQLite does without it.

        return Postgres(url)
    if url.startswith("sqlite:///"):
        return SQLite(url.removeprefix("sqlite:///"))
    raise lulu.ToolError(f"DATABASE_URL is {'not understood' if url else 'not set'}. {SET_URL}")
