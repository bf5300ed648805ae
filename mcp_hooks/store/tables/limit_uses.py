"""The calls that count against limits."""

from mcp_hooks._util import times
from mcp_hooks.store.engine.database import Tx


def add(tx: Tx, key: str, window_seconds: float) -> None:
    now = times.now()
    tx.run("delete_old_limit_uses", now=now)
    tx.run("insert_limit_use", key=key, expires_at=now + window_seconds)


def seconds_until_fewer(tx: Tx, key: str, most: int) -> float:
    """How long it takes until fewer than `most` uses count. 0 if that is so now."""
    now = times.now()
    expires_at = tx.value("nth_newest_limit_use", key=key, now=now, skipped=most - 1)
    return 0 if expires_at is None else float(expires_at - now)
