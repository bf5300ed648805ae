"""The circuit breaker: when a failing receiver may be tried, and with which delivery.

An open breaker lets single attempts through on two timers. Probes back off to one per `SLOWEST_PROBE_SECONDS`. New
events are tried between probes, so that a receiver that only rejects certain events is soon seen to be healthy.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mcp_hooks._util import times
from mcp_hooks.destinations.base import AttemptResult
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import breakers, queue
from mcp_hooks.store.tables.breakers import Breaker
from mcp_hooks.subscriptions.subscription import Subscription

FAILURES_TO_OPEN = 5
FEW_DELIVERIES = 100
"""A backlog up to this size is no burden on a receiver, so each of its deliveries keeps its own schedule."""
FASTEST_PROBE_SECONDS = 0.05
SLOWEST_PROBE_SECONDS = 30
FRESH_EVERY_SECONDS = 1
FRESH_FOR_SECONDS = 5
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass(frozen=True)
class Permit:
    """What the breaker lets a worker lease now."""

    requests: int
    delivery_id: int | None = None
    """The one delivery to send, or None for whichever are next in the queue."""


def failures_to_open(subscription: Subscription) -> int:
    return 1 if subscription.format.defaults.backs_off_at_once else FAILURES_TO_OPEN


def is_probing(subscription: Subscription, breaker: Breaker) -> bool:
    """Whether the breaker, and not each delivery's schedule, decides when the receiver is tried."""
    is_burden = breaker.pending_count > FEW_DELIVERIES or subscription.format.defaults.backs_off_at_once
    return is_burden and breaker.failures_in_row >= failures_to_open(subscription)


def next_due(tx: Tx, subscription: Subscription, *, is_healthy: bool = False) -> float | None:
    """When the subscription next has a delivery that is due and that its breaker lets through."""
    due_at = queue.next_due(tx, subscription.id, subscription.options.ordered)
    if due_at is None or is_healthy:
        return due_at
    breaker = breakers.get(tx, subscription.id)
    if not is_probing(subscription, breaker):
        allowed_at = 0.0
    elif subscription.options.ordered:
        allowed_at = breaker.fresh_at
    elif _fresh_delivery(tx, subscription) is not None:
        allowed_at = min(breaker.probe_at, breaker.fresh_at)
    else:
        allowed_at = breaker.probe_at
    return max(due_at, allowed_at, breaker.retry_after_ends)


def permit(tx: Tx, subscription: Subscription, requests: int) -> Permit:
    """Ask to send this many requests. An open breaker permits each single attempt to only one process."""
    breaker, now = breakers.get(tx, subscription.id), times.now()
    if now < breaker.retry_after_ends:
        return Permit(0)
    if not is_probing(subscription, breaker):
        return Permit(requests)
    due_at = next_due(tx, subscription)
    if due_at is None or due_at > now:
        return Permit(0)
    if subscription.options.ordered:
        # Only the oldest delivery may go, and its own schedule slows the attempts down.
        after, chosen = replace(breaker, fresh_at=now + FRESH_EVERY_SECONDS), None
    elif now >= breaker.probe_at:
        after = replace(breaker, probes=breaker.probes + 1, probe_at=now + _probe_wait(breaker.probes + 1))
        chosen = _choose_probe(tx, subscription, breaker)
    else:
        after, chosen = replace(breaker, fresh_at=now + FRESH_EVERY_SECONDS), _fresh_delivery(tx, subscription)
    return Permit(1, chosen) if breakers.take_turn(tx, subscription.id, breaker, after) else Permit(0)


def record(tx: Tx, subscription: Subscription, outcomes: Sequence[AttemptResult]) -> Breaker:
    """Update the breaker with these attempt results, and return its new state."""
    requests: dict[float, list[AttemptResult]] = defaultdict(list)
    for outcome in outcomes:
        requests[outcome.started_at].append(outcome)  # The results of one request share its start time.
    before = breaker = breakers.get(tx, subscription.id)
    for verdicts in requests.values():
        if _was_answered(verdicts):
            # A request that was already in flight does not take back another request's Retry-After.
            breaker = Breaker(breaker.pending_count, retry_after_ends=breaker.retry_after_ends)
        elif not verdicts[0].is_final:
            breaker = _after_failure(subscription, breaker, verdicts[0])
    if breaker != before:
        breakers.save(tx, subscription.id, breaker)
    return breaker


def explain(subscription: Subscription, breaker: Breaker) -> str | None:
    """Why the breaker holds deliveries back, or None if it does not."""
    if times.now() < breaker.retry_after_ends:
        return f"the receiver's Retry-After lasts until {times.rfc3339(breaker.retry_after_ends)}"
    if not (breaker.pending_count and is_probing(subscription, breaker)):
        return None
    return f"the receiver keeps failing, so it is only probed, slowing to once in {SLOWEST_PROBE_SECONDS:g} s"


def _was_answered(verdicts: Sequence[AttemptResult]) -> bool:
    """Whether the receiver dealt with a request, even if it turned down some or all of what the request carried."""
    return any(each.kind in ("ack", "item-rejected") or (each.is_final and each.http_status) for each in verdicts)


def _after_failure(subscription: Subscription, breaker: Breaker, outcome: AttemptResult) -> Breaker:
    breaker, now = replace(breaker, failures_in_row=breaker.failures_in_row + 1), times.now()
    if breaker.failures_in_row < failures_to_open(subscription):
        return breaker
    if outcome.retry_after:
        ends = max(breaker.retry_after_ends, now + outcome.retry_after)
        return replace(breaker, retry_after_ends=ends, probe_at=ends)
    # The time that an attempt took is not part of the wait, or a receiver that hangs would never be left alone.
    return replace(
        breaker,
        probe_at=min(breaker.probe_at + outcome.seconds, now + _probe_wait(breaker.probes)),
        fresh_at=min(breaker.fresh_at + outcome.seconds, now + FRESH_EVERY_SECONDS),
    )


def _probe_wait(probes: int) -> float:
    doublings = min(max(probes - 1, 0), 32)
    return min(SLOWEST_PROBE_SECONDS, FASTEST_PROBE_SECONDS * 2.0**doublings)


def _fresh_delivery(tx: Tx, subscription: Subscription) -> int | None:
    return queue.newest_untried(tx, subscription.id, queued_after=times.now() - FRESH_FOR_SECONDS)


def _choose_probe(tx: Tx, subscription: Subscription, breaker: Breaker) -> int | None:
    """Pick from all over the backlog, because events that a receiver rejects tend to come in runs."""
    follows_retry_after = 0 < breaker.probe_at <= breaker.retry_after_ends
    if breaker.probes == 0 or follows_retry_after:
        return None
    # Multiples of the golden ratio spread evenly over the backlog. The first is its newest delivery.
    depth = (breaker.probes - 1) * _GOLDEN_RATIO % 1
    return queue.untried_at_depth(tx, subscription.id, depth)
