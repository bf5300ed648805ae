"""Hands a conversation the events that wait for it, when a hook or a poll can carry them to the model."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from mcp_hooks.delivery.backlogs import Backlogs
from mcp_hooks.delivery.settlement import Finished, Settlement
from mcp_hooks.destinations.base import AttemptResult
from mcp_hooks.events.event import Event
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import deliveries, subscriptions
from mcp_hooks.store.tables.deliveries import Delivery
from mcp_hooks.subscriptions.registry import Registry
from mcp_hooks.subscriptions.subscription import Subscription

_MOST_AT_ONCE = 1000
_LOOK_AGAIN_SECONDS = 0.5
_REST_SECONDS = 0.05

Choose = Callable[[Tx], list[Subscription]]
Waiting = list[tuple[Subscription, Delivery]]


class Inbox:
    """Taking an event acknowledges its delivery, under the lock of the queues, so that only one taker gets it."""

    def __init__(self, database: Database, registry: Registry, settlement: Settlement, backlogs: Backlogs) -> None:
        self._database = database
        self._registry = registry
        self._settlement = settlement
        self._backlogs = backlogs
        self.closing = False
        """Set when the process is stopping, which ends every wait."""

    def of(self, caller: str, conversation: str) -> Choose:
        return lambda tx: self._registry.current(tx).by_conversation.get((caller, conversation), [])

    def may_have_subscriptions(self, caller: str, conversation: str) -> bool:
        """Costs no query. The worker's survey renews what this process knows twice a second."""
        return (caller, conversation) in self._registry.snapshot.by_conversation

    async def subscriptions(self, choose: Choose) -> list[Subscription]:
        return await self._database.read(choose, needs_log=False)

    async def peek(self, choose: Choose, *, wait: float = 0) -> Waiting:
        """The oldest delivery of each subscription. It returns early if the subscriptions have ended."""

        def look(tx: Tx) -> tuple[list[Subscription], Waiting]:
            chosen = choose(tx)
            return chosen, _waiting(tx, chosen, 1)

        deadline, changed = time.monotonic() + wait, self._database.changed
        while True:
            heard = changed.rings
            chosen, waiting = await self._database.read(look)
            if waiting or not chosen or self.closing or (left := deadline - time.monotonic()) <= 0:
                return waiting
            await asyncio.sleep(_REST_SECONDS)
            await changed.wait(heard, min(left, _LOOK_AGAIN_SECONDS))

    async def take(self, choose: Choose, limit: int = _MOST_AT_ONCE) -> list[Event]:
        """Oldest first. An event that several of the subscriptions want comes once."""
        return await self._database.write(partial(self._take, choose, limit))

    async def end(self, caller: str, conversation: str) -> None:
        for subscription in await self.subscriptions(self.of(caller, conversation)):
            await self._backlogs.end(subscription.id)

    def _take(self, choose: Choose, limit: int, tx: Tx) -> list[Event]:
        waiting = _waiting(tx, choose(tx), limit)
        finished = [Finished(subscription, delivery, AttemptResult(time.time())) for subscription, delivery in waiting]
        self._settlement.settle(tx, "", finished)
        for subscription, _ in waiting:
            if _is_once(subscription):
                subscriptions.end(tx, subscription.id, is_stopped_by_operator=False)
        # A source may have stopped being shared since its event was queued.
        events = {
            each.event.seq: each.event
            for to, each in waiting
            if to.owner.receives(each.event.owner, each.event.project)
        }
        return [events[seq] for seq in sorted(events)]


def _is_once(subscription: Subscription) -> bool:
    return subscription.endpoint is not None and subscription.endpoint.once


def _waiting(tx: Tx, chosen: list[Subscription], limit: int) -> Waiting:
    return [
        (subscription, delivery)
        for subscription in chosen
        if subscription.is_active
        for delivery in deliveries.oldest_pending(tx, subscription.id, 1 if _is_once(subscription) else limit)
    ]
