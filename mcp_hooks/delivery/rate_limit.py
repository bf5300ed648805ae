"""Keeps a subscription to its `rate_limit`, by spacing its requests evenly across all processes."""

from mcp_hooks._util import times
from mcp_hooks._util.rates import parse_rate
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import request_turns
from mcp_hooks.subscriptions.subscription import Subscription

# A high limit could not be reached with a transaction for each request, so one turn covers this much time.
_TURN_SECONDS = 0.05
_WORTH_WAITING_SECONDS = 2  # This covers the defaults of the chat formats.


def allow(tx: Tx, subscription: Subscription, wanted: int) -> int:
    """How many of the wanted requests may start now. Call `spend` in the same transaction."""
    gap = _gap(subscription)
    if not gap:
        return wanted
    if not request_turns.take(tx, subscription.id, gap):
        return 0
    return min(wanted, max(1, int(_TURN_SECONDS / gap)))


def spend(tx: Tx, subscription: Subscription, requests: int) -> None:
    if requests and _gap(subscription):
        request_turns.use(tx, subscription.id, requests)


def allowed_at(tx: Tx, subscription: Subscription, due_at: float | None) -> float | None:
    """When a delivery that is due at `due_at` gets its turn."""
    gap = _gap(subscription)
    if due_at is None or not gap:
        return due_at
    return max(due_at, request_turns.next_at(tx, subscription.id, gap))


def is_worth_waiting(due_at: float, turn_at: float) -> bool:
    """Whether a delivery is due, and gets its turn soon enough for a draining process to wait."""
    return due_at <= times.now() < turn_at <= times.now() + _WORTH_WAITING_SECONDS


def _gap(subscription: Subscription) -> float:
    """The seconds between two requests, or 0 without a limit."""
    limit = subscription.options.rate_limit or subscription.format.defaults.rate_limit
    if limit is None:
        return 0
    rate = parse_rate(limit)
    return rate.seconds / rate.most
