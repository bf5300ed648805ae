"""When a failed delivery is tried again."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from mcp_hooks.destinations.attempt_result import AttemptResult
from mcp_hooks.destinations.base import LONG_SCHEDULE
from mcp_hooks.store.tables.deliveries import Delivery
from mcp_hooks.subscriptions.subscription import Subscription


@dataclass(frozen=True)
class Retry:
    """The plan for a failed delivery: its next due time, its backoff step, and whether to pause the subscription."""

    due_at: float
    step: int
    pause: bool = False


def schedule_of(subscription: Subscription) -> Sequence[float]:
    own = subscription.options.retry_schedule
    return subscription.format.defaults.schedule if own is None else own


def plan(subscription: Subscription, delivery: Delivery, outcome: AttemptResult, now: float) -> Retry | None:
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
