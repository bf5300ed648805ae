"""The record of deliveries: what was sent to whom, and how each attempt went."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from mcp_hooks._util import times
from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.events.event import Event
from mcp_hooks.store.engine.database import Row, Tx
from mcp_hooks.store.tables import log, subscriptions

STATUSES = ("pending", "ack", "dead", "failed", "purged", "skipped")
_EVENT_COLUMNS = 7
_ENDED = "ended: the subscription ended before this was sent"


class Codes(NamedTuple):
    """What the buttons of one message post. Only their hashes are stored."""

    approve: str
    deny: str


@dataclass(slots=True)
class Delivery:
    """One event on its way to one subscription, with how its attempts have gone."""

    event: Event
    id: int
    subscription_id: str
    correlation_id: str
    status: str
    due_at: float
    attempts: int
    step: int
    resume_at: float | None
    watermark: str | None
    last_error: str | None
    first_failed_at: float | None
    last_failed_at: float | None
    codes: Codes | None = field(default=None, repr=False)
    """Set when a request is leased for a subscriber with `approve`."""


def by_ids(tx: Tx, ids: list[int]) -> list[Delivery]:
    rows = tx.tuples("deliveries_by_ids", ids=ids) if ids else []
    return [Delivery(Event(*row[:_EVENT_COLUMNS]), *row[_EVENT_COLUMNS:]) for row in rows]


def positions(
    tx: Tx,
    subscription_id: str,
    statuses: Iterable[str],
    limit: int,
    *,
    after: int = 0,
    before: int | None = None,
    since: float | None = None,
    newest_first: bool = False,
    reader: Caller = OPERATOR,
) -> list[tuple[int, int]]:
    """The event positions and ids of a subscription's deliveries, in the order of the log."""
    if since is not None:
        after = max(after, log.seq_before(tx, since))
    bounds = {"after": after, "before": before, "since": since, "limit": limit, "newest_first": newest_first or None}
    bounds |= log.readable_by(reader)
    found = [
        (row["event_seq"], row["id"])
        for status in statuses
        for row in tx.rows("delivery_positions", subscription_id=subscription_id, status=status, **bounds)
    ]
    return sorted(found, reverse=newest_first)[:limit]


def oldest_pending(tx: Tx, subscription_id: str, limit: int) -> list[Delivery]:
    return by_ids(tx, [delivery_id for _, delivery_id in positions(tx, subscription_id, ["pending"], limit)])


def dead_letter_ids(tx: Tx, subscription_ids: list[str], after: int, limit: int, reader: Caller) -> list[int]:
    one = len(subscription_ids) == 1
    rows = tx.rows(
        "dead_letter_ids",
        subscription_ids=subscription_ids,
        after=after,
        limit=limit,
        one=one or None,
        several=not one or None,
        **log.readable_by(reader),
    )
    return [row["id"] for row in rows]


def newest_dead_letter_id(tx: Tx, subscription_ids: list[str], skipped: int) -> int | None:
    found: int | None = tx.value("newest_dead_letter_id", subscription_ids=subscription_ids, skipped=skipped)
    return found


def retry_afters(tx: Tx, subscription_ids: list[str], now: float) -> dict[str, float]:
    rows = tx.rows("retry_afters", subscription_ids=subscription_ids, now=now)
    return {row["subscription_id"]: row["ends_at"] for row in rows}


def of_events(tx: Tx, seqs: list[int]) -> list[Row]:
    return tx.rows("deliveries_of_events", seqs=seqs)


def owners(tx: Tx, ids: list[int], reader: Caller) -> dict[int, str]:
    """The subscription of each delivery that exists, and whose event the reader may read."""
    return {row["id"]: row["subscription_id"] for row in tx.rows("delivery_owners", ids=ids, **log.readable_by(reader))}


def attempts(tx: Tx, delivery_id: int) -> list[Row]:
    return tx.rows("attempts_of_delivery", id=delivery_id)


def purge(tx: Tx, subscription_id: str, ids: list[int]) -> int:
    """Take dead letters out of the DLQ. They stay on record until retention removes them."""
    purged = tx.run("purge_dead_letters", ids=ids)
    subscriptions.adjust_counts(tx, subscription_id, dead=-purged)
    return purged


def purged_among(tx: Tx, ids: list[int]) -> set[int]:
    return {row["id"] for row in tx.rows("purged_among", ids=ids)} if ids else set()


def outside_dlq(tx: Tx, after: int, upto: int) -> list[Row]:
    return tx.rows("deliveries_in_range", after=after, upto=upto)


def delete(tx: Tx, ids: list[int]) -> None:
    """Delete deliveries and their attempts. The caller must adjust the subscription's counters."""
    tx.run("delete_attempts", ids=ids)
    tx.run("delete_deliveries", ids=ids)


def close(tx: Tx, subscription_id: str, limit: int) -> int:
    """Mark an ended subscription's pending deliveries and dead letters as failed. Returns how many."""
    values = {"subscription_id": subscription_id, "error": _ENDED, "now": times.now(), "limit": limit}
    pending, dead = (tx.run("close_deliveries", status=status, **values) for status in ("pending", "dead"))
    subscriptions.adjust_counts(tx, subscription_id, pending=-pending, dead=-dead)
    return pending + dead
