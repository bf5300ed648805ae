"""The rate limiter's state, which all processes share. `gap` is the seconds between two requests."""

from mcp_hooks._util import times
from mcp_hooks.store.engine.database import Tx

# A turn from further in the future than this means that the clock was set back, and must not stop deliveries.
_CLOCK_SLACK_SECONDS = 60


def take(tx: Tx, subscription_id: str, gap: float) -> bool:
    """Take the turn if it has come. No other process can take it before this transaction ends."""
    now = times.now()
    if tx.run("add_request_turn", subscription_id=subscription_id):
        tx.run("delete_unused_request_turns")
    values = {"gap": gap, "now": now, "implausible": now + _CLOCK_SLACK_SECONDS}
    return bool(tx.run("take_request_turn", subscription_id=subscription_id, **values))


def use(tx: Tx, subscription_id: str, requests: int) -> None:
    """Record how many requests start in the turn that this transaction took."""
    tx.run("use_request_turn", subscription_id=subscription_id, requests=requests, now=times.now())


def next_at(tx: Tx, subscription_id: str, gap: float) -> float:
    implausible = times.now() + _CLOCK_SLACK_SECONDS
    return float(tx.value("next_request_turn", subscription_id=subscription_id, gap=gap, implausible=implausible) or 0)
