"""The parts of delivery, wired together around one open database."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from mcp_hooks.delivery.connections import Connections
from mcp_hooks.delivery.guard import Guard
from mcp_hooks.delivery.registry import Registry
from mcp_hooks.delivery.retention import Retention
from mcp_hooks.delivery.settlement import GONE, Settlement
from mcp_hooks.delivery.stats import Stats
from mcp_hooks.delivery.subscription import Subscription
from mcp_hooks.delivery.worker import Worker
from mcp_hooks.events.event import Event, EventFactory
from mcp_hooks.store import deliveries, keys, queue, subscriptions
from mcp_hooks.store.database import PATIENT_SECONDS, Database, Tx
from mcp_hooks.store.vault import Vault
from mcp_hooks.times import now


@dataclass(kw_only=True)
class Core:
    database: Database
    vault: Vault
    guard: Guard
    factory: EventFactory
    stats: Stats
    declared: Sequence[Subscription]
    admins_by_token: Mapping[str, bool]
    concurrency: int
    retention_days: float
    enabled: bool
    on_event: Callable[[Event], None]
    """Called for each event that this process commits."""

    def __post_init__(self) -> None:
        self.registry = Registry(self.declared, self.admins_by_token, self.vault)
        self.connections = Connections(self.guard)
        self.settlement = Settlement(self.factory, self.publish)
        self.worker = Worker(
            self.database, self.registry, self.connections, self.settlement, self.stats, self.concurrency
        )
        self.retention = Retention(self.database, self.registry, self.settlement, self.connections, self.retention_days)

    def publish(self, tx: Tx, events: Sequence[Event]) -> None:
        """Log events and queue their deliveries, as part of whatever else the transaction does."""
        if events and self.enabled:
            tx.after_commit.append(partial(self._published, events, self.registry.publish(tx, events)))

    def _published(self, events: Sequence[Event], queued_for: set[str]) -> None:
        self.worker.wake(queued_for)
        for event in events:
            self.stats.events[event.type] += 1
            self.on_event(event)

    def save(self, tx: Tx, subscription: Subscription) -> None:
        """Store a caller's subscription, with its endpoint encrypted."""
        keys.claim(tx, self.vault)
        subscriptions.save(tx, subscription.columns(self.vault))

    async def known(self) -> dict[str, Subscription]:
        """Every subscription, by its id."""
        return (await self.database.read(self.registry.current)).by_id

    async def declare(self) -> None:
        """Give the config's subscribers their rows. One whose endpoint was corrected has its backlog tried at once."""

        def save(tx: Tx) -> list[str]:
            corrected = []
            for declared, record in self.registry.stale_declarations(tx):
                columns = declared.columns(self.vault)
                subscriptions.save(tx, columns)
                # A fingerprint under another key says nothing about the endpoint.
                comparable = record and (record.fingerprint or self.vault.key_id).startswith(self.vault.key_id)
                if record and comparable and record.fingerprint != columns["fingerprint"]:
                    corrected.append(declared.id)
                    if record.paused == GONE:
                        subscriptions.set_paused(tx, declared.id, None)
            return corrected

        if await self.database.read(self.registry.stale_declarations, wait=PATIENT_SECONDS):
            for subscription_id in await self.database.write(save, wait=PATIENT_SECONDS):
                await self.make_due(subscription_id)

    async def make_due(self, subscription_id: str) -> int:
        """Stop waiting between retries. Returns how many deliveries were waiting."""
        batch = partial(queue.make_due, subscription_id=subscription_id, asked_at=now())
        total = await self.in_batches(batch)
        self.worker.wake([subscription_id])
        return total

    async def discard(self, subscription_id: str, *, only_lapsed: bool = False) -> None:
        """Delete a subscription and its deliveries."""

        def batch(tx: Tx) -> int:
            # Each time, because a lapsed one may be made anew under the same id meanwhile.
            subscription = self.registry.current(tx).by_id.get(subscription_id)
            doomed = subscription and (subscription.lapsed or not only_lapsed)
            return deliveries.discard_subscription(tx, subscription_id, queue.BATCH) if doomed else 0

        await self.in_batches(batch)

    async def discard_lapsed(self) -> None:
        for subscription in (await self.known()).values():
            if subscription.lapsed:
                await self.discard(subscription.id, only_lapsed=True)

    async def in_batches(self, batch: Callable[[Tx], int]) -> int:
        """Repeat a write until it changes less than a whole batch. Returns how many rows it changed."""
        total = 0
        while True:
            total += (changed := await self.database.write(batch, wait=PATIENT_SECONDS))
            if changed < queue.BATCH:
                return total
            await asyncio.sleep(queue.BREATH_SECONDS)

    async def follow_other_processes(self) -> None:
        """Where the engine reports their commits, look for work sooner than the worker's own beat."""
        bell, heard = self.database.changed_elsewhere, 0
        while True:
            await bell.wait(heard)
            heard = bell.rings
            self.database.changed.ring()
            self.worker.survey_soon()
            await asyncio.sleep(0.1)
