"""Begins and ends PostgreSQL transactions, with the locks, format check and notification that they need."""

import hashlib
import secrets
from contextlib import suppress

import psycopg

from mcp_hooks.store.engine import locks
from mcp_hooks.store.engine.database import Access, Tx
from mcp_hooks.store.engine.locks import Lock
from mcp_hooks.store.engine.postgres_connection import WatchedConnection

_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
_ANY_ARRIVAL = "SELECT number FROM arrivals ORDER BY number LIMIT 1"
_HURRY = "SET LOCAL lock_timeout = '50ms'"


def sql_to_take(lock: Lock) -> str:
    digest = hashlib.blake2b(f"mcp_hooks {lock.name}".encode(errors="replace"), digest_size=7).digest()
    # Every release must use this key for the whole database, so that a migration holds off older processes' writes.
    key = "hashtext('mcp_hooks')" if lock.name == locks.WHOLE_DATABASE.name else int.from_bytes(digest)
    return f"SELECT pg_advisory_xact_lock{'_shared' if lock.is_shared else ''}({key})"


_SHARE_DATABASE = sql_to_take(locks.WHOLE_DATABASE._replace(is_shared=True))


class Framing:
    """Begins and ends one process's transactions. Each method is one round trip, unless a read finds arrivals."""

    def __init__(self, known_format: int) -> None:
        self.process = secrets.token_hex(8)
        """The payload of this process's notifications, by which it recognises and ignores its own."""
        self._require_format = f"SELECT require_format({known_format})"
        self._number = f"SELECT number_arrivals('{self.process}')"
        # All of this goes in one message, so a process that is suspended holds none of the locks.
        self._number_and_commit = [
            _BEGIN_WRITE,
            _SHARE_DATABASE,
            self._require_format,
            sql_to_take(locks.OWN_DELIVERIES),
            self._number,
            "COMMIT",
        ]

    def begin_read(self, connection: WatchedConnection, access: Access) -> None:
        if not access.needs_log:
            connection.send([_BEGIN_READ])
        elif connection.send([_BEGIN_READ, _ANY_ARRIVAL]):
            try:
                connection.send(["COMMIT", *self._number_and_commit, _BEGIN_READ])
            except psycopg.Error:  # A database that is locked, full or read-only can still be read.
                connection.send(["ROLLBACK", _BEGIN_READ])

    def begin_write(self, connection: WatchedConnection, access: Access, *, is_hurried: bool) -> None:
        steps = [_BEGIN_WRITE, _HURRY] if is_hurried else [_BEGIN_WRITE]
        if access.lock != locks.WHOLE_DATABASE:
            steps += [_SHARE_DATABASE, self._require_format]
        if access.lock:
            steps.append(sql_to_take(access.lock))
        if access.lock == locks.QUEUES:
            steps.append(self._number)
        elif access.needs_log:
            steps = self._number_and_commit + steps  # Commit first, so that the work does not hold the log's lock.
        connection.send(steps)

    def commit(self, connection: WatchedConnection, tx: Tx) -> None:
        notify = [f"NOTIFY mcp_hooks, '{self.process}'"] if tx.announce else []
        connection.send([*tx.final_statements, *notify, "COMMIT"])

    def roll_back(self, connection: WatchedConnection) -> None:
        with suppress(psycopg.Error):  # The original error is the more useful one to raise.
            connection.send(["ROLLBACK"])
