"""Records how attempts went: acknowledged, to be retried, or given up."""

import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mcp_hooks._util import times
from mcp_hooks._util.logs import Throttle
from mcp_hooks.delivery import breaker, outages
from mcp_hooks.destinations.base import LONG_SCHEDULE, AttemptResult
from mcp_hooks.eventlog.journal import Publish
from mcp_hooks.events.event import EventFactory
from mcp_hooks.events.models import DeliveryFailed
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import breakers, queue, subscriptions
from mcp_hooks.store.tables.deliveries import Delivery
from mcp_hooks.subscriptions.subscription import GONE, Subscription

MAX_DEAD_LETTERS = 10_000
_GIVEN_UP_AT_ONCE = 200  # Each dead letter emits an event, and the transaction must stay short.


@dataclass(frozen=True)
class Retry:
    """The plan for a failed delivery: its next due time, its backoff step, and whether to pause the subscription."""

    due_at: float
    step: int
    pause: bool = False


def schedule_of(subscription: Subscription) -> Sequence[float]:
    own = subscription.options.retry_schedule
    return subscription.format.defaults.schedule if own is None else own


def next_try(subscription: Subscription, delivery: Delivery, outcome: AttemptResult, now: float) -> Retry | None:
    """Plan the next attempt of a failed delivery, or return None to give up."""
    defaults = subscription.format.defaults
    if outcome.is_final:
        return None
    if delivery.event.type == "ping":
        return None
    if outcome.http_status == 410 and defaults.pauses_when_gone:
        return Retry(now, delivery.step, pause=True)
    not_before = now + outcome.retry_after
    if delivery.resume_at is not None and delivery.resume_at > outcome.started_at:
        # This attempt ran ahead of schedule, so its failure does not use up a backoff step.
        return Retry(max(delivery.resume_at, not_before), delivery.step)
    schedule = schedule_of(subscription)
    if delivery.step >= len(schedule):
        return None
    jitter = random.uniform(0.9, 1.1) if schedule is LONG_SCHEDULE else 1
    return Retry(max(now + schedule[delivery.step] * jitter, not_before), delivery.step + 1)


class Finished(NamedTuple):
    """An attempt that has ended, and whose result has yet to be recorded."""

    subscription: Subscription
    delivery: Delivery
    outcome: AttemptResult


