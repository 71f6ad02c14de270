import re
from collections.abc import Sequence
from contextlib import closing

import psycopg
from results import MOST_ROWS, Result, collect

import lulu

NOT_FOR_CURSORS = re.compile(r"\s*(EXPLAIN|SHOW)\b", re.IGNORECASE)


class Postgres:
    DIALECT = "PostgreSQL"
    TABLES = """
        SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)'
            AND strpos(lower(c.oid::regclass::text), lower(%s)) > 0
        ORDER BY 1
    """
    COLUMNS = """
        SELECT attname, format_type(atttypid, atttypmod), attnotnull, pg_get_expr(adbin, adrelid),
            EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary AND attnum = ANY (indkey))
        FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped
        ORDER BY attnum
    """

    def __init__(self, url: str) -> None:
        self.url = url

    def read(self, sql: str, max_rows: int, parameters: Sequence[str] = ()) -> Result:
        """A read-only transaction is not enough: `COMMIT; DELETE …` leaves it, and COPY writes files inside it.

        A server's cursor holds one query and nothing else, and leaves on the server the rows that are not wanted.
        """
        try:
            with closing(self._connect()) as connection:  # Closing rolls back.
                connection.execute("BEGIN READ ONLY")
                if NOT_FOR_CURSORS.match(sql):
                    answer = connection.execute(sql, prepare=True)  # Only a single statement can be prepared.
                    return collect(answer.description, answer, max_rows)
                with connection.cursor("query") as cursor:
                    cursor.execute(sql, parameters or None)
                    return collect(cursor.description, cursor, max_rows)
        except psycopg.Error as error:
            advice = "Send one SELECT, EXPLAIN or SHOW; writes need change_database."
            raise lulu.ToolError(f"PostgreSQL: {reason(error)}. {advice}") from None

    def write(self, sql: str) -> Result:
        with closing(self._connect()) as connection:
            try:
                cursor = connection.execute(sql, prepare=True)
            except psycopg.Error as error:
                unsure = "The change may have been made: query the database before trying again."
                advice = unsure if connection.broken else "Correct the statement and send it again."
                raise lulu.ToolError(f"PostgreSQL: {reason(error)}. {advice}") from None
            return {**collect(cursor.description, cursor, MOST_ROWS), "rows_changed": max(cursor.rowcount, 0)}

    def _connect(self) -> psycopg.Connection:
        try:
            connection = psycopg.connect(self.url, autocommit=True, connect_timeout=10)
            # Lulu ends a call after 60 s, but the server would work on.
            connection.execute("SET statement_timeout = '45s'")
        except psycopg.ProgrammingError:  # Its message quotes pieces of the URL, which redaction might not know.
            raise lulu.ToolError("DATABASE_URL is not a valid URL. Percent-encode signs in its password.") from None
        except psycopg.Error as error:
            raise lulu.ToolError(f"Could not connect: {reason(error)}. Check DATABASE_URL and the server.") from None
        return connection


def reason(error: psycopg.Error) -> str:
    parts = [error.diag.message_primary or str(error).partition("\n")[0], error.diag.message_detail]
    return ". ".join(part.rstrip(".") for part in [*parts, error.diag.message_hint] if part)
