"""The delivery loop: leases due deliveries, runs their attempts, and saves the results."""

import asyncio
import math
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from mcp_hooks._util.errors import StoreError, describe
from mcp_hooks._util.logs import Throttle, log
from mcp_hooks._util.tasks import Bell, Tasks, until_beat
from mcp_hooks.delivery import breaker, outages, rate_limit, sender
from mcp_hooks.delivery.lanes import Lane, rest_after, share
from mcp_hooks.delivery.leasing import Leased, lease
from mcp_hooks.delivery.settlement import Finished, Settlement
from mcp_hooks.destinations.base import AttemptResult
from mcp_hooks.eventlog.settings import CurrentSettings
from mcp_hooks.events.stats import Stats
from mcp_hooks.net.connections import Connections
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import breakers, queue, subscriptions
from mcp_hooks.store.tables.deliveries import Delivery
from mcp_hooks.subscriptions.registry import Registry
from mcp_hooks.subscriptions.subscription import Subscription

SURVEY_SECONDS = 0.5
_RENEW_SECONDS = queue.LEASE_SECONDS / 4
_QUICK_PROBE_SECONDS = 1
_PAST_REST_SECONDS = 0.005


class Worker:
    """Leases due deliveries from the queue, sends them, and records the results."""

    def __init__(
        self,
        database: Database,
        registry: Registry,
        connections: Connections,
        settlement: Settlement,
        stats: Stats,
        settings: CurrentSettings,
    ) -> None:
        self.id = uuid.uuid4().hex
        self._database = database
        self._registry = registry
        self._connections = connections
        self._settlement = settlement
        self._stats = stats
        self._settings = settings
        self._lanes: dict[str, Lane] = defaultdict(Lane)
        self._leased: dict[int, Delivery] = {}
        self._finished: list[Finished] = []
        self._recovered: set[str] = set()
        self._attempts = Tasks()
        self._bell = Bell()
        self._turned = Bell()
        # If the engine reports other processes' commits, polling only has to find what a dead process left behind.
        self._survey_seconds = SURVEY_SECONDS * (2 if database.reports_commits else 1)
        self._survey_at = self._renew_at = 0.0
        self._settle_at = math.inf
        self._rest_seconds = rest_after(0)
        self._paced_until = 0.0
        """Until this time, a rate limit holds back deliveries that `drain` should wait for."""
        self._throttle = Throttle()

    def wake(self, subscription_ids: Iterable[str]) -> None:
        """Tell the worker that these subscriptions have new deliveries."""
        for subscription_id in subscription_ids:
            self._lanes[subscription_id].due_at = 0
            self._bell.ring()

    def survey_soon(self) -> None:
        """Have the worker check every subscription for due deliveries on its next turn."""
        self._survey_at = 0
        self._bell.ring()

    async def probe_and_drain(self) -> None:
        """Drain, and give each open circuit breaker its first quick probes, in case only some events are rejected."""
        await self._database.write(breakers.probe_all_now)
        while True:
            began = time.time()
            await self.drain()
            probe_at = await self._database.read(partial(breakers.soonest_probe, now=began))
            if probe_at is None or probe_at > time.time() + _QUICK_PROBE_SECONDS:
                return
            await asyncio.sleep(probe_at - time.time())

    async def drain(self) -> None:
        """Wait until nothing is due and nothing is in flight."""
        quiet_surveys = 0
        while quiet_surveys < 2:  # The last result may have queued more, which only the next survey finds.
            self.survey_soon()
            await self._turned.wait(self._turned.rings)
            while self._busy():
                quiet_surveys = 0
                await self._turned.wait(self._turned.rings)
            quiet_surveys += 1

    def has_work_within(self, seconds: float) -> bool:
        """Whether a delivery is in flight, or will be due within that time."""
        soon = time.time() + seconds
        is_due_soon = any(lane.due_at <= soon for lane in self._lanes.values())
        return bool(self._leased) or (self._settings().enabled and is_due_soon)

    async def run(self) -> None:
        while True:
            heard = self._bell.rings
            try:
                await self._turn()
            except Exception as error:
                self._throttle.warn("worker_waits", "", f"{describe(error)} Deliveries wait, and are tried again.")
                self._survey_at = 0
                await asyncio.sleep(0.25)
            self._turned.ring()
            await self._bell.wait(heard, self._seconds_until_next_turn())

    async def stop(self) -> None:
        """Record finished attempts, and release the remaining leases to other workers. Call this after `run` ends."""

        def hand_over(tx: Tx) -> None:
            self._settlement.settle(tx, self.id, self._finished)
            queue.release(tx, self.id, list(self._leased))

        await self._attempts.cancel()
        if self._leased:
            with suppress(StoreError):  # If the write fails, the leases expire by themselves.
                await self._database.write(hand_over, wait=0.2)
        # Under `attach`, the worker runs again in the host's next lifespan.
        for state in (self._lanes, self._leased, self._finished, self._recovered):
            state.clear()

    async def follow_other_processes(self) -> None:
        """Where the engine reports other processes' commits, look for work sooner than the next survey would."""
        bell, heard = self._database.changed_elsewhere, 0
        while True:
            await bell.wait(heard)
            heard = bell.rings
            self._database.changed.ring()
            # A busy worker finds most of that work anyway, the next time it leases.
            if self._leased:
                self._survey_at = min(self._survey_at, time.time() + SURVEY_SECONDS)
            else:
                self.survey_soon()
            await asyncio.sleep(0.1)

    @property
    def _linger_seconds(self) -> float:
        """How long to delay saving a result, so that one transaction saves it and leases the next deliveries."""
        return self._rest_seconds + _PAST_REST_SECONDS

    def _grants(self, now: float) -> dict[str, int]:
        """How many attempts each subscription may start now."""
        settings = self._settings()
        return share(self._lanes, settings.concurrency, now) if settings.enabled else {}

    def _busy(self) -> bool:
        now = time.time()
        due = self._settings().enabled and any(lane.due_at <= now for lane in self._lanes.values())
        due = due or (self._settings().enabled and now < self._paced_until)
        return bool(due or self._leased or self._recovered or self._survey_at == 0)

    def _seconds_until_next_turn(self) -> float:
        now = time.time()
        if self._grants(now):
            return 0
        coming = (lane.ready_at for lane in self._lanes.values() if lane.ready_at > now)
        return min(self._survey_seconds, max(0.001, min(self._survey_at, self._settle_at, *coming) - now))

    async def _turn(self) -> None:
        if not time.time() < self._survey_at <= time.time() + self._survey_seconds:
            await self._survey()
        now = time.time()
        grants = self._grants(now)
        if not grants and now < self._settle_at:
            return
        for subscription_id in grants:
            # The due time is reset before leasing, so that a `wake` during the transaction is not overwritten.
            self._lanes[subscription_id].due_at = math.inf
        finished = self._finished[:]
        transact = self._database.write if any(each.outcome.error for each in finished) else self._database.lease
        recovered, leases = await transact(partial(self._settle_and_lease, finished, grants))
        self._rest_seconds = rest_after(time.time() - now)
        del self._finished[: len(finished)]
        for each in finished:
            del self._leased[each.delivery.id]
        self._settle_at = now + self._linger_seconds if self._finished else math.inf
        if recovered - self._recovered:
            self._recovered |= recovered
            self._survey_at = min(self._survey_at, now + 0.1)
        for subscription, batches, next_due in leases:
            self._start(subscription, batches, next_due)

    def _settle_and_lease(
        self, finished: list[Finished], grants: dict[str, int], tx: Tx
    ) -> tuple[set[str], list[Leased]]:
        healthy = subscriptions.healthy_among(tx, list({*grants, *(each.subscription.id for each in finished)}))
        healthy -= {each.subscription.id for each in finished if each.outcome.error}
        recovered = self._settlement.settle(tx, self.id, finished, healthy)
        known = self._registry.current(tx).by_id if grants else {}
        # A delivery that was just settled may be due again at once, and is no longer in flight.
        in_flight = self._leased.keys() - {each.delivery.id for each in finished}
        leases = [
            lease(tx, self.id, subscription, count, in_flight, is_healthy=subscription_id in healthy)
            for subscription_id, count in grants.items()
            if (subscription := known.get(subscription_id)) and subscription.sendable
        ]
        return recovered, leases

    def _start(self, subscription: Subscription, batches: list[list[Delivery]], next_due: float | None) -> None:
        lane = self._lanes[subscription.id]
        lane.ordered = subscription.options.ordered
        lane.leased(len(batches), next_due, time.time(), self._rest_seconds)
        for batch in batches:
            self._leased.update((delivery.id, delivery) for delivery in batch)
            self._attempts.start(self._attempt(lane, subscription, batch))

    async def _attempt(self, lane: Lane, subscription: Subscription, batch: list[Delivery]) -> None:
        try:
            outcomes = await sender.attempt(self._connections, subscription, batch)
        except Exception as error:
            log.exception("An attempt for %s failed unexpectedly.", subscription.id)
            outcomes = [AttemptResult(time.time(), error=f"network: unexpected {type(error).__name__}")] * len(batch)
        now = time.time()
        self._stats.attempt_seconds.observe(outcomes[0].seconds)
        for delivery, outcome in zip(batch, outcomes, strict=True):
            self._stats.attempts[outcome.kind] += 1
            if not outcome.error:
                self._stats.delivery_seconds.observe(now - delivery.event.time)
            self._finished.append(Finished(subscription, delivery, outcome))
        lane.finished(any(not outcome.error for outcome in outcomes), now, breaker.failures_to_open(subscription))
        self._settle_at = min(self._settle_at, now + self._linger_seconds)
        self._bell.ring()

    async def _survey(self) -> None:
        """Do the periodic work: renew leases, retry recovered receivers early, and find other processes' deliveries."""
        self._survey_at = time.time() + min(self._survey_seconds, until_beat(self._survey_seconds))
        if self._leased and time.monotonic() >= self._renew_at:
            renewed = await self._database.lease(partial(queue.renew, worker=self.id, ids=list(self._leased)))
            for delivery_id, lease_end in renewed.items():
                self._leased[delivery_id].due_at = lease_end
            self._renew_at = time.monotonic() + _RENEW_SECONDS
        for subscription_id in list(self._recovered):
            hurry = partial(queue.try_early, subscription_id=subscription_id)
            if await self._database.write(hurry) < queue.BATCH:
                self._recovered.discard(subscription_id)
        due, failing = await self._database.read(self._look_around)
        for subscription in failing:
            await self._database.write(partial(self._settlement.report_outage, subscription=subscription))
        for subscription_id, due_at in due.items():
            lane = self._lanes[subscription_id]
            lane.due_at = min(lane.due_at, due_at)
        known = self._registry.snapshot.by_id
        for subscription_id in [key for key, lane in self._lanes.items() if key not in known and not lane.in_flight]:
            del self._lanes[subscription_id]

    def _look_around(self, tx: Tx) -> tuple[dict[str, float], list[Subscription]]:
        """When each subscription is next due, and the subscriptions whose outage is to be reported."""
        known = self._registry.current(tx).by_id
        return self._find_due(tx, known), outages.to_report(tx, known)

    def _find_due(self, tx: Tx, known: dict[str, Subscription]) -> dict[str, float]:
        due: dict[str, float] = {}
        paced_until = 0.0
        for subscription in (known[row["id"]] for row in queue.backlogs(tx)):
            due_at = breaker.next_due(tx, subscription) if subscription.sendable else None
            turn_at = rate_limit.allowed_at(tx, subscription, due_at)
            if due_at is not None and turn_at is not None:
                due[subscription.id] = turn_at
                if rate_limit.is_worth_waiting(due_at, turn_at):
                    paced_until = max(paced_until, turn_at)
        self._paced_until = paced_until
        return due
