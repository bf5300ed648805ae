"""What Copilot CLI and VS Code share: they load the same hook files, and some of their payloads look alike."""

from mcp_hooks._util.json import Json
from mcp_hooks.agents.clients.base import CodingAgent, text_at


def is_from_vscode(payload: Json) -> bool:
    """Both add a timestamp to Claude Code's fields, and only VS Code names the tool use or a transcript."""
    has_vscode_field = "tool_use_id" in payload or "transcript_path" in payload
    return "timestamp" in payload and "toolName" not in payload and has_vscode_field


def is_from_copilot(payload: Json) -> bool:
    has_copilot_field = "timestamp" in payload or text_at(payload, "toolName") is not None
    return has_copilot_field and not is_from_vscode(payload)


class GitHubAgent(CodingAgent):
    """Copilot CLI or VS Code."""

    session_keys = ("session_id", "sessionId")

    def objection(self, decision: str, reason: str) -> Json:
        """Both clients' forms at once, so that a denial holds even if one client is mistaken for the other."""
        copilot_form = {"permissionDecision": decision, "permissionDecisionReason": reason}
        return copilot_form | super().objection(decision, reason)

    def can_ask(self, payload: Json) -> bool:
        return True
