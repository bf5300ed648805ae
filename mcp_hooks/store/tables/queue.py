"""The delivery queue: queues, leases, retries and settles deliveries, and holds events that are yet to be matched."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from uuid import uuid4

from mcp_hooks._util import times
from mcp_hooks._util.json import encode_event
from mcp_hooks.events.event import Event
from mcp_hooks.store.cursors import Cursor
from mcp_hooks.store.engine.database import PATIENT_SECONDS, Database, Row, Tx
from mcp_hooks.store.tables import breakers, deliveries, log, subscriptions
from mcp_hooks.store.tables.deliveries import Delivery

LEASE_SECONDS = 10
"""A lease is renewed while its attempt runs, so this is how long a dead process's work waits."""
EARLY_EVERY_SECONDS = 60
BATCH = 1000
"""How many rows one transaction of a long job changes, so that calls get their turn between."""
BREATH_SECONDS = 0.005
"""The pause between a long job's transactions."""
_LEASE_STEP = 100
_LEASE_CHARACTERS = 500_000


async def in_batches(database: Database, batch: Callable[[Tx], int]) -> int:
    """Repeat a write until it changes less than a whole batch. Returns how many rows it changed."""
    total = 0
    while True:
        changed = await database.write(batch, wait=PATIENT_SECONDS)
        total += changed
        if changed < BATCH:
            return total
        await asyncio.sleep(BREATH_SECONDS)


@dataclass(slots=True)
class Matches:
    """The outcome of matching one event."""

    wanted_by: list[str] = field(default_factory=list)
    postponed: dict[str, list[str]] = field(default_factory=dict)
    """For each owner whose filters ran out of budget, the ids of the subscriptions that are yet to be matched."""


def add_matches(tx: Tx, events: Sequence[Event], matches: Sequence[Matches]) -> None:
    """Queue the deliveries and postponed matches of events that already have positions in the log."""
    wanted = []
    for event, matched in zip(events, matches, strict=True):
        for subscription_id in matched.wanted_by:
            wanted.append((subscription_id, event.seq))
        for owner, subscription_ids in matched.postponed.items():
            postpone(tx, owner, event.seq, subscription_ids)
    add(tx, wanted)


def add(tx: Tx, wanted: Sequence[tuple[str, int]]) -> None:
    """Queue a delivery for each pair of subscription id and event position."""
    now = times.now()
    rows = [
        {"subscription_id": subscription_id, "event_seq": seq, "correlation_id": str(uuid4()), "now": now}
        for subscription_id, seq in wanted
    ]
    tx.run_each("insert_delivery", rows)
    for subscription_id, count in Counter(subscription_id for subscription_id, _ in wanted).items():
        subscriptions.adjust_counts(tx, subscription_id, pending=count)


@dataclass(frozen=True)
class Postponed:
    """An event that has yet to be matched with some subscriptions of one owner."""

    id: int
    event: Event
    subscription_ids: list[str]


def postpone(tx: Tx, owner: str, seq: int, subscription_ids: list[str]) -> None:
    tx.run("insert_postponed", owner=owner, event_seq=seq, subscription_ids=json.dumps(subscription_ids))


def owners_with_postponed(tx: Tx) -> set[str]:
    return {row["owner"] for row in tx.rows("owners_with_postponed")}


def oldest_postponed(tx: Tx, owner: str, limit: int) -> list[Postponed]:
    rows = tx.rows("oldest_postponed", owner=owner, limit=limit)
    events = log.at(tx, [row["event_seq"] for row in rows])
    return [
        Postponed(row["id"], event, json.loads(row["subscription_ids"]))
        for row, event in zip(rows, events, strict=True)
    ]


def settle_postponed(tx: Tx, postponed: Postponed, wanted_by: list[str]) -> None:
    """Queue the event for the subscriptions that want it, unless another process has just done so."""
    if tx.run("delete_postponed", id=postponed.id):
        add(tx, [(subscription_id, postponed.event.seq) for subscription_id in wanted_by])
        tx.announce = bool(wanted_by) or tx.announce


def _waits_for_matching(tx: Tx, subscription_id: str) -> bool:
    """Whether a postponed event may yet go before the subscription's oldest pending delivery."""
    postponed = tx.value("first_postponed_seq", subscription_id=subscription_id)
    return postponed is not None and not deliveries.positions(tx, subscription_id, ["pending"], 1, before=postponed + 1)


