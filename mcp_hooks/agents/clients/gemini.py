"""Gemini CLI's hooks."""

import os
import re
from dataclasses import replace

from mcp_hooks._util.json import Json
from mcp_hooks.agents.clients.base import CodingAgent, Ending, as_object, error_text, names_after_server, text_at
from mcp_hooks.agents.reports import HookReport
from mcp_hooks.events.models import InputReason
from mcp_hooks.rules.conditions.path_spellings import DRIVE, without_mention

# Gemini puts these lines after a command's output, so the pattern holds only at the end of the text.
_EXIT_CODE = re.compile(
    r"\nExit Code: (-?[1-9]\d*)(?:\n(?:Signal|Background PIDs|Process Group PGID): .*)*(?:\n</untrusted_context>)?\Z"
)

_NEEDS_FULL_PATH = "No file has that path from the working folder. Repeat the call with the file's absolute path."


class Gemini(CodingAgent):
    """Gemini CLI. It is never told to ask, because that overrides a denial by its own policy."""

    name = "gemini"
    events = {
        "BeforeTool": "before",
        "AfterTool": "after",
        "SessionStart": "start",
        "SessionEnd": "end",
        "BeforeAgent": "turn_start",
        "AfterAgent": "turn_end",
        "Notification": "question",
    }
    hears_after_tools = True
    tools = {
        "shell": ("run_shell_command",),
        "read": ("read_file", "read_many_files", "list_directory", "glob", "grep_search", "search_file_content"),
        "write": ("write_file", "replace"),
        "fetch": ("web_fetch", "google_web_search"),
    }

    def objection(self, decision: str, reason: str) -> Json:
        return {"decision": decision, "reason": reason}

    def with_turn_end(self, report: HookReport, payload: Json) -> HookReport:
        return replace(report, words=text_at(payload, "prompt_response"))

    def with_notification(self, report: HookReport, payload: Json) -> HookReport:
        if payload.get("notification_type") != "ToolPermission":
            return replace(report, stage="other")
        details = payload.get("details")
        words = text_at(details, "command", "filePath") or text_at(payload, "message")
        reasons: dict[str | None, InputReason] = {"ask_user": "question", "exit_plan_mode": "plan"}
        return replace(report, asks=reasons.get(text_at(details, "type"), "permission"), words=words)

    def mcp_names_of(self, tool: str, payload: Json) -> tuple[str, ...]:
        """A long name is shortened in the middle, so only `mcp_context` is sure to have the real one."""
        name = text_at(payload.get("mcp_context"), "tool_name")
        return (name,) if name else names_after_server(tool, "mcp_", "_")

    def server_of(self, payload: Json) -> str | None:
        return text_at(payload.get("mcp_context"), "server_name")

    def read_own(self, payload: Json, event: str | None) -> HookReport:
        """`replace` searches the workspace for a relative path that does not exist, so it may edit any such file."""
        report = super().read_own(payload, event)
        if report.stage == "before" and report.tool == "replace" and report.arguments.get("old_string") != "":
            path = text_at(report.arguments, "file_path") or ""
            if not (path.startswith("/") or DRIVE.match(path.replace("\\", "/"))):
                return replace(report, fault=_NEEDS_FULL_PATH)
        return report

    def completed_from_files(self, report: HookReport, payload: Json) -> HookReport:
        if report.fault and report.cwd and report.paths:
            spellings = report.paths[0], without_mention(report.paths[0])
            if any(os.path.exists(f"{report.cwd}/{path}") for path in spellings):  # noqa: PTH110 (it never raises)
                return replace(report, fault=None)
        return report

    def ending_of(self, payload: Json) -> Ending:
        """A command that fails has no `error`. Its exit code is only in the text for the model."""
        result = as_object(payload.get("tool_response"), "output")
        error = result.get("error") if result else None
        if error:
            return Ending(result, error_text(error))
        text = text_at(result, "llmContent") or ""
        if payload.get("tool_name") in self.tools["shell"] and (code := _EXIT_CODE.search(text[-1000:])):
            return Ending(result, f"The command exited with code {code[1]}.")
        arguments = as_object(payload.get("tool_input"), "input") or {}
        return Ending(result, is_unknown=arguments.get("is_background") is True)
