"""The definitions that servers have listed for their tools, and which of them are accepted."""

from typing import NamedTuple

from mcp_hooks._util import times
from mcp_hooks.store.engine.database import Tx, storable

_ABANDONED_SECONDS = 30 * 86400


class State(NamedTuple):
    """Whether a stored definition is still listed by its server, and whether it was accepted."""

    is_listed: bool
    is_accepted: bool


class Definition(NamedTuple):
    """One definition of one tool, as it is stored."""

    origin: str
    digest: str
    server: str
    tool: str
    sealed: str


def add_origin(tx: Tx, origin: str) -> bool:
    """Returns whether the origin is new."""
    return tx.run("insert_tool_origin", origin=origin) > 0


def states(tx: Tx, origin: str) -> dict[str, State]:
    """The state of each of an origin's definitions, by digest."""
    rows = tx.rows("get_tool_definition_states", origin=origin)
    return {row["digest"]: State(bool(row["is_listed"]), row["accepted_at"] is not None) for row in rows}


def add(tx: Tx, definition: Definition, *, is_accepted: bool) -> None:
    now = times.now()
    values = definition._asdict() | {"server": storable(definition.server), "tool": storable(definition.tool)}
    tx.run("insert_tool_definition", **values, now=now, accepted_at=now if is_accepted else None)


def set_listed(tx: Tx, origin: str, digests: list[str], *, is_listed: bool) -> None:
    if digests:
        tx.run("set_tool_definitions_listed", origin=origin, digests=digests, is_listed=int(is_listed))


def delete_abandoned(tx: Tx, origin: str) -> None:
    """Delete the old definitions that were never accepted and are no longer listed."""
    tx.run("delete_abandoned_tool_definitions", origin=origin, oldest=times.now() - _ABANDONED_SECONDS)


def last_accepted(tx: Tx, origin: str, tool: str) -> str | None:
    """The tool's most recently accepted definition, sealed."""
    sealed: str | None = tx.value("get_accepted_tool_definition", origin=origin, tool=storable(tool))
    return sealed


def pending(tx: Tx) -> list[Definition]:
    return [Definition(**row) for row in tx.rows("get_pending_tool_definitions")]


def accept(tx: Tx, definition: Definition) -> None:
    tx.run("accept_tool_definition", origin=definition.origin, digest=definition.digest, now=times.now())
