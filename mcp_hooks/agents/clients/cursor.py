"""Cursor's hooks."""

from dataclasses import replace
from typing import Any

from mcp_hooks._util.json import Json
from mcp_hooks.agents.clients.base import CodingAgent, Ending, as_object, error_text, failure_in, text_at
from mcp_hooks.agents.reports import HookReport


class Cursor(CodingAgent):
    """Cursor. It runs the tool if it is told to ask, and does not take silence for an answer."""

    name = "cursor"
    events = {
        "preToolUse": "before",
        "postToolUse": "after",
        "postToolUseFailure": "after",
        "sessionStart": "start",
        "sessionEnd": "end",
        "beforeSubmitPrompt": "turn_start",
        "stop": "turn_end",
        # These fire beside the general events. Only those for MCP add something: the server's name.
        "beforeShellExecution": "before",
        "afterShellExecution": "after",
        "beforeMCPExecution": "before",
        "afterMCPExecution": "after",
        "beforeReadFile": "before",
    }
    tools = {
        "shell": ("Shell",),
        "read": ("Read", "Grep", "Glob", "LS", "List", "SemanticSearch", "ReadLints"),
        "write": ("Write", "Edit", "StrReplace", "MultiEdit", "Delete", "ApplyPatch", "EditNotebook"),
        "fetch": ("WebFetch", "WebSearch", "Fetch"),
    }
    session_keys = ("conversation_id", "session_id")

    def has_sent(self, payload: Json) -> bool:
        return "cursor_version" in payload or "workspace_roots" in payload

    def objection(self, decision: str, reason: str) -> Json:
        return {"permission": decision, "user_message": reason, "agent_message": reason}

    def no_objection(self) -> Json:
        """With `failClosed`, Cursor takes silence for a failure of the hook."""
        return {"permission": "allow"}

    def with_turn_end(self, report: HookReport, payload: Json) -> HookReport:
        status = payload.get("status")
        return replace(report, stage="idle" if status == "aborted" else "turn_end", has_failed=status == "error")

    def cwd_of(self, payload: Json) -> str | None:
        roots = payload.get("workspace_roots")
        first_root = roots[0] if isinstance(roots, list) and roots and isinstance(roots[0], str) else None
        return text_at(payload, "cwd") or first_root or None

    def call_of(self, payload: Json) -> tuple[str | None, Any]:
        event = text_at(payload, "hook_event_name") or ""
        tool, arguments = super().call_of(payload)
        if event.endswith("ShellExecution"):
            return "Shell", {"command": payload.get("command")}
        if event == "beforeReadFile":
            return "Read", {"file_path": payload.get("file_path")}
        if event.endswith("MCPExecution") and tool:
            return "MCP:" + tool.removeprefix("MCP:"), arguments
        return tool, arguments

    def mcp_names_of(self, tool: str, payload: Json) -> tuple[str, ...]:
        return (tool.removeprefix("MCP:"),) if tool.startswith("MCP:") else ()

    def server_of(self, payload: Json) -> str | None:
        return text_at(payload, "mcp_server_name")

    def ending_of(self, payload: Json) -> Ending:
        if "error_message" in payload or payload.get("hook_event_name") == "postToolUseFailure":
            error = text_at(payload, "error_message", "failure_type")
            return Ending(error=error_text(error), cancelled=payload.get("is_interrupt") is True)
        output = payload.get("tool_output", payload.get("result_json", payload.get("output")))
        result = as_object(output, "output")
        return Ending(result, failure_in(result))
