"""The event log. Positions (`seq`) have no gaps, and commit in order."""

from collections.abc import Sequence
from dataclasses import dataclass

from mcp_hooks._util import times
from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.events.event import Event
from mcp_hooks.events.filters import glob, is_glob
from mcp_hooks.store.engine.database import Row, Tx, storable

_LATE_SECONDS = 5
"""An event that was logged this much after its time, as after an outage, is in the index `events_logged_late`."""
_SMALL_PAGE = 8
"""A page is read whole before its size is known, so it must be small even if every event is at the size limit."""


@dataclass(frozen=True)
class State:
    """The one row that describes the whole log. The first migration explains each column."""

    version: int
    log_id: str
    head: int
    pruned: int
    pruned_before: float
    clock: float
    revision: str
    key_check: str | None


def state(tx: Tx) -> State:
    return State(**tx.rows("get_state")[0])


def revision(tx: Tx) -> str:
    return str(tx.value("get_revision"))


def set_key_check(tx: Tx, key_check: str) -> None:
    tx.run("set_key_check", key_check=key_check)


def append(tx: Tx, events: Sequence[Event]) -> str:
    """Log the events and set their `seq`. Returns the revision of the subscriptions that they must be matched with."""
    tx.run("advance_log", count=len(events), now=times.now())
    [(head, clock, revision)] = tx.tuples("get_head")
    rows = []
    for seq, event in enumerate(events, head - len(events) + 1):
        event.seq = seq
        rows.append(
            {
                "seq": seq,
                "id": event.id,
                "type": event.type,
                "time": event.time,
                "logged_at": clock,
                "owner": event.owner,
                "project": event.project,
                "tool": indexed_tool(event),
                "data": event.text,
            }
        )
    tx.run_each("insert_event", rows)
    tx.announce = True
    return str(revision)


def indexed_tool(event: Event) -> str | None:
    tool = event.data.get("tool")
    return storable(tool[:256]) if isinstance(tool, str) else None


def not_logged(tx: Tx, events: Sequence[Event]) -> list[Event]:
    logged = {row["id"] for row in tx.rows("logged_ids", ids=[event.id for event in events])}
    return [event for event in events if event.id not in logged]


def to_event(row: Row) -> Event:
    # An export also reads a database that has not been upgraded, whose events have no project.
    return Event(row["id"], row["type"], row["time"], row["data"], row["owner"], row["seq"], row.get("project"))


def readable_by(reader: Caller) -> Row:
    """The query parameters that limit a statement to the events that `Caller.receives` allows this reader."""
    return {
        "owners": None if reader.admin else reader.readable_owners,
        "project": reader.project or "" if reader.is_kept_to_project else None,
    }


def by_id(tx: Tx, prefix: str) -> list[Event]:
    """At most two events whose ids have this prefix."""
    lowest, highest = "00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"
    rows = tx.rows("event_by_id", low=prefix + lowest[len(prefix) :], high=prefix + highest[len(prefix) :])
    return [to_event(row) for row in rows]


def seq_before(tx: Tx, moment: float) -> int:
    """The position after which every event of this time or later lies."""
    return int(tx.value("seq_at", moment=moment)) - 1


def last_seq_until(tx: Tx, moment: float) -> int:
    """The position at or before which every event of this time or earlier lies."""
    return max(seq_before(tx, moment + _LATE_SECONDS + 1), int(tx.value("last_late_seq", moment=moment) or 0))


def positions(
    tx: Tx,
    *,
    after: int,
    upto: int,
    limit: int,
    newest_first: bool = False,
    types: Sequence[str] = ("*",),
    tool: str | None = None,
    since: float | None = None,
    until: float | None = None,
    reader: Caller = OPERATOR,
) -> list[int]:
    """The positions of the events that match the filters. `types` and `tool` may be globs."""
    if since is not None:
        after = max(after, seq_before(tx, since))
    names = None if "*" in types else _matching(tx, "logged_types", types)
    # One query for each name, because each query then scans one index and stops at the limit.
    walks: list[Row] = [{}] if names is None else [{"type": name} for name in names]
    if tool:
        walks = [{"tool": name, "types": names} for name in tools_matching(tx, tool)]
    bounds = {"after": after, "upto": upto, "until": until, "limit": limit, "newest_first": newest_first or None}
    bounds |= readable_by(reader)
    found = [row["seq"] for walk in walks for row in tx.rows("select_positions", since=since, **bounds, **walk)]
    return sorted(found, reverse=newest_first)[:limit]


def tools_matching(tx: Tx, pattern: str) -> list[str]:
    return _matching(tx, "logged_tools", [pattern])


def _matching(tx: Tx, statement: str, patterns: Sequence[str]) -> list[str]:
    if not any(map(is_glob, patterns)):
        return list(set(patterns))
    return [row["name"] for row in tx.rows(statement) if any(glob(pattern)(row["name"]) for pattern in patterns)]


def at(tx: Tx, seqs: list[int]) -> list[Event]:
    """The events at these positions, in the order given."""
    by_seq = by_position(tx, seqs)
    return [by_seq[seq] for seq in seqs]


def by_position(tx: Tx, seqs: list[int]) -> dict[int, Event]:
    """The events that are still at these positions."""
    return {row["seq"]: to_event(row) for row in tx.rows("events_at", seqs=seqs)} if seqs else {}


def following(tx: Tx, after: int, limit: int) -> list[Event]:
    return [to_event(row) for row in tx.rows("events_following", after=after, limit=limit)]


def following_within(tx: Tx, after: int, limit: int, characters: int) -> list[Event]:
    """Like `following`, but it ends early once the events hold about this much text."""
    if tx.engine == "postgres":  # Small pages would each take a round trip.
        return [to_event(row) for row in tx.rows("events_within", after=after, limit=limit, characters=characters)]
    events: list[Event] = []
    while len(events) < limit and characters > 0 and (page := following(tx, after, _SMALL_PAGE)):
        events += page
        after, characters = page[-1].seq, characters - sum(len(event.text) for event in page)
    return events


def window_end(tx: Tx, after: int, before: int, limit: int) -> int | None:
    """The position of the last of the first `limit` events between `after` and `before`."""
    end: int | None = tx.value("window_end", after=after, before=before, limit=limit)
    return end


def prune(tx: Tx, after: int, upto: int, cutoff: float) -> None:
    """Delete the events in this range that no delivery needs, and that do not wait to be matched."""
    tx.run("prune_events", after=after, upto=upto)
    tx.run("mark_pruned", upto=upto, cutoff=cutoff)


def events_between(tx: Tx, after: int, upto: int | None = None) -> int:
    return int(tx.value("bulk_count_events", after=after, upto=upto))


def calls_since(tx: Tx, moment: float) -> int:
    return int(tx.value("bulk_count_events", after=seq_before(tx, moment), type="tool_call"))
