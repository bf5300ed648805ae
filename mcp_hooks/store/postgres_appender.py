"""Sends one statement to PostgreSQL from the event loop, because a call waits for it and a thread would double that."""

import asyncio
import re
import time
from collections.abc import Callable

import psycopg
from psycopg.pq import ExecStatus

from mcp_hooks.store.database import Row
from mcp_hooks.store.postgres_connection import WatchedConnection
from mcp_hooks.tasks import resolve

_PARAMETER = re.compile(r"%\((\w+)\)s")


class Appender:
    """Commits a statement in one round trip, on a connection that only the event loop uses."""

    def __init__(self, connection: WatchedConnection) -> None:
        self.connection = connection
        self._prepared_sql: str | None = None

    async def commit(self, sql: str, values: Row) -> None:
        """Raises a psycopg.Error that says nothing of the cause. After any exception, the connection is of no use."""
        session = self.connection.pgconn
        if sql != self._prepared_sql:
            numbers = {name: number for number, name in enumerate(values, 1)}
            session.send_prepare(b"", _PARAMETER.sub(lambda found: f"${numbers[found[1]]}", sql).encode())
            await self._wait_for_answer()
            self._prepared_sql = sql
        session.send_query_prepared(b"", [str(value).encode() for value in values.values()])
        await self._wait_for_answer()

    async def _wait_for_answer(self) -> None:
        session, loop = self.connection.pgconn, asyncio.get_running_loop()
        self.connection.waiting_since = time.monotonic()
        try:
            while session.flush():
                await self._until_ready(loop.add_writer, loop.remove_writer)
            while True:
                while session.is_busy():
                    await self._until_ready(loop.add_reader, loop.remove_reader)
                    session.consume_input()
                if (result := session.get_result()) is None:
                    return
                if result.status != ExecStatus.COMMAND_OK:
                    raise psycopg.Error
        finally:
            self.connection.waiting_since, self.connection.answered_at = None, time.monotonic()

    async def _until_ready(self, watch: Callable[..., object], unwatch: Callable[[int], object]) -> None:
        descriptor, ready = self.connection.pgconn.socket, asyncio.get_running_loop().create_future()
        watch(descriptor, resolve, ready)
        try:
            await ready
        finally:
            unwatch(descriptor)
