"""The PostgreSQL engine: any number of processes on any number of machines."""

import asyncio
import math
import sys
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import psycopg
from psycopg.conninfo import conninfo_to_dict

from mcp_hooks._util.errors import ConfigError, StoreError
from mcp_hooks._util.logs import log
from mcp_hooks._util.tasks import Bell
from mcp_hooks.store.engine import on_loop
from mcp_hooks.store.engine.availability import (
    BusyError,
    EngineError,
    LockTakenError,
    UncertainCommitError,
    UnreachableError,
)
from mcp_hooks.store.engine.database import Access, Database, T, Tx, storable
from mcp_hooks.store.engine.locks import Lock
from mcp_hooks.store.engine.postgres_connection import WatchedConnection, in_daemon_thread
from mcp_hooks.store.engine.postgres_framing import Framing, sql_to_take
from mcp_hooks.store.engine.postgres_watchdog import Watchdog

_DEFAULTS = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 15, "application_name": "mcp-hooks"}
_ENCODINGS = ("UTF8", "SQL_ASCII")  # SQL_ASCII stores the bytes that it is given.
_GATHER_SECONDS = 0.15
"""How long arrivals wait for a worker or a reader to number them, before a background task does so."""

OLDEST_VERSION = 13
"""An older server would accept the migrations, and then number no event, because it lacks `gen_random_uuid`."""
LONGEST_STATEMENT_SECONDS = {"read": 300.0, "write": 10.0, "lease": 10.0, "append": 10.0}
"""The time limit of a statement on a responsive server. Migrations and CLI commands have no limit."""
_CLOSE_SECONDS = 0.5
_MODES_ON_LOOP = () if sys.platform == "win32" else ("append", "lease")
"""The modes that every call needs run on the event loop, each on its own connection. Windows' loop cannot do so."""
_SILENT = "it does not answer"
_NEWER_FORMAT = "MH001"  # The error code of `require_format`, in functions.sql.


def refuse_old_server(label: str, version: int) -> None:
    if version < OLDEST_VERSION:
        raise ConfigError(
            f"The database {label} runs on PostgreSQL {version}, and mcp-hooks needs {OLDEST_VERSION} or later. "
            "Upgrade PostgreSQL. The database was not changed."
        )


def encoding_fault(label: str, encoding: str) -> str | None:
    """Why this encoding is unsuitable, or None. The text lacks its final full stop, so that callers can extend it."""
    if encoding in _ENCODINGS:
        return None
    return (
        f"The database {label} has the encoding {encoding}, which cannot hold every event. Use one made "
        "with `createdb --encoding UTF8 --template template0`"
    )


