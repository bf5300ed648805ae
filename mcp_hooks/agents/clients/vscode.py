"""The hooks of VS Code's agent."""

from dataclasses import replace

from mcp_hooks._util.json import Json
from mcp_hooks.agents.clients.base import Ending, names_after_server
from mcp_hooks.agents.clients.github_hooks import GitHubAgent, is_from_vscode


class VsCode(GitHubAgent):
    """VS Code. It has no event for a failure, for a prompt or for a session's end."""

    name = "vscode"
    events = {
        "PreToolUse": "before",
        "PostToolUse": "after",
        "SessionStart": "start",
        "UserPromptSubmit": "turn_start",
        "Stop": "turn_end",
    }
    tools = {
        "shell": ("run_in_terminal", "send_to_terminal", "create_and_run_task"),
        "read": (
            "read_file",
            "view_image",
            "list_dir",
            "file_search",
            "grep_search",
            "semantic_search",
            "search_workspace_symbols",
            "get_errors",
            "get_changed_files",
            "read_project_structure",
            "read_notebook_cell_output",
            "copilot_getNotebookSummary",
        ),
        "write": (
            "create_file",
            "create_directory",
            "replace_string_in_file",
            "multi_replace_string_in_file",
            "insert_edit_into_file",
            "apply_patch",
            "edit_notebook_file",
            "create_new_jupyter_notebook",
        ),
        "fetch": (
            "fetch_webpage",
            "open_simple_browser",
            "open_browser_page",
            "navigate_page",
            "github_repo",
            "github_text_search",
        ),
    }

    def has_sent(self, payload: Json) -> bool:
        return is_from_vscode(payload)

    def mcp_names_of(self, tool: str, payload: Json) -> tuple[str, ...]:
        return names_after_server(tool, "mcp_", "_")

    def ending_of(self, payload: Json) -> Ending:
        """A terminal's tool succeeds whatever becomes of its command."""
        return replace(super().ending_of(payload), is_unknown=payload.get("tool_name") in self.tools["shell"])
