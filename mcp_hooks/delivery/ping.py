"""Tests a subscription with one `ping`."""

from collections.abc import Callable
from functools import partial

from mcp_hooks.delivery import sender
from mcp_hooks.delivery.settlement import Finished, Settlement
from mcp_hooks.delivery.worker import Worker
from mcp_hooks.destinations.base import AttemptResult
from mcp_hooks.events.callers import Caller
from mcp_hooks.events.event import EventFactory
from mcp_hooks.events.models import Ping
from mcp_hooks.net.connections import Connections
from mcp_hooks.store.engine.database import PATIENT_SECONDS, Database, Tx
from mcp_hooks.store.tables import log, queue
from mcp_hooks.store.tables.deliveries import Delivery
from mcp_hooks.subscriptions.subscription import Subscription


class Pinger:
    """Sends a `ping` at once, ahead of the queue. The ping is recorded like any delivery, but is never retried."""

    def __init__(
        self,
        database: Database,
        factory: EventFactory,
        connections: Connections,
        settlement: Settlement,
        worker: Worker,
    ) -> None:
        self._database = database
        self._factory = factory
        self._connections = connections
        self._settlement = settlement
        self._worker = worker

    async def ping(self, caller: Caller, find: Callable[[Tx], Subscription]) -> AttemptResult:
        """Send a ping. `find` looks up the subscription inside the transaction that queues the ping, and may raise."""

        def enqueue(tx: Tx) -> tuple[Subscription, Delivery]:
            subscription, event = find(tx), self._factory.built_in(Ping(), caller)
            log.append(tx, [event])
            queue.add(tx, [(subscription.id, event.seq)])
            return subscription, queue.lease_for_event(tx, self._worker.id, event.seq, subscription.timeout)[0]

        subscription, delivery = await self._database.write(enqueue)
        [outcome] = await sender.attempt(self._connections, subscription, [delivery])
        finished = [Finished(subscription, delivery, outcome)]
        settle = partial(self._settlement.settle, worker=self._worker.id, finished=finished)
        has_recovered = await self._database.write(settle, wait=PATIENT_SECONDS)
        if has_recovered:
            await queue.in_batches(self._database, partial(queue.try_early, subscription_id=subscription.id))
            self._worker.wake([subscription.id])
        return outcome
