"""Single-use tickets that join the rounds of one tool call."""

from mcp_hooks import times
from mcp_hooks.store.database import Tx

_LIFE_SECONDS = 3600


def issue(tx: Tx, digest: str, call_id: str, started_at: float) -> None:
    now = times.now()
    tx.run("delete_old_tickets", now=now)
    tx.run("insert_ticket", digest=digest, call_id=call_id, started_at=started_at, expires_at=now + _LIFE_SECONDS)


def redeem(tx: Tx, digest: str) -> tuple[str, float] | None:
    """The call's id and start, the first time."""
    row = tx.row("redeem_ticket", digest=digest, now=times.now())
    return (row["call_id"], row["started_at"]) if row else None
