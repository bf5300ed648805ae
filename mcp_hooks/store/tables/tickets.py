"""Single-use tickets, which link the rounds of one tool call, and the record of single-use keys that were spent."""

import json

from mcp_hooks._util import times
from mcp_hooks.store.engine.database import Row, Tx

_LIFE_SECONDS = 3600


def issue(tx: Tx, digests: list[str], call_id: str, started_at: float, admission: Row) -> None:
    """Store a ticket for a call. Any one of the digests redeems the ticket."""
    now = times.now()
    tx.run("delete_old_tickets", now=now)
    ticket = {"call_id": call_id, "started_at": started_at, "expires_at": now + _LIFE_SECONDS}
    tx.run_each(
        "insert_ticket", [ticket | {"digest": digest, "admission": json.dumps(admission)} for digest in digests]
    )


def redeem(tx: Tx, digests: list[str]) -> tuple[str, float, Row] | None:
    """Use up a ticket. Returns the call's id, start time and stored decision, or None if no unused ticket matches."""
    row = tx.row("redeem_ticket", digests=digests, now=times.now())
    return (row["call_id"], row["started_at"], json.loads(row["admission"])) if row else None


def spend(tx: Tx, digest: str, seconds: float) -> bool:
    """Record a key as spent. Returns False if it was spent already."""
    now = times.now()
    tx.run("delete_old_tickets", now=now)
    return bool(tx.run("insert_spent_key", digest=digest, now=now, expires_at=now + seconds))


def is_spent(tx: Tx, digest: str) -> bool:
    return tx.row("select_spent_key", digest=digest) is not None


def hold(tx: Tx, digest: str, holder: str, seconds: float) -> bool:
    """Take or renew a lease on a key. Returns False while another holder has it."""
    now = times.now()
    return bool(tx.run("hold_key", digest=digest, holder=holder, now=now, expires_at=now + seconds))
