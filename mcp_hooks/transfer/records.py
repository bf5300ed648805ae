"""The columns of an export. They are listed explicitly, so a new column in the store is never exported by accident."""

from typing import Any

from mcp_hooks._util import times
from mcp_hooks._util.json import to_json
from mcp_hooks.approvals.views import request_view
from mcp_hooks.events.event import Event
from mcp_hooks.store.bulk.connection import Values
from mcp_hooks.store.engine.database import storable
from mcp_hooks.store.tables.approvals import Approval
from mcp_hooks.transfer.selection import WholeCall

CALL_COLUMNS: dict[str, type] = {
    "id": str,
    "started_at": str,
    "caller": str,
    "conversation_id": str,
    "server": str,
    "tool": str,
    "decision": str,
    "rule": str,
    "outcome": str,
    "duration_ms": int,
    "arguments": str,
    "error": str,
    "approval_id": str,
    "waited_ms": int,
    "would_have": str,
    "would_have_rule": str,
    **dict.fromkeys(["project", "agent", "called_as"], str),
}
EVENT_COLUMNS: dict[str, type] = {
    "position": int,
    **dict.fromkeys(["id", "timestamp", "event", "caller", "call_id", "approval_id", "data"], str),
}
# The arguments that a request keeps for its approver are left out. The call has them as they were logged.
APPROVAL_COLUMNS: dict[str, type] = {
    **dict.fromkeys(["id", "requested_at", "status", "caller", "conversation_id", "server", "tool", "call_id"], str),
    **dict.fromkeys(["rule", "rule_reason", "decided_by", "reason", "expires_at", "grant_id"], str),
}


def call_record(call: WholeCall) -> Values:
    request = call.request.data if call.request else {}
    outcome = call.outcome.data if call.outcome else {}
    from_request = {
        "server": request.get("server"),
        "arguments": to_json(request.get("arguments", {})),
        "project": request.get("project"),
        "agent": request.get("agent_id"),
        "called_as": request.get("tool"),
    }
    fields = outcome | from_request | vars(call.row) | {"started_at": times.rfc3339(call.row.started_at)}
    return tuple([_cell(fields.get(name)) for name in CALL_COLUMNS])


def event_record(event: Event) -> Values:
    references = (_cell(event.data.get(name)) for name in ("call_id", "approval_id"))
    return event.seq, event.id, event.timestamp, event.type, event.owner or None, *references, event.text


def approval_record(approval: Approval) -> Values:
    view = request_view(approval)
    return tuple(_cell(view[name]) for name in APPROVAL_COLUMNS)


def _cell(value: Any) -> Any:
    """A plugin's event may have any JSON under a name that the built-in events use for text."""
    if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return storable(value if isinstance(value, str) else to_json(value))
