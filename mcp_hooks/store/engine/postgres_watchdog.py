"""Tells a PostgreSQL server that is working on a slow statement from one that will never answer."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from typing import Any

import psycopg

from mcp_hooks._util.tasks import Tasks
from mcp_hooks.store.engine.postgres_connection import WatchedConnection, in_daemon_thread

SLOW_SECONDS = 1.25
"""The watchdog checks on a statement that takes longer. `lock_timeout` ends a wait for a lock just before."""
ANSWER_SECONDS = 2.0
"""How long the server has to answer on a new connection."""
_LOOK_SECONDS = 0.25
_WORKING = """
    SELECT pid FROM pg_stat_activity
    WHERE usename = session_user AND (
        state = 'disabled'
        OR (state = 'active' AND wait_event IS DISTINCT FROM 'ClientRead')
        OR state_change > clock_timestamp() - make_interval(secs => %s)
    )
"""


class Watchdog:
    """While a statement is slow, asks the server on a new connection whether it is working on that statement.

    A connection whose backend is idle or gone is cut. If the server does not answer at all, an outage begins.
    """

    def __init__(
        self,
        parameters: dict[str, Any],
        connections: Callable[[], list[WatchedConnection]],
        on_silence: Callable[[], None],
    ) -> None:
        self._parameters = parameters
        self._connections = connections
        self._on_silence = on_silence
        self._transactions: set[object] = set()
        self._tasks = Tasks()
        self._task: asyncio.Task[None] | None = None

    def follow(self, transaction: "Future[Any] | asyncio.Future[Any]") -> None:
        """Keep watch until the transaction is done, even if its caller has been cancelled."""
        self._transactions.add(transaction)
        transaction.add_done_callback(self._transactions.discard)
        if self._task is None or self._task.done():
            self._task = self._tasks.start(self._run())

    async def stop(self) -> None:
        await self._tasks.cancel()

    async def _run(self) -> None:
        while self._transactions:
            await asyncio.sleep(_LOOK_SECONDS)
            slow = {}
            for connection in self._connections():
                since = connection.waiting_since
                if since and time.monotonic() - since > SLOW_SECONDS:
                    slow[connection] = since
            if slow:
                await self._look_into(slow)

    async def _look_into(self, slow: dict[WatchedConnection, float]) -> None:
        asked_at = time.monotonic()
        working = None
        try:
            working = await self._working_backends()
        except TimeoutError:
            is_still_waiting = any(connection.waiting_since == since for connection, since in slow.items())
            if is_still_waiting and all(each.answered_at < asked_at for each in self._connections()):
                self._on_silence()
                return
        except psycopg.Error:
            pass  # A refusal, as when the server has no connection to spare, says nothing about the slow statements.
        for connection, since in slow.items():
            is_abandoned = working is not None and connection.backend not in working
            is_overdue = asked_at - since > connection.longest_wait
            if connection.waiting_since == since and (is_abandoned or is_overdue):
                connection.cut()
        if any(connection.waiting_since and not connection.is_cut for connection in slow):
            await asyncio.sleep(SLOW_SECONDS)

    async def _working_backends(self) -> set[int]:
        opened: list[WatchedConnection] = []
        deadline = time.monotonic() + ANSWER_SECONDS

        def ask() -> set[int]:
            with closing(WatchedConnection.open(self._parameters)) as connection:
                opened.append(connection)
                if time.monotonic() > deadline:
                    connection.cut()
                return {backend for (backend,) in connection.execute(_WORKING, [SLOW_SECONDS])}

        answer = in_daemon_thread(ask)
        try:
            # The thread may outlive the event loop, so the loop polls instead of being called back.
            while not answer.done() and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
            return answer.result(timeout=0)
        finally:
            for connection in opened:
                connection.cut()
