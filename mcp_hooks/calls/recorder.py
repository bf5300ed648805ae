"""Turns a call and its outcome into events, and makes outside text about a call fit to be shown."""

import posixpath
from collections.abc import Awaitable
from typing import Any

from mcp_hooks._util.json import Json
from mcp_hooks._util.projects import UNKNOWN
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.decision import Decision
from mcp_hooks.calls.outcomes import (
    AskedForInput,
    Cancelled,
    Denied,
    GateResult,
    Outcome,
    Returned,
    StillWaiting,
    Threw,
)
from mcp_hooks.calls.results import is_listed, recorded_copy
from mcp_hooks.config import LiveConfig
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.events.models import ToolCall, ToolError, ToolResult
from mcp_hooks.events.trace_context import parse_traceparent
from mcp_hooks.redaction.redactor import Redactor

_LONGEST_REQUEST_ID = 128
_UNRECORDED = Decision("deny", "when_unrecorded", "The call cannot be recorded now.", retry_after=0, is_plain=False)

_LONGEST_REASON = 1000


def shown_name(call: Call, redactor: Redactor) -> str:
    """The tool's name for events. An unknown tool's name is free text from the model, so it may hold a secret."""
    return redactor.text(call.tool) if call.route.source == "unknown" else call.tool


def described(call: Call) -> dict[str, Any]:
    """The fields that say what sort of call an event is about."""
    return {"kind": call.route.kind, "paths": list(call.paths) or None, "subagent": call.subagent}


def _fields_of(gate_result: GateResult) -> dict[str, Any]:
    return {name: getattr(gate_result, name) for name in gate_result.__slots__}


def _tracing_fields(call: Call) -> dict[str, Any]:
    """What ties the call to the client's own records. The client chose both values, so odd ones are left out."""
    fields = {}
    if call.request_id is not None and len(request_id := str(call.request_id)) <= _LONGEST_REQUEST_ID:
        fields["request_id"] = request_id
    meta = call.other_fields.get("_meta")
    if isinstance(meta, dict) and (parent := parse_traceparent(meta.get("traceparent"))):
        fields["traceparent"] = str(parent)
    return fields


class CallRecorder:
    """Emits `tool_call`, and then one `tool_result` or `tool_error`. Awaiting a result waits for the commit."""

    def __init__(self, config: LiveConfig, emitter: Emitter) -> None:
        self._config = config
        self._emitter = emitter

    def started(self, call: Call) -> Awaitable[None]:
        return self._emitter.record(self._tool_call(call), call.caller, cwd=call.cwd)

    async def started_or_denied(self, call: Call) -> Decision | None:
        """Like `started`. Returns a denial if the event was stored nowhere and the config forbids such a call."""
        is_recorded = await self._emitter.try_to_record(self._tool_call(call), call.caller, cwd=call.cwd)
        if is_recorded or self._config.current.settings.delivery.when_unrecorded == "run":
            return None
        return _UNRECORDED

    def _learn_secrets(self, call: Call) -> None:
        """Before a call and after it, because the call may be the one that puts a secret in a `.env` file."""
        if project := (call.cwd if call.caller.project == UNKNOWN else call.caller.project):
            cwd = call.cwd or project
            near = [posixpath.join(cwd, posixpath.dirname(path)) for path in call.paths[:100] if ".env" in path]
            self._config.current.redactor.learn_env_files(project, [cwd, *near])

    def _tool_call(self, call: Call) -> ToolCall:
        self._learn_secrets(call)
        return ToolCall(
            tool=shown_name(call, self._config.current.redactor),
            server=call.route.server,
            source=call.route.source,
            **described(call),
            arguments=call.shown_arguments,
            call_id=call.id,
            conversation_id=call.conversation,
        )

    def finished(self, call: Call, gate_result: GateResult, outcome: Outcome) -> Awaitable[None]:
        self._learn_secrets(call)
        match outcome:
            case Returned(result=result, error=error, is_unknown=is_unknown):
                return self._record_result(call, gate_result, error, result=result, is_unknown=is_unknown)
            case StillWaiting(message=message):
                return self._record_result(call, gate_result, message)
            case Cancelled():
                return self._record_result(call, gate_result, None, cancelled=True)
            case Threw(error=failure, code=code):
                return self._record_error(call, gate_result, failure, code)
            case Denied(message=failure):
                return self._record_error(call, gate_result, failure)
            case AskedForInput():
                return self._emitter.committed()

    def _record_result(
        self,
        call: Call,
        gate_result: GateResult,
        error: str | None,
        *,
        result: Json | None = None,
        cancelled: bool = False,
        is_unknown: bool = False,
    ) -> Awaitable[None]:
        redactor = self._config.current.redactor
        tool_redactor = redactor.for_tool(call.tool, call.route.server)
        redaction = tool_redactor.begin()
        if error is not None:
            # An error may quote the arguments, so the redaction must know which of their values are secret.
            redaction.value(call.shown_arguments)
            redaction.was_cut = False
        recorded = None
        if result is not None and is_listed(call, self._config.current.settings.results.record):
            recorded, redaction.was_cut = recorded_copy(call, result, tool_redactor)
        payload = ToolResult(
            tool=shown_name(call, redactor),
            server=call.route.server,
            call_id=call.id,
            conversation_id=call.conversation,
            duration_ms=call.milliseconds(),
            **described(call),
            **_fields_of(gate_result),
            **_tracing_fields(call),
            is_error=error is not None,
            error=error,
            cancelled=cancelled,
            outcome_unknown=is_unknown or None,
            result=recorded,
        )
        return self._emitter.record(payload, call.caller, redaction, cwd=call.cwd)

    def _record_error(
        self, call: Call, gate_result: GateResult, error: str, code: int | None = None
    ) -> Awaitable[None]:
        payload = ToolError(
            tool=shown_name(call, self._config.current.redactor),
            server=call.route.server,
            arguments=call.shown_arguments,
            error=error,
            error_code=code,
            call_id=call.id,
            conversation_id=call.conversation,
            duration_ms=call.milliseconds(),
            **described(call),
            **_fields_of(gate_result),
            **_tracing_fields(call),
        )
        return self._emitter.record(payload, call.caller, cwd=call.cwd)


def shown_reason(text: str | None, call: Call, redactor: Redactor) -> str | None:
    """The text redacted and cut, or None if it is empty."""
    if not text:
        return None
    redaction = redactor.for_tool(call.tool, call.route.server).begin()
    # The text may quote the arguments, so the redaction must know which of their values are secret.
    redaction.value(call.shown_arguments)
    return redaction.error(text.encode(errors="replace").decode()).strip()[:_LONGEST_REASON] or None
