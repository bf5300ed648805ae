"""Claude Code's hooks."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from mcp_hooks._util.json import Json
from mcp_hooks.agents.clients.base import CodingAgent, Ending, error_text, text_at
from mcp_hooks.agents.reports import HookAnswer, HookReport

_AGENT_TASKS = ("subagent", "workflow")
"""A background task of another type, such as a development server in a shell, may never end."""


class ClaudeCode(CodingAgent):
    """Claude Code. It has an event of its own for a tool that fails or is interrupted."""

    name = "claude-code"
    events = {
        "PreToolUse": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "SessionStart": "start",
        "SessionEnd": "end",
        "UserPromptSubmit": "turn_start",
        "Stop": "turn_end",
        "StopFailure": "turn_end",
        "PermissionRequest": "question",
        "Notification": "question",
    }
    asking_tools = {"AskUserQuestion": "question", "ExitPlanMode": "plan"}
    shows_prompt_beside_hook = True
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

    def with_turn_end(self, report: HookReport, payload: Json) -> HookReport:
        tasks = payload.get("background_tasks")
        at_work = isinstance(tasks, list) and any(
            text_at(task, "type") in _AGENT_TASKS and text_at(task, "status") in (None, "running", "pending")
            for task in tasks
        )
        words, has_failed = text_at(payload, "last_assistant_message", "error"), report.event == "StopFailure"
        return replace(report, words=words, has_failed=has_failed, has_subagents_at_work=at_work)

    def status_file(self, report: HookReport, pid: int) -> str | None:
        """No hook reports a Yes, a No or an Esc at the keyboard. A transcript is `projects/NAME/ID.jsonl` beside it."""
        return str(Path(report.transcript).parent.parent.parent / f"sessions/{pid}.json") if report.transcript else None

    def status_in(self, file: str, session_id: str) -> tuple[Literal["working", "idle"], float] | None:
        """Claude Code does not promise this format, so any other gives nothing."""
        with suppress(OSError, ValueError):
            match json.loads(Path(file).read_bytes()):
                case {"sessionId": known, "status": "busy" | "idle" as status, "statusUpdatedAt": int(milliseconds)}:
                    if known == session_id:
                        return "working" if status == "busy" else "idle", milliseconds / 1000
        return None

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
