"""Derives calls, and their counts by conversation, from events, including older events that carry no decision."""

import re
import uuid
from collections.abc import Sequence
from dataclasses import replace

from mcp_hooks._util.projects import UNKNOWN
from mcp_hooks._util.tool_names import listed_name
from mcp_hooks.events.event import Event
from mcp_hooks.store.engine.database import Row, Tx, storable
from mcp_hooks.store.tables import calls
from mcp_hooks.store.tables.calls import CallRow

_OUTCOMES = ("tool_result", "tool_error")
_DECISION_AFTER = {"approval_requested": "waiting", "approval_granted": "approved"}
_OF_TURNS = ("turn_start", "input_needed", "turn_end")
_LONGEST_NAME = 256

# Older outcome events have no conversation id, and state the decision only in the error text for the model.
_OLD_DENIAL = re.compile(r"\S+ (is denied by the operator's permissions|did not run: a person denied request)")
_OLD_WAIT = re.compile(
    r"\S+ (has not run: it needs a person's approval|did not run: (it needs approval|request \w+ expired))"
    r"|This call did not run: an identical call has used approval"
)


def derive(tx: Tx, events: Sequence[Event]) -> tuple[list[CallRow], list[CallRow]]:
    """Returns the rows that these events add or change, and the previously stored versions of the changed rows."""
    steps = [event for event in events if event.type in _OUTCOMES or event.type in _DECISION_AFTER]
    starts = [event for event in events if event.type == "tool_call" and "call_id" in event.data]
    rows = {row.id: row for row in map(_started, starts)}
    earlier = calls.with_ids(tx, list({_call_id(event) for event in steps} - rows.keys()))
    if any("call_id" not in event.data for event in steps):
        earlier += calls.unfinished(tx)
    denials = {event.data.get("approval_id") for event in events if event.type == "approval_denied"}
    earlier += calls.waiting_for(tx, list(filter(None, denials)))
    stored = {row.id: row for row in earlier if row.id not in rows}
    rows |= stored
    unknown_tools = {event.data.get("tool") for event in starts if event.data.get("source") == "unknown"}
    for event in steps:
        row = rows.get(_call_id(event)) if "call_id" in event.data else _likely_call(event, list(rows.values()))
        if row is None or row.end_seq is not None:
            continue
        if event.type in _OUTCOMES:
            rows[row.id] = _finished(row, event, is_known=row.tool not in unknown_tools)
        else:
            rows[row.id] = replace(row, decision=_DECISION_AFTER[event.type], approval_id=event.data.get("approval_id"))
    # A denial may come after its call has stopped waiting.
    late = [row for row in rows.values() if row.decision == "waiting" and row.approval_id in denials]
    rows |= {row.id: replace(row, decision="denied") for row in late if row.outcome == "not_run"}
    changed = [row for row in rows.values() if row is not stored.get(row.id)]
    return changed, [stored[row.id] for row in changed if row.id in stored]


def by_conversation(events: Sequence[Event], rows: Sequence[CallRow]) -> list[Row]:
    """What the calls that begin in these events add to their conversations, for `conversations.add_calls`."""
    starts = {event.seq: event for event in events}
    additions: dict[tuple[str, str], Row] = {}
    for row in sorted((row for row in rows if row.seq in starts), key=lambda row: row.seq):
        event, key = starts[row.seq], (row.caller, row.conversation_id)
        if key not in additions:
            is_on_stdio = event.project is not None and event.data.get("source") != "agent"
            additions[key] = {
                "caller": row.caller,
                "id": row.conversation_id,
                "project": None if event.project == UNKNOWN else event.project,
                "client": _name(event.data["agent_id"]) if "agent_id" in event.data else None,
                "session_id": event.data.get("session_id") if is_on_stdio else None,  # It ends with that process.
                "calls": 0,
            }
        additions[key] |= {"calls": additions[key]["calls"] + 1, "last_call_seq": row.seq, "seen_at": row.started_at}
    return list(additions.values())


def turn_events(events: Sequence[Event]) -> list[Row]:
    return [
        {"seq": event.seq, "caller": _name(event.owner), "conversation_id": _name(event.data["conversation_id"])}
        for event in events
        if event.type in _OF_TURNS
    ]


def _name(value: object) -> str:
    return storable(str(value)[:_LONGEST_NAME])


def _call_id(event: Event) -> str:
    return _name(event.data.get("call_id", ""))


def _started(event: Event) -> CallRow:
    data = event.data
    conversation = data.get("conversation_id")
    if conversation is None:  # Older events have none, so group one client's calls to one process.
        origin = ascii((data.get("session_id"), event.owner, data.get("agent_id")))
        conversation = uuid.uuid5(uuid.NAMESPACE_OID, origin)
    caller, tool = _name(event.owner or "local"), _name(data.get("tool", ""))
    if data.get("source") == "agent":  # The proxy knows the same tool without the client's prefix.
        tool = listed_name(data | {"tool": tool})
    return CallRow(event.seq, _call_id(event), _name(conversation), event.time, caller, tool)


def _likely_call(event: Event, rows: Sequence[CallRow]) -> CallRow | None:
    """For an older approval event, which names no call: the caller's latest unfinished call of that tool."""
    fitting = [
        row
        for row in rows
        if row.end_seq is None
        and row.seq < event.seq
        and (row.caller, row.tool) == (event.owner, event.data.get("tool"))
        and row.approval_id in (None, event.data.get("approval_id"))
    ]
    return max(fitting, key=lambda row: (row.approval_id is not None, row.seq), default=None)


def _finished(row: CallRow, event: Event, *, is_known: bool) -> CallRow:
    data = event.data
    decision, approval_id = data.get("decision"), data.get("approval_id") or row.approval_id
    if decision is None and "conversation_id" not in data:
        error = str(data.get("error", ""))
        if _OLD_DENIAL.match(error):
            decision = "denied"
        elif _OLD_WAIT.match(error):
            decision = "waiting"
        else:
            decision = row.decision or ("allowed" if is_known else None)
    if data.get("cancelled"):
        outcome = "cancelled"
    elif decision in ("denied", "waiting"):
        outcome = "not_run"
    elif data.get("outcome_unknown"):
        outcome = "unknown"
    else:
        outcome = "error" if data.get("is_error") else "ok"
    return replace(row, end_seq=event.seq, decision=decision, outcome=outcome, approval_id=approval_id)