class Settlement:
    """Records the results of attempts: acknowledges a delivery, schedules a retry, or makes a dead letter."""

    def __init__(self, factory: EventFactory, publish: Publish) -> None:
        self._factory = factory
        self._publish = publish
        self._throttle = Throttle()

    def settle(self, tx: Tx, worker: str, finished: Sequence[Finished], healthy: Collection[str] = ()) -> set[str]:
        """Record finished attempts. Returns the ids of the subscriptions whose receivers have just recovered.

        Recording a failure needs the lock `QUEUES`. Successes of `healthy` subscriptions skip the breaker's upkeep.
        """
        if not finished:
            return set()
        queue.log_attempts(
            tx,
            [
                {
                    "id": delivery.id,
                    "started_at": outcome.started_at,
                    "seconds": outcome.seconds,
                    "http_status": outcome.http_status,
                    "error": outcome.error,
                }
                for _, delivery, outcome in finished
            ],
        )
        groups: dict[str, list[Finished]] = defaultdict(list)
        for each in finished:
            groups[each.subscription.id].append(each)
        recovered = set()
        failures = 0
        for subscription_id, group in sorted(groups.items()):  # Rows that are locked in one order cannot deadlock.
            errors = [each.outcome.error for each in group]
            successes = [each.delivery.id for each in group if not each.outcome.error]
            failures += len(errors) - len(successes)
            acknowledged = queue.acknowledge(tx, worker, successes, group[0].subscription.options.ordered)
            subscriptions.record_attempts(tx, subscription_id, errors, acknowledged)
            if any(errors) or subscription_id not in healthy:
                if successes and (any(errors) or subscriptions.is_failing(tx, subscription_id)):
                    recovered.add(subscription_id)
                self._settle_troubled(tx, worker, group)
        subscriptions.record_activity(tx, len(finished) - failures, failures)
        return recovered

    def _settle_troubled(self, tx: Tx, worker: str, group: Sequence[Finished]) -> None:
        """Update the breaker and schedule retries, for a receiver that is failing or has just recovered."""
        subscription = group[-1].subscription
        is_probing = self._judge_receiver(tx, subscription, group)
        for each in group:
            if each.outcome.error:
                self._fail(tx, worker, each, each.outcome.error, is_probing)
        if is_probing:
            self._give_up_on_late(tx, subscription)
        else:
            breakers.forget_if_idle(tx, subscription.id)

    def report_outage(self, tx: Tx, subscription: Subscription) -> None:
        if notice := outages.report(tx, subscription):
            self._publish(tx, [self._factory.built_in(notice, subscription.owner)])

    def _judge_receiver(self, tx: Tx, subscription: Subscription, group: Sequence[Finished]) -> bool:
        """Update the receiver's breaker and outage. Returns whether the breaker is open and is sending probes."""
        tests = [each.outcome for each in group if each.delivery.event.type == "ping"]
        if tests and all(outcome.error for outcome in tests) and len(tests) == len(group):
            return False  # A failed ping is shown to its sender, and must not count against the breaker.
        if any(not outcome.error for outcome in tests):
            breakers.close(tx, subscription.id)
        outcomes = [each.outcome for each in group]
        if notice := outages.record(tx, subscription, outcomes):
            self._publish(tx, [self._factory.built_in(notice, subscription.owner)])
        state = breaker.record(tx, subscription, outcomes)
        # A breaker that has sent no probe may have opened on a few bad events, which says nothing about the rest.
        has_probed = state.probes > 0 or subscription.options.ordered
        return has_probed and breaker.is_probing(subscription, state)

    def _give_up_on_late(self, tx: Tx, subscription: Subscription) -> None:
        """Give up on the deliveries whose schedule ran out while the breaker held them back."""
        if subscription.options.ordered:
            return  # The oldest delivery gets all of its attempts, and the others have not begun.
        for delivery in queue.out_of_time(tx, subscription.id, schedule_of(subscription), _GIVEN_UP_AT_ONCE):
            self.give_up(tx, subscription, delivery, delivery.last_error or "timeout: its schedule ran out")

    def give_up(self, tx: Tx, subscription: Subscription, delivery: Delivery, error: str) -> None:
        record = subscriptions.get(tx, subscription.id)
        # No dead letter is kept for a ping, or for a subscription that has ended or was never allowed.
        is_wanted = delivery.event.type != "ping" and record is not None and not record.awaits_operator
        overflows = record is not None and record.dlq_count >= MAX_DEAD_LETTERS
        if not queue.give_up(tx, delivery, error, to_dlq=is_wanted and not overflows) or not is_wanted:
            return
        if overflows:
            subscriptions.adjust_counts(tx, subscription.id, overflow=1)
            advice = f"dlq_overflow: it has {MAX_DEAD_LETTERS} dead letters, so further failures show only in replay."
            self._warn("dlq_overflow", subscription, advice)
        else:
            self._warn(
                "dead_letter", subscription, f"a delivery was dead-lettered ({error}). See `mcp-hooks dlq list`."
            )
        if delivery.event.type != DeliveryFailed.event:
            notice = DeliveryFailed(subscription_id=subscription.id, event_type=delivery.event.type, last_error=error)
            self._publish(tx, [self._factory.built_in(notice, subscription.owner)])

    def _fail(self, tx: Tx, worker: str, finished: Finished, error: str, is_probing: bool) -> None:
        subscription, delivery, outcome = finished
        now = times.now()
        plan = next_try(subscription, delivery, outcome, now)
        due_at, step = (plan.due_at, plan.step) if plan else (now, delivery.step)
        not_before = now + outcome.retry_after
        resume_at = None
        latest_probe = max(now + breaker.SLOWEST_PROBE_SECONDS, not_before)
        if is_probing and subscription.options.ordered and due_at > latest_probe:
            # No other delivery can be the probe, so this one is tried ahead of its schedule.
            due_at, resume_at = latest_probe, due_at
        if not queue.record_failure(
            tx, worker, delivery.id, error, due_at=due_at, step=step, not_before=not_before, resume_at=resume_at
        ):
            return
        if plan is None:
            self.give_up(tx, subscription, delivery, error)
        elif plan.pause and (record := subscriptions.get(tx, subscription.id)) and not record.paused:
            subscriptions.set_paused(tx, subscription.id, GONE)
            self._warn("subscription_paused", subscription, f"paused, because {GONE}. Its deliveries are kept.")
        else:
            self._warn("attempt_failed", subscription, f"an attempt failed ({error}). It will be retried.")

    def _warn(self, action: str, subscription: Subscription, message: str) -> None:
        self._throttle.warn(
            action, subscription.id, f"Subscription {subscription.id} to {subscription.target}: {message}"
        )
