"""Whole-database work on SQLite."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from mcp_hooks._util.errors import StoreError
from mcp_hooks.store.bulk.connection import BulkConnection, Compaction, Progress, Values, quoted
from mcp_hooks.store.engine import checkpoints
from mcp_hooks.store.engine.database import PATIENT_SECONDS, Database, Tx

_INSTRUCTIONS_BETWEEN_CALLBACKS = 100_000
_CACHE_KIB = 16_000
_SMALL_LOG_BYTES = 500_000
_CHECKPOINT_SECONDS = 10


@contextmanager
def sqlite_errors(subject: str) -> Iterator[None]:
    """`subject` starts the error's sentence, as in "The file x cannot be written"."""
    try:
        yield
    except sqlite3.Error as error:
        # The driver swallows a KeyboardInterrupt that is raised in its callback, and ends the statement instead.
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
            raise KeyboardInterrupt from None
        # A message about text that cannot be decoded goes on to quote the text.
        raise StoreError(f"{subject}: {str(error).partition(' with text ')[0]}.") from None


def prepare_for_long_work(connection: sqlite3.Connection) -> None:
    _call_back(connection, lambda: None)  # Python handles Ctrl-C only while it runs code of its own.
    connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")


def _call_back(connection: sqlite3.Connection, callback: Callable[[], None]) -> None:
    connection.set_progress_handler(callback, _INSTRUCTIONS_BETWEEN_CALLBACKS)


def insert_statement(table: str, columns: Sequence[str]) -> str:
    return f"INSERT INTO {quoted(table)} ({quoted(*columns)}) VALUES ({', '.join('?' * len(columns))})"


class SqliteConnection(BulkConnection):
    """A `BulkConnection` to a file that exists."""

    def __init__(self, database: Database, path: Path) -> None:
        self.label, self._path, self._database = database.label, path.resolve(), database
        super().__init__(database, self._connect())

    def errors(self) -> AbstractContextManager[None]:
        return sqlite_errors(f"The database {self.label} cannot be used")

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[Values]) -> None:
        self._connection.executemany(insert_statement(table, columns), rows)

    def finish_loading(self) -> None:
        """SQLite's queries are written to need no statistics."""

    def has_other_users(self) -> bool:
        # The last connection to close removes the write-ahead log, so a log that stays is someone else's.
        self.close()
        is_open_elsewhere = self._write_ahead_log.exists()
        self._connection = self._connect()
        self.tx = Tx(self._database, self._connection.cursor())
        return is_open_elsewhere

    def back_up(self, file: Path, name: str, progress: Progress) -> int:
        """Write a snapshot into an empty file, and check it. Returns how many events the snapshot holds."""
        pages = self._value("PRAGMA page_count") - self._value("PRAGMA freelist_count")
        advance, reported = progress("Writing", pages * self._value("PRAGMA page_size")), 0

        def report() -> None:
            nonlocal reported
            size = _size(file)
            advance(size - reported)
            reported = size

        with sqlite_errors(f"The backup {name} cannot be made"):
            _call_back(self._connection, report)
            # Unlike the backup API, this leaves out the free pages, which may still hold deleted rows.
            self._connection.execute("VACUUM INTO ?", [str(file)])
            progress("Checking", None)
            with closing(sqlite3.connect(file)) as backup:
                prepare_for_long_work(backup)
                [(verdict,)] = backup.execute("PRAGMA quick_check(1)")
                if verdict != "ok":
                    raise sqlite3.DatabaseError(f"its check found damage ({' '.join(verdict.split())})")
                return int(backup.execute("SELECT count(*) FROM events").fetchone()[0])

    def compact(self, progress: Progress) -> Compaction:
        progress("Compacting", None)
        before = self._size_on_disk()
        # A search index only marks its deleted entries, until its segments are merged.
        for row in self.tx.rows("bulk_search_tables"):
            table = quoted(row["name"])
            self._connection.execute(f"INSERT INTO {table} ({table}) VALUES ('optimize')")
        self._connection.execute("VACUUM")
        is_complete = self._shrink_files()
        return Compaction(before, self._size_on_disk(), is_complete)

    def _shrink_files(self) -> bool:
        """The files shrink at a checkpoint. Returns False if other processes kept that from finishing."""
        deadline = time.monotonic() + _CHECKPOINT_SECONDS
        self._connection.execute("PRAGMA journal_size_limit = 0")
        while time.monotonic() < deadline:
            if checkpoints.checkpoint(self._path, self._connection):
                # The next write restarts the log and cuts it to its writer's limit. That may be a server's write.
                self._connection.execute(f"PRAGMA user_version = {self._value('PRAGMA user_version')}")
                if _size(self._write_ahead_log) < _SMALL_LOG_BYTES:
                    return True
            time.sleep(0.05)
        return False

    @property
    def _write_ahead_log(self) -> Path:
        return Path(f"{self._path}-wal")

    def _size_on_disk(self) -> int:
        return _size(self._path) + _size(self._write_ahead_log)

    def _connect(self) -> sqlite3.Connection:
        with self.errors():
            address = f"{self._path.as_uri()}?mode=rw"
            connection = sqlite3.connect(address, uri=True, timeout=PATIENT_SECONDS, isolation_level=None)
            try:
                prepare_for_long_work(connection)
                connection.execute(checkpoints.NO_AUTOMATIC_CHECKPOINTS)
            except sqlite3.Error:
                connection.close()
                raise
            return connection

    def _stream(self, sql: str) -> Iterator[Values]:
        # With `yield from`, a reader that is abandoned would close its cursor after the connection, which fails.
        for row in self._connection.execute(sql):  # noqa: UP028
            yield row

    def _begin_snapshot(self) -> None:
        self._connection.execute("BEGIN")

    def _begin_alone(self) -> None:
        self._connection.execute("BEGIN IMMEDIATE")


def _size(file: Path) -> int:
    with suppress(FileNotFoundError):
        return file.stat().st_size
    return 0