class PostgresDatabase(Database):
    """A `Database` on PostgreSQL. Writes run side by side, and NOTIFY wakes other processes."""

    engine = "postgres"
    longest_pause = 0.05
    most_threads = 3
    reports_commits = True

    def __init__(self, url: str, label: str) -> None:
        super().__init__(label)
        try:
            self._parameters: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
        except psycopg.Error:  # The driver's message may quote the password.
            raise ConfigError(
                "The database URL is not valid. Percent-encode special characters in its password."
            ) from None
        self._framing = Framing(self.format)
        self._watchdog = Watchdog(self._parameters, self._open_connections, self._note_silence)
        self._cuts = 0
        """How often all connections were cut. A transaction that was asked for before a cut does not begin."""
        self._running_on_loop: set[str] = set()
        self._arrived = Bell()
        self._numbered_until = 0
        """How many of this process's commits of arrivals are known to be numbered."""

    async def open(self) -> None:
        version, encoding, is_in_use = await self.read(
            lambda tx: (tx.value("get_server_version"), tx.value("get_encoding"), tx.value("has_schema")),
            needs_log=False,
        )
        refuse_old_server(self.label, version)
        if fault := encoding_fault(self.label, encoding):
            self.read_only_because = f"{fault}; pg_dump can move what is stored."
            if not is_in_use:
                raise ConfigError(self.read_only_because)
        await super().open()
        if self.waits_for_disk and await self.read(lambda tx: tx.value("get_fsync")) == "off":
            log.warning(
                "delivery.durability is 'power', but the server of %s runs with fsync off, which no client can "
                "override. A power cut may lose commits.",
                self.label,
            )

    def _migrate(self, tx: Tx) -> None:
        try:
            super()._migrate(tx)
        except (psycopg.errors.InsufficientPrivilege, psycopg.errors.InvalidSchemaName) as error:
            raise ConfigError(
                f"The database {self.label} cannot be set up or upgraded: {error.diag.message_primary}. Its role must "
                "own the tables of the schema mcp_hooks: have an administrator run CREATE SCHEMA mcp_hooks "
                "AUTHORIZATION <role>, or start once as the owner."
            ) from None

    async def close(self) -> None:
        if self._numbered_until < self._arrived.rings:
            with suppress(StoreError), anyio.move_on_after(_CLOSE_SECONDS):  # Otherwise the next process numbers them.
                await self.read(lambda tx: None, wait=0)
        await super().close()

    async def watch(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._listen)
            group.start_soon(self._number_leftovers)

    async def _number_leftovers(self) -> None:
        """Number the arrivals that no worker was woken for, so that other processes hear of them."""
        while True:
            await self._arrived.wait(self._numbered_until)
            arrived = self._arrived.rings
            await asyncio.sleep(_GATHER_SECONDS)
            if self._numbered_until < arrived:
                with suppress(StoreError):  # The next read or lease numbers them.
                    await self.read(lambda tx: None, wait=0)
                self._numbered_until = max(self._numbered_until, arrived)

    async def _listen(self) -> None:
        while True:
            with suppress(psycopg.Error):
                connection = await psycopg.AsyncConnection.connect(autocommit=True, **self._parameters)
                try:
                    await connection.execute("LISTEN mcp_hooks")
                    async for notice in connection.notifies():
                        if notice.payload != self._framing.process:
                            self.changed_elsewhere.ring()
                finally:
                    await connection.close()  # Unlike leaving `async with`, this also works in a cancelled task.
            await asyncio.sleep(1)

    def bind(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: storable(value) if isinstance(value, str) else value for name, value in values.items()}

    def sql_to_take(self, lock: Lock) -> str:
        return sql_to_take(lock)

    def _open_connections(self) -> list[WatchedConnection]:
        return list(self._connections.values())

    def _unusable(self, cause: str) -> str:
        return f"The database {self.label} cannot be used: {cause}."

    def _note_silence(self) -> None:
        self.availability.note_away(self._unusable(_SILENT))
        self._cut_all()

    def _cut_all(self) -> None:
        self._cuts += 1
        for connection in self._open_connections():
            connection.cut()

    async def _stop_threads(self) -> None:
        await self._watchdog.stop()
        stopping = asyncio.ensure_future(super()._stop_threads())
        while not (await asyncio.wait([stopping], timeout=_CLOSE_SECONDS))[0]:
            self._cut_all()

    async def _probe(self) -> None:
        if self.is_away:
            await self._try(Access("read"), lambda tx: None)
            self.availability.is_away = self.availability.is_final
        await super()._probe()

    def _connect(self) -> WatchedConnection:
        cuts = self._cuts
        connecting = in_daemon_thread(lambda: WatchedConnection.open(self._parameters))
        try:
            while not connecting.done():
                if cuts != self._cuts:
                    raise BusyError(self._unusable(_SILENT))
                if on_loop.current_name():
                    on_loop.wait_for(asyncio.sleep(0.005))
                else:
                    futures.wait([connecting], timeout=0.05)
        except BaseException:
            connecting.add_done_callback(_close_unwanted)
            raise
        try:
            return connecting.result()
        except psycopg.OperationalError as error:
            raise UnreachableError(self._unusable(_cause(error))) from None

    def _session(self, longest_wait: float) -> WatchedConnection:
        connection: WatchedConnection = self._connection()
        if connection.is_cut:
            self._disconnect()
            connection = self._connection()
        connection.longest_wait = longest_wait
        connection.set_up(waits_for_disk=self.waits_for_disk)
        return connection

    async def _try(self, access: Access, work: Callable[[Tx], T]) -> tuple[T, Tx]:
        arrived, transact = self._arrived.rings, partial(self._transact, access, work, self._cuts)
        if access.mode in _MODES_ON_LOOP and access.mode not in self._running_on_loop:
            result, tx = await self._run_on_loop(access.mode, transact)
        else:
            transaction = self._threads.submit(transact)
            self._watchdog.follow(transaction)
            result, tx = await asyncio.wrap_future(transaction)
        if access.needs_log:
            self._numbered_until = max(self._numbered_until, arrived)
        if tx.has_arrivals:
            self._arrived.ring()
        return result, tx

    async def _run_on_loop(self, mode: str, transact: Callable[[], T]) -> T:
        self._running_on_loop.add(mode)
        ended = asyncio.get_running_loop().create_future()
        self._watchdog.follow(ended)
        try:
            return await on_loop.run(mode, transact)
        finally:
            self._running_on_loop.remove(mode)
            ended.set_result(None)

    def _connection_key(self) -> object:
        return on_loop.current_name() or super()._connection_key()

    def _transact(self, access: Access, work: Callable[[Tx], T], cuts: int) -> tuple[T, Tx]:
        if cuts != self._cuts:
            raise BusyError(self._unusable(_SILENT))
        connection, committing = None, False
        try:
            connection = self._session(math.inf if access.is_patient else LONGEST_STATEMENT_SECONDS[access.mode])
            tx = Tx(self, connection.statements)
            if access.mode == "append":
                result = work(tx)
                for sql, values in tx.final_statements:
                    connection.statements.execute(sql, values, prepare=True)  # It commits by itself.
                return result, tx
            try:
                if access.mode == "read":
                    self._framing.begin_read(connection, access)
                else:
                    is_hurried = not (self.takes_writes or access.is_patient)
                    self._framing.begin_write(connection, access, is_hurried=is_hurried)
                result = work(tx)
                committing = access.mode != "read"
                self._framing.commit(connection, tx)
            except BaseException:
                self._framing.roll_back(connection)
                raise
        except (psycopg.DataError, psycopg.IntegrityError):
            raise
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected) as error:
            failure = LockTakenError if access.mode in ("write", "lease") else BusyError
            raise failure(self._unusable(_cause(error))) from None
        except psycopg.Error as error:
            if error.sqlstate == _NEWER_FORMAT:
                raise self._newer_format() from None
            cause = _SILENT if connection and connection.is_cut else _cause(error)
            self._disconnect()
            if committing:
                raise UncertainCommitError(self.label, cause) from None
            is_repeatable = isinstance(error, psycopg.OperationalError)
            raise (BusyError if is_repeatable else EngineError)(self._unusable(cause)) from None
        return result, tx


def _cause(error: psycopg.Error) -> str:
    return str(error).partition("\n")[0].rstrip(".")


def _close_unwanted(connecting: "futures.Future[WatchedConnection]") -> None:
    if not connecting.exception():
        connecting.result().close()
