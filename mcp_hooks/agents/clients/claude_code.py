"""Claude Code's hooks."""

from dataclasses import replace

from mcp_hooks._util.json import Json
from mcp_hooks.agents.clients.base import CodingAgent, Ending, error_text, text_at
from mcp_hooks.agents.reports import HookAnswer


class ClaudeCode(CodingAgent):
    """Claude Code. It has an event of its own for a tool that fails or is interrupted."""

    name = "claude-code"
    events = {
        "PreToolUse": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "SessionStart": "start",
        "SessionEnd": "end",
        "Stop": "idle",
    }
    hears_after_tools = True
    waking = "hook"
    tools = {
        "shell": ("Bash", "PowerShell", "Monitor"),
        "read": ("Read", "Glob", "Grep", "LS", "NotebookRead", "LSP"),
        "write": ("Write", "Edit", "MultiEdit", "NotebookEdit"),
        "fetch": ("WebFetch", "WebSearch"),
    }

    def going_on(self, answer: HookAnswer) -> Json:
        """This is for `cli/hook.py`, which wakes Claude Code by its exit code. The text is marked as not the user's."""
        return {"mcp-hooks": answer.action, "text": answer.reason}

    def kind_of(self, tool: str, arguments: Json) -> str:
        watches_socket = tool == "Monitor" and arguments.get("ws") and not arguments.get("command")
        return "fetch" if watches_socket else super().kind_of(tool, arguments)

    def can_ask(self, payload: Json) -> bool:
        """In this mode it takes a question for a denial. In `bypassPermissions` it does show a hook's question."""
        return payload.get("permission_mode") != "dontAsk"

    def ending_of(self, payload: Json) -> Ending:
        if "error" in payload or payload.get("hook_event_name") == "PostToolUseFailure":
            return Ending(error=error_text(payload.get("error")), cancelled=payload.get("is_interrupt") is True)
        ending = super().ending_of(payload)
        if ending.result and ending.result.get("interrupted") is True:
            return Ending(ending.result, "The tool was interrupted.", cancelled=True)
        goes_on = payload.get("tool_name") == "Monitor" or text_at(ending.result, "backgroundTaskId") is not None
        return replace(ending, is_unknown=goes_on)