def backlogs(tx: Tx) -> list[Row]:
    return tx.rows("backlogs")


def next_due(tx: Tx, subscription_id: str, ordered: bool) -> float | None:
    if ordered and _waits_for_matching(tx, subscription_id):
        return None
    due: float | None = tx.value(
        "next_due", subscription_id=subscription_id, ordered=ordered or None, unordered=not ordered or None
    )
    return due


def lease(tx: Tx, worker: str, subscription_id: str, limit: int, ordered: bool) -> list[Delivery]:
    """Lease up to `limit` due deliveries, stopping early once their events reach `_LEASE_CHARACTERS`."""
    statement = "lease_oldest" if ordered else "lease"
    leased: list[Delivery] = []
    characters = 0
    while len(leased) < limit and characters < _LEASE_CHARACTERS:
        step_size = min(_LEASE_STEP, limit - len(leased))
        step = _lease(tx, statement, worker, 0, subscription_id=subscription_id, limit=step_size)
        leased += step
        characters += sum(len(delivery.event.text) for delivery in step)
        if len(step) < step_size:
            break
    return leased


def lease_approval_requests(tx: Tx, worker: str, subscription_id: str, limit: int) -> list[Delivery]:
    return _lease(tx, "lease_approval_requests", worker, 0, subscription_id=subscription_id, limit=limit)


def put_back(tx: Tx, worker: str, ids: list[int]) -> None:
    """Undo the lease of deliveries that did not fit in a request. They keep their place at the front of the queue."""
    tx.run("put_back", worker=worker, ids=ids)


def put_off(tx: Tx, leased: Delivery, until: float) -> None:
    tx.run("put_off", id=leased.id, until=until)


def skip(tx: Tx, leased: Delivery, reason: str) -> None:
    """End a delivery that is no longer worth sending. It is not a failure."""
    skipped = tx.run("skip", id=leased.id, reason=f"skipped: {reason}")
    subscriptions.adjust_counts(tx, leased.subscription_id, pending=-skipped)


def lease_chosen(tx: Tx, worker: str, delivery_id: int) -> list[Delivery]:
    return _lease(tx, "lease_chosen", worker, 0, id=delivery_id)


def newest_untried(tx: Tx, subscription_id: str, queued_after: float) -> int | None:
    found: int | None = tx.value(
        "newest_untried", subscription_id=subscription_id, queued_after=queued_after, now=times.now()
    )
    return found


def untried_at_depth(tx: Tx, subscription_id: str, depth: float) -> int | None:
    """The id of an untried delivery about this far into the backlog, where 0 is the newest and 1 the oldest."""
    oldest = deliveries.positions(tx, subscription_id, ["pending"], 1)
    newest = deliveries.positions(tx, subscription_id, ["pending"], 1, newest_first=True)
    if not (oldest and newest):
        return None
    seq = round(newest[0][0] - depth * (newest[0][0] - oldest[0][0]))
    found: int | None = tx.value("untried_up_to", subscription_id=subscription_id, seq=seq, now=times.now())
    return found


def out_of_time(tx: Tx, subscription_id: str, schedule: Sequence[float], limit: int) -> list[Delivery]:
    """Deliveries that have failed before, and have been due for longer than all the waits that they have left."""
    now = times.now()
    ids: list[int] = []
    for step in range(1, len(schedule) + 1):
        bounds = {"step": step, "due_by": now - sum(schedule[step:]), "limit": limit - len(ids)}
        ids += [row["id"] for row in tx.rows("overdue_at_step", subscription_id=subscription_id, **bounds)]
    return deliveries.by_ids(tx, ids)


def lease_for_event(tx: Tx, worker: str, event_seq: int, seconds: float) -> list[Delivery]:
    """Lease an event's deliveries with `seconds` extra, for an attempt during which nobody renews the lease."""
    return _lease(tx, "lease_for_event", worker, seconds, event_seq=event_seq)


def _lease(tx: Tx, statement: str, worker: str, extra_seconds: float, **values: object) -> list[Delivery]:
    now = times.now()
    rows = tx.tuples(statement, worker=worker, now=now, lease_end=now + LEASE_SECONDS + extra_seconds, **values)
    return deliveries.by_ids(tx, [delivery_id for (delivery_id,) in rows])


