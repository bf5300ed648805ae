"""Subscriptions' rows: their settings, counters and health."""

import secrets
from dataclasses import dataclass

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.events.callers import Caller
from mcp_hooks.store.engine.database import Row, Tx, storable
from mcp_hooks.store.tables import breakers

PAUSED_BY_OPERATOR = "the operator paused it"
"""This pause reason stays after the subscription ends, to record that the operator stopped this owner and target."""

_LONGEST_NAME_BYTES = 2000
"""On PostgreSQL, a name too long for an index would fail `number_arrivals`, and so block all later events."""


@dataclass(frozen=True)
class Record:
    """The stored row of one subscription: its settings, counters and health."""

    id: str
    kind: str
    owner: str
    has_token: int
    project: str | None
    every_project: int
    subscribed_at: float
    ended_at: float | None
    awaits_operator: int
    options: str
    target: str
    endpoint: str | None
    fingerprint: str | None
    paused: str | None
    expires_at: float | None
    dispatch_count: int
    failure_count: int
    pending_count: int
    dlq_count: int
    overflow_count: int
    last_success_at: float | None
    failing_since: float | None
    last_error: str | None
    changed_at: float | None


def every(tx: Tx) -> list[Record]:
    """The subscriptions that have not ended."""
    return [Record(**row) for row in tx.rows("select_subscriptions", live=True)]


def get(tx: Tx, subscription_id: str) -> Record | None:
    row = tx.row("select_subscriptions", live=True, id=subscription_id)
    return Record(**row) if row else None


def get_ended(tx: Tx, subscription_id: str) -> Record | None:
    row = tx.row("select_subscriptions", ended=True, id=subscription_id)
    return Record(**row) if row else None


def stopped_by_operator(tx: Tx, owner: str) -> list[Record]:
    """The owner's subscriptions that the operator has paused or removed."""
    return [Record(**row) for row in tx.rows("stopped_subscriptions", owner=owner, reason=PAUSED_BY_OPERATOR)]


def ended_with_backlog(tx: Tx) -> list[str]:
    return [row["id"] for row in tx.rows("ended_with_backlog")]


def healthy_among(tx: Tx, subscription_ids: list[str]) -> set[str]:
    """The subscriptions, among these, whose receivers have not failed since their last success."""
    return {row["id"] for row in tx.rows("healthy_subscriptions", ids=subscription_ids)}


def is_failing(tx: Tx, subscription_id: str) -> bool:
    return tx.value("failing_since", id=subscription_id) is not None


def count_owned(tx: Tx, owner: Caller) -> int:
    """Count per project, because a caller cannot remove the subscriptions that it made in another project."""
    return int(tx.value("count_owned", owner=owner.name, project=owner.project or ""))


def save(tx: Tx, columns: Row) -> None:
    """Create a subscription, or change its settings and keep its backlog. An ended one with this id starts again."""
    for name in (columns["id"], columns["owner"]):
        if tx.engine == "postgres" and len(storable(name).encode()) > _LONGEST_NAME_BYTES:
            raise HooksError(
                f"The name that starts with {name[:20]!r} is too long. On PostgreSQL, the names of a subscription "
                f"and of its owner may have {_LONGEST_NAME_BYTES} bytes at most."
            )
    tx.run("revive_subscription", id=columns["id"], now=times.now())
    tx.run("save_subscription", now=times.now(), **columns)
    _revise(tx)


def set_paused(tx: Tx, subscription_id: str, reason: str | None) -> None:
    tx.run("set_paused", id=subscription_id, reason=reason)
    if reason is None:
        breakers.close(tx, subscription_id)
    _revise(tx)


def set_awaits_operator(tx: Tx, subscription_id: str, awaits: bool) -> None:
    tx.run("set_awaits_operator", id=subscription_id, awaits=int(awaits))
    _revise(tx)


def end(tx: Tx, subscription_id: str, *, is_stopped_by_operator: bool) -> None:
    """Forget the URL and the keys. The rest of the row stays, to say where the deliveries went."""
    paused = PAUSED_BY_OPERATOR if is_stopped_by_operator else None
    tx.run("end_subscription", id=subscription_id, now=times.now(), paused=paused)
    tx.run("delete_breaker", id=subscription_id)
    _revise(tx)


def adjust_counts(tx: Tx, subscription_id: str, *, pending: int = 0, dead: int = 0, overflow: int = 0) -> None:
    tx.run("adjust_counts", id=subscription_id, pending=pending, dead=dead, overflow=overflow)


def record_attempts(tx: Tx, subscription_id: str, errors: list[str | None], acknowledged: int) -> None:
    """Update the counters and health at the commit, since all processes change this one row.

    `errors` has one item for each attempt, in order, with None for a success.
    """
    now, successes = times.now(), errors.count(None)
    tx.run_last(
        "record_health",
        acknowledged=acknowledged,
        id=subscription_id,
        now=now,
        attempts=len(errors),
        failures=len(errors) - successes,
        succeeded_at=now if successes else None,
        well=errors[-1] is None or None,
        error=errors[-1],
    )


def record_activity(tx: Tx, acknowledged: int, failed: int) -> None:
    tx.run_last("record_activity", hour=int(times.now() // 3600), acknowledged=acknowledged, failed=failed)


def activity(tx: Tx, since: float) -> list[Row]:
    return tx.rows("select_activity", hour=int(since // 3600))


def prune(tx: Tx, before: float) -> None:
    """Delete old activity, and the ended subscriptions that nothing refers to and that the operator did not stop."""
    tx.run("prune_subscriptions", before=before)
    tx.run("prune_postponed")
    tx.run("prune_activity", hour=int(before // 3600))


def _revise(tx: Tx) -> None:
    # The revision is random, not a counter, because a process may have cached a revision that was rolled back.
    tx.run("set_revision", revision=secrets.token_hex(8))
    tx.announce = True
