"""The interface that both engines implement: run a function in a transaction."""

import asyncio
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple, TypeVar

from mcp_hooks._util.errors import ConfigError, StoreError
from mcp_hooks._util.tasks import Bell
from mcp_hooks.store.engine import locks, schema, statements
from mcp_hooks.store.engine.availability import Availability, BusyError, EngineError, LockTakenError, RestartNeededError
from mcp_hooks.store.engine.locks import Lock

T = TypeVar("T")
Row = dict[str, Any]

PATIENT_SECONDS = 15
"""How long startup or a CLI command waits for a busy database."""
_BRIEF_SECONDS = 0.02


class Access(NamedTuple):
    """What a transaction is for. `Database.read`, `write` and `append` explain the fields."""

    mode: Literal["read", "write", "lease", "append"]
    lock: Lock | None = None
    needs_log: bool = False
    is_patient: bool = False


class Tx:
    """One transaction. The store's functions take it as their first argument, so they can be combined atomically."""

    def __init__(self, database: "Database", cursor: Any) -> None:
        self._database = database
        self._cursor = cursor
        self.engine = database.engine
        self.format = database.format
        self.announce = False
        """Whether the commit gives waiting workers and readers something new."""
        self.has_arrivals = False
        """Whether the transaction commits events that have yet to get their positions."""
        self.final_statements: list[tuple[str, Row]] = []
        self.after_commit: list[Callable[[], None]] = []
        """Called on the event loop, and only if the transaction commits."""

    def rows(self, name: str, /, **values: Any) -> list[Row]:
        if not self._execute(name, values):
            return []
        columns = [column[0] for column in self._cursor.description]
        return [dict(zip(columns, row, strict=True)) for row in self._cursor.fetchall()]

    def tuples(self, name: str, /, **values: Any) -> list[Any]:
        """Like `rows`, but without the columns' names, which cost as much as the values."""
        return list(self._cursor.fetchall()) if self._execute(name, values) else []

    def row(self, name: str, /, **values: Any) -> Row | None:
        return next(iter(self.rows(name, **values)), None)

    def value(self, name: str, /, **values: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self._cursor.fetchall() if self._execute(name, values) else None
        return rows[0][0] if rows else None

    def run(self, name: str, /, **values: Any) -> int:
        """Run a named statement, and return how many rows changed."""
        return int(self._cursor.rowcount) if self._execute(name, values) else 0

    def run_each(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            self._cursor.executemany(statements.statement(name, self._database.engine, ()), rows)

    def run_last(self, name: str, /, **values: Any) -> None:
        """Send a statement together with the commit, so that its row locks are not held across a round trip."""
        self.final_statements.append((self._sql(name, values), self._database.bind(values)))

    def run_sql(self, sql: str, /, **values: Any) -> list[Any]:
        """For migrations, whose statements have no names. Returns the rows, as tuples."""
        if values:
            self._cursor.execute(statements.for_driver(sql, self.engine), self._database.bind(values))
        else:
            self._cursor.execute(sql)
        return list(self._cursor.fetchall()) if self._cursor.description else []

    def lock(self, lock: Lock) -> None:
        """Take a lock whose name is known only within the transaction. Several must be taken in sorted order."""
        if sql := self._database.sql_to_take(lock):
            self._cursor.execute(sql, prepare=False)

    def _sql(self, name: str, values: dict[str, Any]) -> str:
        present = [word for word in statements.conditions(name) if values.get(word) is not None]
        return statements.statement(name, self.engine, tuple(present))

    def _execute(self, name: str, values: dict[str, Any]) -> bool:
        if sql := self._sql(name, values):
            self._cursor.execute(sql, self._database.bind(values))
        return bool(sql)


def storable(text: str) -> str:
    """Replace what a database cannot store: NUL on PostgreSQL, and lone surrogates on both engines."""
    whole = text if text.isascii() else text.encode(errors="replace").decode()
    return whole.replace("\0", "\ufffd")


class Database(ABC):
    """The base class of both engines."""

    engine: str
    longest_pause = 0.01
    """Seconds between two tries at a busy database."""
    most_threads = 4
    reports_commits = False
    """Whether `changed_elsewhere` rings."""

    def __init__(self, label: str) -> None:
        self.label = label
        """Where the database is, without any password."""
        self.format = schema.newest_format(self.engine)
        """The format that this program writes. Every write checks that the database has no newer one."""
        self.read_only_because: str | None = None
        """Why no server may use this database, although the commands can still read what it holds."""
        self.changed = Bell()
        """Rings after this process announces a commit."""
        self.changed_elsewhere = Bell()
        """Rings when the engine reports another process's commit. SQLite never does, so waiters also poll."""
        self.was_replaced = False
        """Whether the database that this process opened was deleted or replaced."""
        self.waits_for_disk = False
        """Whether every commit must survive a power cut. It may be changed at any time."""
        self.availability = Availability(label, self._probe)
        self._threads = self._new_threads()
        self._connections: dict[object, Any] = {}

    @property
    def is_away(self) -> bool:
        """Whether the database is known not to answer. Reads and writes then fail at once."""
        return self.availability.is_away

    @property
    def takes_writes(self) -> bool:
        """False while the database is away, and also while it can be read but is locked or full."""
        return self.availability.failure is None

    def needs_restart(self) -> bool:
        """Whether this process can never use the database again, as after an upgrade by a newer mcp-hooks."""
        return self.availability.is_final

    async def read(self, work: Callable[[Tx], T], *, wait: float = 1, needs_log: bool = True) -> T:
        """Run `work` on one snapshot. Without `needs_log`, the snapshot may lack the latest events and deliveries."""
        return await self._retry(Access("read", None, needs_log, wait >= PATIENT_SECONDS), work, wait)

    async def write(self, work: Callable[[Tx], T], *, wait: float = 1, lock: Lock | None = locks.QUEUES) -> T:
        """Run `work` in a write transaction, perhaps again after a rollback. Raises StoreError after `wait` seconds.

        On PostgreSQL, writes run side by side unless they name the same `lock`. Work whose statements are each safe by
        themselves needs none. While writes are known to fail, only a caller with `PATIENT_SECONDS` waits. After a
        StoreError nothing was committed, unless the error is an `UncertainCommitError`.
        """
        needs_log = lock == locks.QUEUES
        return await self._retry(Access("write", lock, needs_log, wait >= PATIENT_SECONDS), work, wait)

    async def append(self, work: Callable[[Tx], T], *, wait: float = 1) -> T:
        """A write that only publishes events. On PostgreSQL it takes one round trip, and may safely be repeated."""
        return await self._retry(Access("append"), work, wait)

    async def lease(self, work: Callable[[Tx], T], *, wait: float = 1) -> T:
        """A write that only leases, renews or acknowledges deliveries, as other workers may at the same time."""
        return await self._retry(Access("lease", locks.OWN_DELIVERIES, True, wait >= PATIENT_SECONDS), work, wait)

    async def open(self) -> None:
        if await self.read(schema.stored_format, needs_log=False) != self.format:
            await self.write(self._migrate, wait=PATIENT_SECONDS, lock=locks.WHOLE_DATABASE)

    async def close(self) -> None:
        await self.availability.reset()
        await self._stop_threads()
        await self.availability.reset()  # A transaction that was still running may have failed meanwhile.
        while self._connections:
            self._connections.popitem()[1].close()
        self._threads = self._new_threads()  # Under `attach`, a database is opened again for the next lifespan.

    @abstractmethod
    async def watch(self) -> None:
        """Ring `changed_elsewhere` for as long as this runs, if the engine can."""

    @abstractmethod
    def bind(self, values: dict[str, Any]) -> dict[str, Any]:
        """A statement's parameters, as the driver takes them."""

    @abstractmethod
    def sql_to_take(self, lock: Lock) -> str:
        """The statement that takes the lock. It is empty on an engine that has only one writer at a time."""

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    async def _try(self, access: Access, work: Callable[[Tx], T]) -> tuple[T, Tx]:
        """Try once. Returns the result and the committed transaction, or raises StoreError."""

    async def _stop_threads(self) -> None:
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)

    def _new_threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.most_threads, thread_name_prefix="mcp-hooks-db")

    def _connection_key(self) -> object:
        return threading.get_ident()

    def _connection(self) -> Any:
        key = self._connection_key()
        if key not in self._connections:
            self._connections[key] = self._connect()
        return self._connections[key]

    def _disconnect(self) -> None:
        if connection := self._connections.pop(self._connection_key(), None):
            connection.close()

    async def _probe(self) -> None:
        await self._try(Access("write"), _rewrite_version)

    async def _retry(self, access: Access, work: Callable[[Tx], T], wait: float) -> T:
        began_at, pause = time.monotonic(), 0.001
        is_write, is_patient = access.mode != "read", access.is_patient
        while True:
            if self.is_away:
                raise StoreError(self.availability.failure)
            try:
                result, tx = await self._try(access, work)
            except RestartNeededError as error:
                self.availability.note_final(str(error))
                raise
            except EngineError as error:
                is_hopeless = is_write and not is_patient and not self.takes_writes
                is_late = time.monotonic() - began_at >= (min(wait, _BRIEF_SECONDS) if is_hopeless else wait)
                if is_late or not isinstance(error, BusyError):
                    if not isinstance(error, LockTakenError):
                        self.availability.note_failure(error, is_write=is_write, began_at=began_at)
                    raise
                await asyncio.sleep(pause * random.uniform(1, 2))
                pause = min(pause * 1.5, self.longest_pause)
            else:
                has_news = tx.announce or tx.has_arrivals
                if is_write:
                    self.availability.note_commit(has_stored=has_news)
                if has_news:
                    self.changed.ring()
                for callback in tx.after_commit:
                    callback()
                return result

    def _migrate(self, tx: Tx) -> None:
        stored = schema.stored_format(tx)  # It is read again, because another process may have migrated meanwhile.
        if stored > self.format:
            raise ConfigError(
                f"The database {self.label} was made by a newer mcp-hooks (format {stored}; this one knows "
                f"{self.format}). Upgrade mcp-hooks. The database was not changed."
            )
        schema.migrate(tx, self.format)

    def _newer_format(self) -> RestartNeededError:
        return RestartNeededError(f"The database {self.label} was upgraded by a newer mcp-hooks.")


def _rewrite_version(tx: Tx) -> None:
    """A write that changes nothing. SQLite would skip the disk if the value were not changed and changed back."""
    if version := schema.stored_format(tx):
        tx.run("set_version", version=version + 1)
        tx.run("set_version", version=version)
