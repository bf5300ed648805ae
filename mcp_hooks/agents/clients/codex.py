"""Codex's hooks."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mcp_hooks._util.json import Json
from mcp_hooks.agents.clients.base import CodingAgent, Ending, failure_in
from mcp_hooks.agents.reports import HookReport

_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d+)$", re.MULTILINE)
_TRANSCRIPT_TAIL_BYTES = 4 * 1024 * 1024
"""A command's record holds its output, which Codex cuts at 1 MiB, and may hold it more than once."""


class Codex(CodingAgent):
    """Codex. It runs the tool if it is told to ask, or if a denial has any field that it does not expect there."""

    name = "codex"
    events = {
        "PreToolUse": "before",
        "PostToolUse": "after",
        "SessionStart": "start",
        "SessionEnd": "end",
        "UserPromptSubmit": "turn_start",
        "Stop": "turn_end",
        "Interrupt": "idle",
        "PermissionRequest": "question",
    }
    asking_tools = {"request_user_input": "question"}
    hears_after_tools = True
    waking = "command"
    tools = {
        "shell": ("Bash", "shell", "shell_command", "local_shell", "exec_command", "write_stdin"),
        "read": ("view_image", "read_file", "list_dir", "grep_files"),
        "write": ("apply_patch",),
        "fetch": ("web_search",),
    }

    def wake_command(self, session_id: str, message: str) -> list[str]:
        return ["codex", "queue", f"--thread={session_id}", f"--message={message}"]

    def ending_of(self, payload: Json) -> Ending:
        """Codex has no event for a failure. Where a result has a heading above its output, the exit code is there."""
        ending, response = super().ending_of(payload), payload.get("tool_response")
        if isinstance(response, str):
            heading, has_heading, _ = response[:500].partition("\nOutput:")
            if has_heading and (code := _EXIT_CODE.search(heading)):
                return Ending(ending.result, failure_in({"exit_code": int(code[1])}))
        has_code = ending.result is not None and "exit_code" in ending.result
        return replace(ending, is_unknown=payload.get("tool_name") in self.tools["shell"] and not has_code)

    def completed_from_files(self, report: HookReport, payload: Json) -> HookReport:
        """The exit code that the hook does not get is in the session's transcript."""
        if report.outcome_unknown and report.transcript and report.tool_use_id:
            item = _completed_item(Path(report.transcript), report.tool_use_id)
            if isinstance(item.get("exit_code"), int):
                return replace(report, outcome_unknown=False, error=failure_in(item))
        return report


def _completed_item(transcript: Path, call_id: str) -> Json:
    """The transcript's record of a finished call. Codex does not promise this format, so any other gives nothing."""
    with suppress(OSError, ValueError):
        if not transcript.is_file():  # Opening a pipe would wait for ever.
            return {}
        with transcript.open("rb") as file:
            file.seek(max(0, transcript.stat().st_size - _TRANSCRIPT_TAIL_BYTES))
            lines = [line for line in file if b"item_completed" in line and call_id.encode() in line]
        for line in reversed(lines):
            match json.loads(line):
                case {"payload": {"type": "item_completed", "item": dict(item)}} if item.get("id") == call_id:
                    return item
    return {}
