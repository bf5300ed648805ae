"""The encrypted parts of each upstream server's OAuth login."""

from mcp_hooks._util import times
from mcp_hooks.store.engine.database import Tx


def parts_of(tx: Tx, server: str) -> dict[str, str]:
    """A server's sealed values, by the names of their parts."""
    return {row["part"]: row["sealed"] for row in tx.rows("get_login_parts", server=server, now=times.now())}


def get(tx: Tx, server: str, part: str) -> str | None:
    row = tx.row("get_login_parts", server=server, part=part, now=times.now())
    return row["sealed"] if row else None


def of_every_server(tx: Tx, part: str) -> list[str]:
    return [row["sealed"] for row in tx.rows("get_login_parts", part=part, now=times.now())]


def swap(tx: Tx, server: str, part: str, previous: str | None, sealed: str | None, seconds: float | None) -> bool:
    """Replace `previous` with `sealed`, where None means no row, and return whether `previous` was still there.

    Each case is one conditional statement, so this is atomic also beside other write transactions.
    """
    row = {"server": server, "part": part, "sealed": sealed, "expires_at": _expiry(seconds)}
    if previous is None:
        return tx.run("add_login_part", now=times.now(), **row) == 1
    if sealed is None:
        return tx.run("delete_login_parts", server=server, part=part, previous=previous) == 1
    return tx.run("replace_login_part", previous=previous, **row) == 1


def put(tx: Tx, server: str, part: str, sealed: str, seconds: float | None = None) -> None:
    """Store a part unconditionally, and delete the expired parts, such as those of abandoned logins."""
    tx.run("put_login_part", server=server, part=part, sealed=sealed, expires_at=_expiry(seconds))
    tx.run("delete_expired_login_parts", now=times.now())


def delete(tx: Tx, server: str, part: str | None = None) -> None:
    """Delete one part, or all of a server's."""
    tx.run("delete_login_parts", server=server, part=part)


def _expiry(seconds: float | None) -> float | None:
    return None if seconds is None else times.now() + seconds
