"""The cached listings of each upstream server, encrypted, and stored under a keyed hash of its config entry."""

from mcp_hooks._util import times
from mcp_hooks.store.engine.database import Tx

_LIFE_SECONDS = 30 * 86400


def load(tx: Tx, digests: list[str]) -> dict[str, str]:
    """Return the sealed listings by digest, leaving out those that are stale."""
    rows = tx.rows("get_listings", digests=digests, oldest=times.now() - _LIFE_SECONDS)
    return {row["digest"]: row["sealed"] for row in rows}


def save(tx: Tx, digest: str, sealed: str) -> None:
    """Store a server's listings, and delete the stale ones, such as those of entries that have since been edited."""
    now = times.now()
    tx.run("delete_stale_listings", oldest=now - _LIFE_SECONDS)
    tx.run("save_listing", digest=digest, sealed=sealed, now=now)
