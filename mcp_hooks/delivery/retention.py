"""Keeps the database within its limits: the age of history, and the backlog of a model's subscription."""

import asyncio
from functools import partial

from mcp_hooks._util import times
from mcp_hooks.delivery import control
from mcp_hooks.delivery.settlement import Settlement
from mcp_hooks.net.connections import Connections
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import (
    agent_calls,
    approvals,
    calls,
    conversations,
    deliveries,
    log,
    queue,
    search,
    shown_questions,
    subscriptions,
)
from mcp_hooks.store.tables.deliveries import Delivery
from mcp_hooks.subscriptions.registry import Registry
from mcp_hooks.subscriptions.subscription import Subscription

MAX_BACKLOG = 100_000
_BATCH = 200
_SEARCH_BLOCKS = 16


class Retention:
    """Deletes old history, and gives up on deliveries that are too old or that overflow a backlog."""

    def __init__(
        self, database: Database, registry: Registry, settlement: Settlement, connections: Connections
    ) -> None:
        self._database = database
        self._registry = registry
        self._settlement = settlement
        self._connections = connections
        self._with_gaps: dict[str, Subscription] = {}

    async def prune(self, older_than: float) -> None:
        """Remove the history that is older than this many seconds."""
        cutoff = times.now() - older_than
        before = await self._database.read(lambda tx: log.seq_before(tx, cutoff)) + 1
        # Scan from the start of the log, because an event that was kept for a dead letter may be deletable by now.
        after = 0
        while upto := await self._database.read(partial(log.window_end, after=after, before=before, limit=_BATCH)):
            await self._database.write(partial(self._prune_window, after, upto, cutoff))
            await asyncio.sleep(queue.BREATH_SECONDS)
            after = upto
        while blocks := await self._database.read(partial(search.emptied_blocks, limit=_SEARCH_BLOCKS)):
            await self._database.write(partial(search.delete, blocks=blocks))
            await asyncio.sleep(queue.BREATH_SECONDS)
        await self._database.write(partial(_prune_other_tables, cutoff))
        await self._report_gaps()

    async def trim_backlogs(self) -> None:
        for backlog in await self._database.read(queue.backlogs):
            while backlog["pending_count"] > MAX_BACKLOG and await self._database.write(
                partial(self._trim, backlog["id"])
            ):
                await asyncio.sleep(queue.BREATH_SECONDS)
        await self._report_gaps()

    async def _report_gaps(self) -> None:
        while self._with_gaps:
            subscription_id, subscription = self._with_gaps.popitem()
            cursor = await self._database.read(partial(queue.watermark, subscription_id=subscription_id))
            await control.gap(self._connections, subscription, cursor)

    def _skip(self, tx: Tx, subscription: Subscription, delivery: Delivery, why: str) -> None:
        self._settlement.give_up(tx, subscription, delivery, delivery.last_error or f"timeout: {why}")
        self._with_gaps[subscription.id] = subscription

    def _prune_window(self, after: int, upto: int, cutoff: float, tx: Tx) -> None:
        known = self._registry.current(tx).by_id
        rows = deliveries.outside_dlq(tx, after, upto)
        # A redelivery starts its own clock, so that an old dead letter gets its attempts.
        old = [row for row in rows if row["waiting_since"] < cutoff]
        finished = [row["id"] for row in old if row["status"] != "pending"]
        for delivery in deliveries.by_ids(tx, [row["id"] for row in old if row["status"] == "pending"]):
            if subscription := known.get(delivery.subscription_id):
                self._skip(tx, subscription, delivery, "it was not delivered within delivery.retention_days")
        deliveries.delete(tx, finished)
        log.prune(tx, after, upto, cutoff)
        calls.prune(tx, upto, cutoff)

    def _trim(self, subscription_id: str, tx: Tx) -> bool:
        record = subscriptions.get(tx, subscription_id)
        if record is None or record.kind == "config" or record.pending_count <= MAX_BACKLOG:
            return False
        subscription = self._registry.current(tx).by_id[subscription_id]
        for delivery in deliveries.oldest_pending(tx, subscription_id, min(record.pending_count - MAX_BACKLOG, _BATCH)):
            self._skip(tx, subscription, delivery, f"more than {MAX_BACKLOG} deliveries were waiting")
        return True


def _prune_other_tables(cutoff: float, tx: Tx) -> None:
    """Prune the tables that grow even when events are turned off."""
    for table in (subscriptions, approvals, conversations, agent_calls, shown_questions):
        table.prune(tx, cutoff)
