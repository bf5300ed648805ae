"""The SQLite engine: one file, shared by any number of processes on one machine."""

import asyncio
import json
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from mcp_hooks._util.errors import ConfigError, StoreError
from mcp_hooks._util.folders import make_private_folder
from mcp_hooks.store.engine import checkpoints, locks
from mcp_hooks.store.engine.availability import BusyError, EngineError, RestartNeededError, UncertainCommitError
from mcp_hooks.store.engine.database import Access, Database, T, Tx, storable
from mcp_hooks.store.engine.flushing import LogFlusher
from mcp_hooks.store.engine.locks import Lock

_CHECKPOINT_BYTES = 16_000_000
"""Writes wait during a checkpoint. At this size, fewer than one call in a hundred meets one."""
_OLDEST_VERSION = (3, 35)  # The first with RETURNING.
_EXTENSIONS = {"JSON": "SELECT * FROM json_each('[]')", "FTS5": "CREATE VIRTUAL TABLE probe USING fts5 (text)"}


def _missing_feature() -> str | None:
    if sqlite3.sqlite_version_info < _OLDEST_VERSION:
        return "mcp-hooks needs 3.35 or newer"
    with closing(sqlite3.connect(":memory:")) as connection:
        for name, probe in _EXTENSIONS.items():
            try:
                connection.execute(probe)
            except sqlite3.OperationalError:
                return f"it was built without {name}, which mcp-hooks needs"
    return None


class _Connection(sqlite3.Connection):
    """A connection that knows whether it has the settings for writing."""

    has_written = False


class SqliteDatabase(Database):
    """A `Database` in one SQLite file, in WAL mode.

    Reads run in threads. Writes run on the event loop, where they are quicker than a hand-over to a thread, and then
    wait for `LogFlusher`.
    """

    engine = "sqlite"

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path
        self._log_path = Path(f"{path}-wal")
        self._opened_file: os.stat_result | None = None
        self._flusher = LogFlusher(self._log_path)
        self._checkpointing: asyncio.Future[None] | None = None

    async def open(self) -> None:
        if lack := _missing_feature():
            raise ConfigError(
                f"This Python's SQLite is {sqlite3.sqlite_version}, and {lack}. Use a Python with a newer SQLite, "
                "or PostgreSQL."
            )
        try:
            make_private_folder(self._path.parent)
            # Touch the file only if it is missing, because closing any descriptor of it drops this process's locks.
            if not self._path.exists():
                self._path.touch(mode=0o600)
            self._opened_file, self.was_replaced = self._path.stat(), False
        except OSError as error:
            raise StoreError(f"The database {self.label} cannot be created: {error.strerror}.") from None
        await super().open()

    async def watch(self) -> None:
        """SQLite reports no other process's commit."""

    def needs_restart(self) -> bool:
        try:
            self._require_same_file()
        except RestartNeededError as error:
            self.availability.note_final(str(error))
        return super().needs_restart()

    def _require_same_file(self) -> None:
        """SQLite would silently go on writing to a file that was deleted."""
        try:
            self.was_replaced = bool(self._opened_file and not os.path.samestat(self._opened_file, self._path.stat()))
        except FileNotFoundError:
            self.was_replaced = True
        except OSError:
            return  # The open file still works, and nothing says that it is gone.
        if self.was_replaced:
            raise RestartNeededError(f"The database {self.label} was deleted or replaced.")

    def bind(self, values: dict[str, Any]) -> dict[str, Any]:
        for name, value in values.items():
            if isinstance(value, str):
                values[name] = storable(value)
            elif isinstance(value, list):
                values[name] = json.dumps(value)
        return values

    def sql_to_take(self, lock: Lock) -> str:
        return ""

    def _connect(self) -> sqlite3.Connection:
        # No busy timeout: `Database` waits without blocking the event loop.
        connection = sqlite3.connect(
            self._path, timeout=0, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        try:
            # Each commit writes a dozen pages, so a new file gets small ones. An existing file keeps its size.
            connection.execute("PRAGMA page_size = 2048")
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(checkpoints.NO_AUTOMATIC_CHECKPOINTS)
            # The log is cut back to this size when it restarts, so a larger file means that a checkpoint is due.
            connection.execute(f"PRAGMA journal_size_limit = {_CHECKPOINT_BYTES}")
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute(
                "PRAGMA checkpoint_fullfsync = ON"
            )  # On macOS, a plain fsync stops at the drive's cache.
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    async def _stop_threads(self) -> None:
        await self._flusher.close()
        self._flusher, self._checkpointing = LogFlusher(self._log_path), None
        await super()._stop_threads()

    async def _try(self, access: Access, work: Callable[[Tx], T]) -> tuple[T, Tx]:
        if access.mode == "read":
            return await asyncio.wrap_future(self._threads.submit(self._transact, access, work))
        while self._checkpointing and not self._checkpointing.done():
            await asyncio.wait([self._checkpointing])
        if is_migration := access.lock == locks.WHOLE_DATABASE:
            committed = await asyncio.wrap_future(self._threads.submit(self._transact, access, work))
        else:
            committed = self._transact(access, work)
        try:
            # A lease or an acknowledgement that a power cut undoes only leads to a repeat of its delivery.
            if is_migration or (self.waits_for_disk and access.mode != "lease"):
                await self._flusher.flush()
        except OSError as error:
            raise UncertainCommitError(self.label, error.strerror or "") from None
        self._checkpoint_if_due()
        return committed

    def _checkpoint_if_due(self) -> None:
        def checkpoint() -> None:
            with suppress(OSError, sqlite3.Error):  # The next commit tries again.
                checkpoints.checkpoint(self._path, self._connection())

        with suppress(OSError):
            is_free = self._checkpointing is None or self._checkpointing.done()
            if is_free and self._log_path.stat().st_size > _CHECKPOINT_BYTES:
                self._checkpointing = self._flusher.start(checkpoint)

    def _transact(self, access: Access, work: Callable[[Tx], T]) -> tuple[T, Tx]:
        self._require_same_file()
        mode, committing = access.mode, False
        try:
            with self._connection() as connection:
                if mode != "read" and not connection.has_written:
                    # A statement with RETURNING makes a temporary table, which takes 50 microseconds otherwise.
                    connection.execute("PRAGMA temp_store = MEMORY")
                    connection.has_written = True
                tx = Tx(self, connection.execute("BEGIN" if mode == "read" else "BEGIN IMMEDIATE"))
                if mode != "read" and access.lock != locks.WHOLE_DATABASE and tx.value("get_version") > self.format:
                    raise self._newer_format()
                result = work(tx)
                for sql, values in tx.final_statements:
                    connection.execute(sql, values)
                committing = mode != "read"
        except (sqlite3.ProgrammingError, sqlite3.IntegrityError):
            raise
        except sqlite3.DatabaseError as error:
            if committing and error.sqlite_errorcode == sqlite3.SQLITE_IOERR_FSYNC:
                raise UncertainCommitError(self.label, str(error)) from None
            busy = error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
            raise (BusyError if busy else EngineError)(f"The database {self.label} cannot be used: {error}.") from None
        return result, tx
