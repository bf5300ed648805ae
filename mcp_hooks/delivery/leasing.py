"""Leases as many of a subscription's due deliveries as its rate limit, its breaker and its format allow."""

from collections.abc import Collection
from typing import NamedTuple

from mcp_hooks.delivery import breaker, notifying, rate_limit
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import queue
from mcp_hooks.store.tables.deliveries import Delivery
from mcp_hooks.subscriptions.subscription import Subscription

_MOST_PASSED_OVER = 100


class Leased(NamedTuple):
    """The deliveries that `lease` took for one subscription."""

    subscription: Subscription
    batches: list[list[Delivery]]
    """The deliveries of each request."""
    next_due: float | None
    """When it is worth leasing again, or None if nothing is left."""


def lease(
    tx: Tx, worker: str, subscription: Subscription, requests: int, in_flight: Collection[int], *, is_healthy: bool
) -> Leased:
    """Lease as many deliveries as fit in this many requests. With `is_healthy`, the breaker is not read."""
    permit = breaker.Permit(rate_limit.allow(tx, subscription, requests))
    if permit.requests and not is_healthy:
        permit = breaker.permit(tx, subscription, permit.requests)
    batches = _lease(tx, worker, subscription, permit, in_flight) if permit.requests else []
    rate_limit.spend(tx, subscription, len(batches))
    if len(batches) == requests:
        return Leased(subscription, batches, 0)
    due_at = breaker.next_due(tx, subscription, is_healthy=is_healthy)
    return Leased(subscription, batches, rate_limit.allowed_at(tx, subscription, due_at))


def _lease(
    tx: Tx, worker: str, subscription: Subscription, permit: breaker.Permit, in_flight: Collection[int]
) -> list[list[Delivery]]:
    destination, ordered = subscription.format, subscription.options.ordered
    most = 1 if ordered else permit.requests * destination.defaults.batch_size
    leased: list[Delivery] = []
    # A permit of an open breaker is rare, and must not be lost on deliveries that are not sent.
    for _ in range(_MOST_PASSED_OVER):
        found = _next_in_line(tx, worker, subscription, permit, most)
        leased = [each for each in found if each.id in in_flight or notifying.admit(tx, subscription, each)]
        if leased or not found:
            break
    if destination.has_watermark:
        queue.fix_watermarks(tx, leased)
    # If a database outage outlasted a lease, a leased delivery may already be in flight in this worker.
    left = [delivery for delivery in leased if delivery.id not in in_flight]
    batches: list[list[Delivery]] = []
    while left and len(batches) < permit.requests:
        fitting = destination.how_many_fit(left)
        batches.append(left[:fitting])
        left = left[fitting:]
    if left:
        queue.put_back(tx, worker, [delivery.id for delivery in left])
    return batches


def _next_in_line(tx: Tx, worker: str, subscription: Subscription, permit: breaker.Permit, most: int) -> list[Delivery]:
    ordered = subscription.options.ordered
    has_priority = subscription.format.defaults.approvals_first and not ordered
    urgent = queue.lease_approval_requests(tx, worker, subscription.id, most) if has_priority else []
    probe = queue.lease_chosen(tx, worker, permit.delivery_id) if permit.delivery_id and not urgent else []
    return urgent or probe or queue.lease(tx, worker, subscription.id, most, ordered)