def watermark(tx: Tx, subscription_id: str) -> Cursor:
    """The position at or before which all of a subscription's deliveries are acknowledged or given up."""
    state, waiting = log.state(tx), deliveries.positions(tx, subscription_id, ["pending"], 1)
    first_waiting = waiting[0][0] if waiting else state.head + 1
    first_postponed = tx.value("first_postponed_seq", subscription_id=subscription_id) or first_waiting
    return Cursor(state.log_id, min(first_waiting, first_postponed) - 1)


def fix_watermarks(tx: Tx, leased: Sequence[Delivery]) -> None:
    """Set the cursor of each leased delivery of one subscription. Only the oldest's cursor includes its own event."""
    if unmarked := [delivery for delivery in leased if delivery.watermark is None]:
        mark = watermark(tx, unmarked[0].subscription_id)
        for delivery in unmarked:
            delivery.watermark = str(Cursor(mark.log_id, mark.seq + (delivery.event.seq == mark.seq + 1)))
        tx.run_each("set_watermark", [{"id": each.id, "watermark": each.watermark} for each in unmarked])


def renew(tx: Tx, worker: str, ids: list[int]) -> dict[int, float]:
    """Returns when each lease now ends, for those that have not passed to another worker."""
    until = times.now() + LEASE_SECONDS
    return {delivery_id: until for (delivery_id,) in tx.tuples("extend_leases", worker=worker, ids=ids, until=until)}


def release(tx: Tx, worker: str, ids: list[int]) -> None:
    tx.tuples("extend_leases", worker=worker, ids=ids, until=times.now(), release=True)


def log_attempts(tx: Tx, attempts: Sequence[Row]) -> None:
    if tx.engine == "sqlite":
        tx.run_each("insert_attempts", attempts)
    elif attempts:
        tx.run_last("insert_attempts", rows=encode_event(attempts).decode())


def acknowledge(tx: Tx, worker: str, ids: list[int], ordered: bool) -> int:
    """Returns how many deliveries this has ended.

    An acknowledgement counts even if the lease has passed to another worker, unless the subscription is ordered. That
    worker may be about to send the delivery again, and the next one must wait for it.
    """
    return tx.run("acknowledge", ids=ids, holder=worker if ordered else None) if ids else 0


def record_failure(
    tx: Tx,
    worker: str,
    delivery_id: int,
    error: str,
    *,
    due_at: float,
    step: int,
    not_before: float,
    resume_at: float | None,
) -> bool:
    """Record a failed attempt. Returns False if this worker no longer holds the lease."""
    values = {"due_at": due_at, "step": step, "not_before": not_before, "resume_at": resume_at}
    return bool(tx.run("record_failure", worker=worker, id=delivery_id, error=error, now=times.now(), **values))


def give_up(tx: Tx, delivery: Delivery, error: str, *, to_dlq: bool) -> bool:
    """Mark a delivery as dead or failed. Returns False if it had already been settled."""
    changed = tx.run("give_up", id=delivery.id, status="dead" if to_dlq else "failed", error=error, now=times.now())
    subscriptions.adjust_counts(tx, delivery.subscription_id, pending=-changed, dead=changed * to_dlq)
    return bool(changed)


def try_early(tx: Tx, subscription_id: str) -> int:
    """Bring forward one batch of waiting deliveries, though never before their Retry-After."""
    now = times.now()
    return tx.run(
        "try_early", subscription_id=subscription_id, now=now, last_allowed=now - EARLY_EVERY_SECONDS, limit=BATCH
    )


def make_due(tx: Tx, subscription_id: str, asked_at: float) -> int:
    """Close the breaker, and make due one batch of the deliveries that were waiting for a retry at `asked_at`."""
    breakers.close(tx, subscription_id)
    tx.announce = True
    return tx.run("make_due", subscription_id=subscription_id, now=asked_at, limit=BATCH)


def requeue(tx: Tx, subscription_id: str, ids: list[int]) -> int:
    """Give settled deliveries a whole new schedule."""
    moved = {
        status: tx.run("requeue", ids=ids, status=status, now=times.now())
        for status in ("dead", "failed", "purged", "skipped", "ack")
    }
    subscriptions.adjust_counts(tx, subscription_id, pending=sum(moved.values()), dead=-moved["dead"])
    if any(moved.values()):
        breakers.close(tx, subscription_id)
    tx.announce = True
    return sum(moved.values())
