"""Whole-database work on PostgreSQL."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from mcp_hooks._util.errors import HooksError, StoreError
from mcp_hooks.store.bulk.connection import BulkConnection, Compaction, Progress, Values, quoted
from mcp_hooks.store.engine.database import PATIENT_SECONDS, Database
from mcp_hooks.store.engine.postgres import encoding_fault, refuse_old_server

_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 15, "application_name": "mcp-hooks"}
_OWN_PARAMETERS: dict[str, Any] = {"client_encoding": "UTF8", "application_name": "mcp-hooks-bulk"}
_SESSION = f"""
    SET search_path = mcp_hooks;
    SET lock_timeout = '{PATIENT_SECONDS}s';
    SET statement_timeout = 0;
    SET idle_in_transaction_session_timeout = 0;
    -- Times must keep every digit.
    SET extra_float_digits = 3;
    -- The store's queries are written for these two.
    SET enable_seqscan = off;
    SET jit = off;
"""
_PAGE_ROWS = 50
_TRIES_AT_A_LOCK = 5


class PostgresConnection(BulkConnection):
    """A `BulkConnection` to the schema `mcp_hooks`, which need not exist yet."""

    def __init__(self, database: Database, url: str) -> None:
        self.label = database.label
        given: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        self._names_of_servers = [_DEFAULTS["application_name"], given["application_name"]]
        self._cursor_numbers = itertools.count()
        with self.errors():
            super().__init__(database, psycopg.connect(autocommit=True, **given | _OWN_PARAMETERS))
            self._connection.execute(_SESSION)

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            # The lines after the first may quote a row.
            cause = str(error).partition("\n")[0].rstrip(".")
            raise StoreError(f"The database {self.label} cannot be used: {cause}.") from None

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[Values]) -> None:
        with self._connection.cursor().copy(f"COPY {quoted(table)} ({quoted(*columns)}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def finish_loading(self) -> None:
        self._connection.execute(f"ANALYZE {quoted(*self.tables())}")

    def has_other_users(self) -> bool:
        return bool(self.tx.value("bulk_other_clients", names=self._names_of_servers))

    def compact(self, progress: Progress) -> Compaction:
        # VACUUM would skip such tables with a mere warning.
        if self.tx.value("bulk_tables_of_other_roles"):
            raise HooksError(f"Only the role that owns the tables of {self.label} can compact them.")
        sizes = self._table_sizes()
        advance = progress("Compacting", sum(sizes.values()))
        # While VACUUM waits for a table's lock, the servers' queries queue behind it, so keep the wait short.
        self._connection.execute("SET lock_timeout = '300ms'")
        is_complete = True
        for table, size in sizes.items():
            is_complete &= self._rewrite(table)
            advance(size)
        self._connection.execute(f"SET lock_timeout = '{PATIENT_SECONDS}s'")
        return Compaction(sum(sizes.values()), sum(self._table_sizes().values()), is_complete)

    def _rewrite(self, table: str) -> bool:
        """Returns False if the table stayed in use. Only FULL gives space back from the start of a table."""
        for _ in range(_TRIES_AT_A_LOCK):
            with suppress(psycopg.errors.LockNotAvailable):
                self._connection.execute(f"VACUUM (FULL, ANALYZE) {quoted(table)}")
                return True
            time.sleep(0.2)
        return False

    def _table_sizes(self) -> dict[str, int]:
        return {row["name"]: row["size"] for row in self.tx.rows("bulk_table_sizes")}

    def _stream(self, sql: str) -> Iterator[Values]:
        # A cursor on the server, because the driver would otherwise fetch the whole table.
        with self._connection.cursor(f"rows_{next(self._cursor_numbers)}") as cursor:
            cursor.execute(sql)
            while page := cursor.fetchmany(_PAGE_ROWS):
                yield from page

    def _begin_snapshot(self) -> None:
        self._connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def _begin_alone(self) -> None:
        self._connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        refuse_old_server(self.label, self.tx.value("get_server_version"))
        if fault := encoding_fault(self.label, self.tx.value("get_encoding")):
            raise HooksError(f"{fault}.")
        # A starting server takes this lock to make the tables.
        if not self._value("SELECT pg_try_advisory_xact_lock(hashtext('mcp_hooks'))"):
            raise HooksError(f"Another process is writing to {self.label}. Nothing was changed.")
        if tables := self.tables():
            self._connection.execute(f"LOCK TABLE {quoted(*tables)} IN EXCLUSIVE MODE")
