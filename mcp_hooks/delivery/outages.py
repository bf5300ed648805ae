"""Reports an outage of a receiver, once when it has lasted a while and once when it ends."""

from collections.abc import Sequence

from mcp_hooks._util import times
from mcp_hooks.destinations.base import AttemptResult
from mcp_hooks.events.models import SubscriptionFailing, SubscriptionRecovered
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import breakers, subscriptions
from mcp_hooks.subscriptions.subscription import GONE, Subscription

REPORT_AFTER_SECONDS = 30


def record(tx: Tx, subscription: Subscription, outcomes: Sequence[AttemptResult]) -> SubscriptionRecovered | None:
    """Begin or end an outage, given these results. Returns the notice to publish if a reported outage has ended."""
    now = times.now()
    if all(outcome.error for outcome in outcomes):
        if not all(outcome.is_final for outcome in outcomes):
            breakers.begin_outage(tx, subscription.id, now)
        return None
    began = breakers.end_outage(tx, subscription.id)
    if began is None:
        return None
    return SubscriptionRecovered(subscription_id=subscription.id, failed_for_seconds=round(now - began))


def to_report(tx: Tx, known: dict[str, Subscription]) -> list[Subscription]:
    """The subscriptions whose outage is old enough to report, except those that are held, expired or paused by hand."""
    ids = breakers.unreported_outages(tx, times.now() - REPORT_AFTER_SECONDS)
    failing = [known[each] for each in ids if each in known]
    return [each for each in failing if not (each.held or each.lapsed) and each.paused in (None, GONE)]


def report(tx: Tx, subscription: Subscription) -> SubscriptionFailing | None:
    """The notice to publish in this transaction, or None if another process was first or the receiver is back."""
    now = times.now()
    began = breakers.report_outage(tx, subscription.id, now - REPORT_AFTER_SECONDS)
    record = subscriptions.get(tx, subscription.id)
    if began is None or record is None:
        return None
    return SubscriptionFailing(
        subscription_id=subscription.id,
        failed_for_seconds=round(now - began),
        last_error=record.last_error or "",
        pending_count=record.pending_count,
    )
