"""Copilot CLI's hooks. Fields are in camel case, or in Claude Code's form for an event spelt with a capital."""

from typing import Any

from mcp_hooks._util.json import Json
from mcp_hooks.agents.clients.base import Ending, as_object, error_text, names_after_server, text_at
from mcp_hooks.agents.clients.github_hooks import GitHubAgent, is_from_copilot
from mcp_hooks.agents.reports import Stage

_OWN_NAMES = {
    "Bash": "bash",
    "Read": "view",
    "Write": "create",
    "Edit": "edit",
    "Grep": "grep",
    "Glob": "glob",
    "WebFetch": "web_fetch",
    "WebSearch": "web_search",
    "AskUserQuestion": "ask_user",
    "TodoWrite": "update_todo",
    "Agent": "task",
}
"""In Claude Code's form, Copilot uses Claude Code's tool names too. One call must look the same in both forms."""


class Copilot(GitHubAgent):
    """Copilot CLI. Its own form names neither the event nor the tool use."""

    name = "copilot"
    events = {
        "preToolUse": "before",
        "postToolUse": "after",
        "postToolUseFailure": "after",
        "sessionStart": "start",
        "sessionEnd": "end",
        "userPromptSubmitted": "turn_start",
        "agentStop": "turn_end",
        # Its `permissionRequest` fires before its user's own rules, also where no prompt follows.
        "notification": "question",
    }
    asking_tools = {"ask_user": "question"}
    tools = {
        "shell": ("bash", "powershell", "write_bash", "write_powershell"),
        "read": ("view", "grep", "rg", "glob"),
        "write": ("create", "edit", "str_replace", "str_replace_editor", "apply_patch"),
        "fetch": ("web_fetch", "web_search"),
    }

    def has_sent(self, payload: Json) -> bool:
        return is_from_copilot(payload)

    def unnamed_stage(self, payload: Json) -> Stage:
        if "toolName" in payload or "toolArgs" in payload:
            return "after" if payload.get("toolResult") or payload.get("error") else "before"
        if "source" in payload:
            return "start"
        return "end" if "reason" in payload else "before"

    def call_of(self, payload: Json) -> tuple[str | None, Any]:
        if "toolName" in payload:
            return text_at(payload, "toolName"), payload.get("toolArgs")
        tool, arguments = super().call_of(payload)
        if tool == "Edit" and text_at(as_object(arguments, "input"), "input", "patch"):
            return "apply_patch", arguments
        return _OWN_NAMES.get(tool or "", tool), arguments

    def kind_of(self, tool: str, arguments: Json) -> str:
        if tool in ("str_replace_editor", "edit") and arguments.get("command") == "view":
            return "read"
        return super().kind_of(tool, arguments)

    def mcp_names_of(self, tool: str, payload: Json) -> tuple[str, ...]:
        """None of Copilot's own tools has a hyphen in its name."""
        return names_after_server(tool, "", "-")

    def ending_of(self, payload: Json) -> Ending:
        if payload.get("error"):
            return Ending(error=error_text(payload["error"]))
        result = as_object(payload.get("toolResult", payload.get("tool_result")), "output")
        if text_at(result, "resultType", "result_type") in (None, "success"):
            return Ending(result)
        return Ending(result, error_text(text_at(result, "textResultForLlm", "text_result_for_llm")))
