"""A PostgreSQL connection whose waits can be watched and cut short from another thread."""

import asyncio
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from typing import Any, Self, TypeVar

import psycopg
from psycopg import waiting

from mcp_hooks._util.errors import ConfigError
from mcp_hooks.store.engine import on_loop

T = TypeVar("T")

_SESSION = """
    SET search_path = mcp_hooks;
    SET lock_timeout = '1s';
    -- A process that freezes in a transaction must not hold up the others.
    SET idle_in_transaction_session_timeout = '10s';
    -- A queue grows faster than its statistics, and a plan made while a table was small would read all of it.
    SET enable_seqscan = off;
    SET jit = off;
"""
# Every value of `synchronous_commit` but `off` already waits for the disk, and some also wait for replicas.
_WAIT_FOR_DISK = (
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)
_TRANSACTION_POOLER = (
    "The database is behind a pooler, such as PgBouncer, that changes the session between transactions. mcp-hooks "
    "needs its sessions kept: connect to PostgreSQL itself, or use a pool with pool_mode = session."
)
_CLOSING = threading.Lock()  # Keeps `cut` from using a descriptor that another thread is closing.


class WatchedConnection(psycopg.Connection[Any]):
    """A connection that records how long it has waited, because the driver has no timeout for a frozen server."""

    waiting_since: float | None = None
    """When the statement that is still unanswered was sent."""
    answered_at = 0.0
    longest_wait = 0.0
    """Seconds that one statement of the current transaction may take, even if the server is working on it."""
    backend: int | None = None
    """The id of the server process that serves this connection."""
    is_cut = False
    waits_for_disk = False
    duplicate_socket: socket.socket | None = None

    @classmethod
    def open(cls, parameters: dict[str, Any]) -> Self:
        connection = cls.connect(autocommit=True, **parameters)
        try:
            if _shares_its_session(connection, parameters):
                raise ConfigError(_TRANSACTION_POOLER)
        except BaseException:
            connection.close()
            raise
        # The driver may close its descriptor at any moment, and the number may then come to mean another socket.
        connection.duplicate_socket = socket.socket(fileno=socket.dup(connection.fileno()))
        return connection

    def set_up(self, *, waits_for_disk: bool) -> None:
        """Apply the session's settings, unless that was already done."""
        if self.backend is None:
            # Behind a pooler, the process id that the driver knows is not the server's.
            [(self.backend,)] = self.execute(f"SELECT pg_backend_pid(); {_SESSION}", prepare=False)
            if self.execute("SHOW search_path", prepare=False).fetchone() != ("mcp_hooks",):
                self.backend = None
                raise ConfigError(_TRANSACTION_POOLER)
        if self.waits_for_disk != waits_for_disk:
            self.send([_WAIT_FOR_DISK if waits_for_disk else "RESET synchronous_commit"])
            self.waits_for_disk = waits_for_disk

    @cached_property
    def statements(self) -> psycopg.Cursor[Any]:
        """The cursor for a transaction's own statements, which the driver prepares once they are repeated."""
        return self.cursor()

    @cached_property
    def _batches(self) -> psycopg.ClientCursor[Any]:
        return psycopg.ClientCursor(self)

    def send(self, batch: Iterable[str | tuple[str, Mapping[str, Any]]]) -> bool:
        """Run statements, each with or without parameters, in one round trip. Returns whether the last found a row."""
        cursor = self._batches
        cursor.execute("; ".join(each if isinstance(each, str) else cursor.mogrify(*each) for each in batch))
        while cursor.nextset():
            pass
        return cursor.rowcount > 0

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        self.waiting_since = time.monotonic()
        try:
            if on_loop.current_name():
                return on_loop.wait_for(waiting.wait_async(gen, self.fileno(), interval=1))
            return super().wait(gen, *arguments, **options)
        except asyncio.CancelledError:
            self.cut()  # The statement's answer is still to come, and would be taken for the next one's.
            raise
        finally:
            self.waiting_since, self.answered_at = None, time.monotonic()

    def cut(self) -> None:
        """Make the thread that waits on this connection get an error at once."""
        self.is_cut = True
        with _CLOSING, suppress(OSError):
            if self.duplicate_socket:
                self.duplicate_socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        super().close()
        with _CLOSING:
            if self.duplicate_socket:
                self.duplicate_socket.close()


def _shares_its_session(connection: psycopg.Connection[Any], parameters: dict[str, Any]) -> bool:
    """A pooler in transaction mode lends an idle connection's session to the next client that asks."""
    backend = _backend_of(connection)
    if backend == connection.info.backend_pid:  # A pooler makes up the process id that it tells the driver.
        return False
    with psycopg.connect(**parameters) as other:
        return _backend_of(other) == backend or _backend_of(connection) != backend


def _backend_of(connection: psycopg.Connection[Any]) -> int:
    [(process_id,)] = connection.execute("SELECT pg_backend_pid()", prepare=False)
    return int(process_id)


def in_daemon_thread(function: Callable[[], T]) -> "Future[T]":
    """Run `function` in a thread that does not delay the process's exit, since connecting cannot be interrupted."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="mcp-hooks-db-connect", daemon=True).start()
    return future
