"""Events as OpenTelemetry's log records and spans, in OTLP's JSON encoding."""

import hashlib

from mcp_hooks._util.json import Json
from mcp_hooks.events.event import Event
from mcp_hooks.events.models import ToolError, ToolResult
from mcp_hooks.events.trace_context import parse_traceparent

_SEVERITY_INFO, _SEVERITY_ERROR = 9, 17
_KIND_SERVER = 2
_STATUS_ERROR = 2
_SAMPLED, _PARENT_IS_REMOTE = 0x001, 0x300
_SPAN_ATTRIBUTES = {
    "tool": "gen_ai.tool.name",
    "call_id": "gen_ai.tool.call.id",
    "request_id": "jsonrpc.request.id",
    "error_code": "rpc.response.status_code",
    "conversation_id": "mcp_hooks.conversation_id",
    "agent_id": "mcp_hooks.agent_id",
    "server": "mcp_hooks.server",
    "decision": "mcp_hooks.decision",
    "rule": "mcp_hooks.rule",
}
"""For each field of a call's outcome, the attribute that holds it."""


def ends_a_call(event: Event) -> bool:
    return event.type in (ToolResult.event, ToolError.event)


def log_record(event: Event) -> Json:
    is_error = ends_a_call(event) and event.data.get("is_error")
    record = {
        "timeUnixNano": str(_nanoseconds(event)),
        "eventName": f"mcp_hooks.{event.type}",
        "severityNumber": _SEVERITY_ERROR if is_error else _SEVERITY_INFO,
        "body": {"stringValue": event.text},
        # Receivers that are older than `eventName` drop it, so the type is an attribute as well.
        "attributes": attributes({"log.record.uid": event.id, "mcp_hooks.event": event.type}),
    }
    return record | _span_ids(event) if ends_a_call(event) else record


def span(event: Event) -> Json:
    """The span of the call that this event ends, by the semantic conventions for MCP."""
    data, end = event.data, _nanoseconds(event)
    values = {"mcp.method.name": "tools/call", "gen_ai.operation.name": "execute_tool"}
    values |= {attribute: str(data[field]) for field, attribute in _SPAN_ATTRIBUTES.items() if field in data}
    record = _span_ids(event) | {
        "name": f"tools/call {data.get('tool', '')}".rstrip(),
        "kind": _KIND_SERVER,
        "flags": _SAMPLED,
        "startTimeUnixNano": str(end - data.get("duration_ms", 0) * 1_000_000),
        "endTimeUnixNano": str(end),
    }
    if parent := parse_traceparent(data.get("traceparent")):
        record |= {"parentSpanId": parent.span_id, "flags": _SAMPLED | _PARENT_IS_REMOTE}
    if data.get("is_error"):
        values["error.type"] = str(data.get("error_code", "tool_error"))
        record["status"] = {"code": _STATUS_ERROR, "message": data.get("error", "")}
    elif data.get("cancelled"):
        values["mcp_hooks.outcome"] = "cancelled"
    elif data.get("outcome_unknown"):
        values["mcp_hooks.outcome"] = "unknown"
    return record | {"attributes": attributes(values)}


def attributes(values: dict[str, str]) -> list[Json]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]


def _span_ids(event: Event) -> Json:
    """The ids are derived from the event's own, so that every attempt in every process sends the same span."""
    digest = hashlib.sha256(event.id.encode()).hexdigest()
    parent = parse_traceparent(event.data.get("traceparent"))
    return {"traceId": parent.trace_id if parent else digest[:32], "spanId": digest[32:48]}


def _nanoseconds(event: Event) -> int:
    return round(event.time * 1_000_000) * 1000
