"""Changes that touch a subscription's whole backlog."""

from functools import partial

from mcp_hooks._util import times
from mcp_hooks.delivery.worker import Worker
from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.store.engine.database import PATIENT_SECONDS, Database, Tx
from mcp_hooks.store.tables import deliveries, queue, subscriptions
from mcp_hooks.store.tables.subscriptions import PAUSED_BY_OPERATOR
from mcp_hooks.subscriptions.registry import Registry


class Backlogs:
    """Retries or closes a backlog in batches, so that calls can use the database between two batches."""

    def __init__(self, database: Database, registry: Registry, worker: Worker) -> None:
        self._database = database
        self._registry = registry
        self._worker = worker

    def wake(self, *subscription_ids: str) -> None:
        """Tell the worker that these subscriptions have new work."""
        self._worker.wake(subscription_ids)

    async def open_for_config(self, *, wait: float = PATIENT_SECONDS) -> None:
        """Save the config's subscribers to the database, and retry at once the backlog of a corrected endpoint."""
        if await self._database.read(self._registry.stale_declarations, wait=wait):
            for subscription_id in await self._database.write(self._registry.save_declarations, wait=wait):
                await self.make_due(subscription_id)

    async def make_due(self, subscription_id: str) -> int:
        """Make the deliveries that wait for a retry due now. Returns how many there were."""
        batch = partial(queue.make_due, subscription_id=subscription_id, asked_at=times.now())
        total = await queue.in_batches(self._database, batch)
        self.wake(subscription_id)
        return total

    async def end(self, subscription_id: str, *, by: Caller | None = None, only_lapsed: bool = False) -> None:
        """End a subscription, and keep its deliveries on record. `by` is whoever asked for that, if anyone did."""

        def write(tx: Tx) -> None:
            subscription = self._registry.current(tx).by_id.get(subscription_id)
            if subscription is None or (only_lapsed and not subscription.lapsed):
                return
            if by:
                subscription.refuse_if_paused_against(by)
            is_stopped = by == OPERATOR or subscription.paused == PAUSED_BY_OPERATOR
            subscriptions.end(tx, subscription_id, is_stopped_by_operator=is_stopped and subscription.kind != "config")

        await self._database.write(write, wait=PATIENT_SECONDS)
        await self._close(subscription_id)

    async def end_lapsed(self) -> None:
        """End expired subscriptions, and close the deliveries that were in flight when a subscription ended."""
        for subscription in (await self._database.read(self._registry.current)).by_id.values():
            if subscription.lapsed:
                await self.end(subscription.id, only_lapsed=True)
        for subscription_id in await self._database.read(subscriptions.ended_with_backlog):
            await self._close(subscription_id)

    async def _close(self, subscription_id: str) -> None:
        def batch(tx: Tx) -> int:
            # Each batch looks the subscription up, because it may be made anew under the same id.
            has_ended = subscriptions.get_ended(tx, subscription_id)
            return deliveries.close(tx, subscription_id, queue.BATCH) if has_ended else 0

        await queue.in_batches(self._database, batch)
