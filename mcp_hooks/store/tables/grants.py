"""Grants, each of which lets one conversation run one tool for a while without asking."""

from dataclasses import asdict, dataclass

from mcp_hooks._util import times
from mcp_hooks.store.engine.database import Tx


@dataclass(frozen=True)
class Grant:
    """The stored row of a grant. The request with the same id says which tool, rule and conversation it is for."""

    id: str
    scope: str
    granted_by: str
    granted_at: float
    expires_at: float


def add(tx: Tx, grant: Grant) -> None:
    tx.run("insert_grant", **asdict(grant))


def live(tx: Tx, scope: str | None = None) -> list[Grant]:
    """The grants in force, with the one that lasts longest first."""
    return [Grant(**row) for row in tx.rows("select_live_grants", now=times.now(), scope=scope)]


def end(tx: Tx, grant_id: str) -> None:
    tx.run("end_grant", id=grant_id, now=times.now())
