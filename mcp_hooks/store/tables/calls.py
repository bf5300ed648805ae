"""One row for each call, and totals for each hour. Both are derived from the log, and may lag behind it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mcp_hooks.events.event import Event
from mcp_hooks.store.engine.database import Row, Tx
from mcp_hooks.store.tables import log

TOTALS = ("calls", "failures", "denials", "waiting")
APPROVAL_EVENTS = ["approval_requested", "approval_granted", "approval_denied", "approval_expired"]
_MOST_TOOL_WALKS = 30
_MOST_UNFINISHED = 1000
_MOST_APPROVAL_EVENTS = 5000


@dataclass(frozen=True)
class IndexPositions:
    """The position of the last event in the calls table, in the search index, and in the log."""

    calls: int
    search: int
    head: int


@dataclass(frozen=True)
class CallRow:
    """What calls are filtered by. The rest of a call is in its events, at `seq` and `end_seq`."""

    seq: int
    id: str
    conversation_id: str
    started_at: float
    caller: str
    tool: str
    end_seq: int | None = None
    decision: str | None = None
    outcome: str = "unfinished"
    approval_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class CallFilter:
    """Which calls are wanted. A field that is None admits every call."""

    caller: str | None = None
    conversation: str | None = None
    tools: list[str] | None = None
    decision: str | None = None
    failed: bool = False
    since: float | None = None
    until: float | None = None
    projects: list[str] | None = None
    agent: str | None = None
    """A client's or a caller's name."""
    are_few: bool = False
    """Whether `projects` and `agent` leave so few calls that it is quickest to read them all."""


def index_positions(tx: Tx) -> IndexPositions:
    return IndexPositions(**tx.rows("get_index_positions")[0])


def move_index_positions(tx: Tx, old: IndexPositions, new: IndexPositions) -> bool:
    """Returns False, and changes nothing, if another process has moved the positions since `old` was read."""
    moved = tx.run(
        "move_index_positions", calls=new.calls, search=new.search, old_calls=old.calls, old_search=old.search
    )
    return bool(moved)


def save(tx: Tx, rows: Sequence[CallRow], replaced: Sequence[CallRow]) -> None:
    """Add or update calls. `replaced` holds the old rows of updated calls, to subtract from the hourly totals."""
    tx.run_each("save_call", [vars(row) for row in rows])
    changes: dict[tuple[int, str], Counter[str]] = defaultdict(Counter)
    for sign, some in ((1, rows), (-1, replaced)):
        for row in some:
            change = changes[int(row.started_at // 3600), row.tool]
            change["calls"] += sign
            change["failures"] += sign * (row.outcome == "error")
            change["denials"] += sign * (row.decision == "denied")
            change["waiting"] += sign * (row.decision == "waiting")
    tx.run_each("add_to_call_hour", [{"hour": hour, "tool": tool, **sums} for (hour, tool), sums in changes.items()])


def totals_since(tx: Tx, since: float) -> list[Row]:
    """The `TOTALS` of each `tool` and `hour`. Those of the first hour are counted, because only its end is wanted."""
    hour = int(since // 3600)
    end = (hour + 1) * 3600
    bounds = {"after": log.seq_before(tx, since), "upto": log.last_seq_until(tx, end), "since": since, "end": end}
    first = [row | {"hour": hour} for row in tx.rows("call_totals_between", **bounds)]
    return first + tx.rows("call_hours_since", hour=hour + 1)


def waiting_for(tx: Tx, approval_ids: list[str]) -> list[CallRow]:
    return [CallRow(**row) for row in tx.rows("calls_waiting_for", approval_ids=approval_ids)] if approval_ids else []


def with_ids(tx: Tx, ids: list[str]) -> list[CallRow]:
    return [CallRow(**row) for row in tx.rows("calls_with_ids", ids=ids)] if ids else []


def by_id(tx: Tx, prefix: str) -> list[CallRow]:
    """The call with this id, or else at most two calls whose ids have this prefix."""
    found = [CallRow(**row) for row in tx.rows("calls_from_id", prefix=prefix) if row["id"].startswith(prefix)]
    return found[:1] if found and found[0].id == prefix else found


def unfinished(tx: Tx) -> list[CallRow]:
    """The latest calls that have no outcome."""
    return [CallRow(**row) for row in tx.rows("unfinished_calls", limit=_MOST_UNFINISHED)]


def conversation_ids(tx: Tx, prefix: str) -> list[str]:
    """The conversation id that equals `prefix`, or else at most two ids that start with it."""
    first = tx.value("next_conversation_id", start=prefix)
    second = tx.value("next_conversation_id", after=first) if first and first != prefix else None
    return [each for each in (first, second) if each and each.startswith(prefix)]


def select(tx: Tx, wanted: CallFilter, after: int, upto: int, limit: int, *, newest_first: bool) -> list[CallRow]:
    bounds = {"after": after, "upto": upto, "limit": limit, "newest_first": newest_first or None}
    found = [
        CallRow(**row)
        for walk in _walks(wanted)
        for row in tx.rows("select_calls", since=wanted.since, until=wanted.until, **bounds, **walk)
    ]
    return sorted(found, key=lambda row: row.seq, reverse=newest_first)[:limit]


def _walks(wanted: CallFilter) -> list[Row]:
    """The parameters of each query to run. A query scans one index: that of the usually most selective filter."""
    checks = {
        "also_caller": wanted.caller,
        "also_decision": wanted.decision,
        "also_failed": wanted.failed or None,
        "also_tool": wanted.tools,
    }
    if [] in (wanted.tools, wanted.projects):
        return []
    if wanted.projects or wanted.agent:
        is_walked = wanted.are_few and not wanted.conversation
        checks |= {"projects": wanted.projects, "agent": wanted.agent, "grouped": True}
        checks["of_few" if is_walked else "of_many"] = True
        if is_walked:
            return [checks]
    if wanted.conversation:
        return [checks | {"conversation": wanted.conversation}]
    if wanted.decision not in (None, "allowed"):
        return [checks | {"decision": wanted.decision, "also_decision": None}]
    if wanted.failed:
        return [checks | {"failed": True, "also_failed": None}]
    if wanted.tools and len(wanted.tools) <= _MOST_TOOL_WALKS:
        return [checks | {"tool": tool, "also_tool": None} for tool in wanted.tools]
    if wanted.caller:
        return [checks | {"caller": wanted.caller, "also_caller": None}]
    return [checks | {"decision": wanted.decision, "also_decision": None}]


def approval_events(tx: Tx, call: CallRow) -> list[Event]:
    """The events about the call's request for approval, from the call's start on."""
    if call.approval_id is None:
        return []
    rows = tx.rows("approval_events_after", types=APPROVAL_EVENTS, after=call.seq, limit=_MOST_APPROVAL_EVENTS)
    return [event for event in map(log.to_event, rows) if event.data.get("approval_id") == call.approval_id]


def prune(tx: Tx, upto: int, cutoff: float) -> None:
    tx.run("prune_calls", upto=upto)
    tx.run("prune_turn_events", upto=upto)
    tx.run("prune_call_hours", hour=int(cutoff // 3600))
