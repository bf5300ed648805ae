"""The stored state of each subscription's circuit breaker and outage, which all processes share."""

from dataclasses import asdict, dataclass

from mcp_hooks._util import times
from mcp_hooks.store.engine.database import Tx


@dataclass(frozen=True)
class Breaker:
    """One subscription's circuit breaker. The defaults describe a closed breaker."""

    pending_count: int = 0
    """The size of the backlog. It is read with the breaker, and never saved with it."""
    failures_in_row: int = 0
    """How many requests the receiver has failed since it last answered one."""
    probes: int = 0
    """How many probes were sent since the breaker opened."""
    probe_at: float = 0
    fresh_at: float = 0
    """When a new event may next be tried ahead of the probe."""
    retry_after_ends: float = 0


def get(tx: Tx, subscription_id: str) -> Breaker:
    return Breaker(**(tx.row("get_breaker", id=subscription_id) or {}))


def every(tx: Tx) -> dict[str, Breaker]:
    """The breakers that have a stored row, by subscription id. A healthy receiver has none."""
    return {row.pop("subscription_id"): Breaker(**row) for row in tx.rows("select_breakers")}


def save(tx: Tx, subscription_id: str, breaker: Breaker) -> None:
    tx.run("save_breaker", id=subscription_id, **asdict(breaker))


def close(tx: Tx, subscription_id: str) -> None:
    save(tx, subscription_id, Breaker())
    forget_if_idle(tx, subscription_id)


def forget_if_idle(tx: Tx, subscription_id: str) -> None:
    """Delete a row that holds nothing back, so that the receiver counts as healthy again."""
    tx.run("delete_idle_breaker", id=subscription_id, now=times.now())


def take_turn(tx: Tx, subscription_id: str, seen: Breaker, after: Breaker) -> bool:
    """Reserve the next attempt by advancing the breaker's timers. Returns False if another process was first."""
    old = {"old_probe_at": seen.probe_at, "old_fresh_at": seen.fresh_at}
    return bool(tx.run("take_breaker_turn", id=subscription_id, **old, **asdict(after)))


def probe_all_now(tx: Tx) -> None:
    tx.run("probe_all_now")


def soonest_probe(tx: Tx, now: float) -> float | None:
    """When the next probe of any receiver is due, leaving out those that wait for a Retry-After."""
    probe_at: float | None = tx.value("soonest_probe", now=now)
    return probe_at


def begin_outage(tx: Tx, subscription_id: str, now: float) -> None:
    tx.run("begin_outage", id=subscription_id, now=now)


def end_outage(tx: Tx, subscription_id: str) -> float | None:
    """Returns when the outage began, if there was one and it had been reported."""
    outage = tx.row("get_outage", id=subscription_id)
    if outage is None:
        return None
    tx.run("end_outage", id=subscription_id)
    return float(outage["outage_since"]) if outage["outage_reported"] else None


def unreported_outages(tx: Tx, began_by: float) -> list[str]:
    return [row["id"] for row in tx.rows("unreported_outages", began_by=began_by)]


def report_outage(tx: Tx, subscription_id: str, began_by: float) -> float | None:
    """Mark an outage as reported, and return its start. None if it has ended, or another process has reported it."""
    began: float | None = tx.value("report_outage", id=subscription_id, began_by=began_by)
    return began
