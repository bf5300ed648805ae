"""Where each client keeps its hooks and MCP servers, in what shape, and what an installation puts there."""

import os
import re
import shlex
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from mcp_hooks._util.errors import ConfigError

IS_WINDOWS = os.name == "nt"


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """The values that go into a client's entries."""

    program: list[str]
    """The words that start mcp-hooks."""
    config: Path
    approval_seconds: float
    """How long a call may wait for a person."""
    wrap: bool
    """Whether to wrap the client's other MCP servers."""
    has_login: Callable[[str], bool] = lambda url: False
    """Whether mcp-hooks has a login for the server at a URL."""


@dataclass(frozen=True, kw_only=True)
class HookLayout:
    """How a client's hooks are written."""

    file: Path
    before: tuple[str, ...]
    """The events before a tool runs."""
    others: tuple[str, ...]
    entry: Callable[[list[str], int], dict[str, Any]]
    """Makes an entry from a command's words and a timeout in seconds."""
    is_nested: bool = False
    """Whether entries are grouped, as in `{"hooks": [entry]}`."""
    has_version: bool = False
    fail_closed: Mapping[str, Any] = field(default_factory=dict)
    """The keys that make the client refuse a tool when the hook crashes or times out."""
    longest_seconds: Mapping[str, int] = field(default_factory=dict)
    """The events whose timeout the client caps, or whose hook waits in the background."""
    extras: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Further keys of some events' entries."""


@dataclass(frozen=True, kw_only=True)
class ServerLayout:
    """How a client's MCP servers are written."""

    file: Path
    key: str = "mcpServers"
    extras: Mapping[str, Any] = field(default_factory=dict)
    """What the client wants in a local server's entry, besides the command."""
    headers_key: str = "headers"


@dataclass(frozen=True)
class Layout:
    """One client's settings, for the user or for one project."""

    client: str
    hooks: HookLayout | None
    servers: ServerLayout
    next_step: str


def layout_of(client: str, project: Path | None) -> Layout:
    return _LAYOUTS[client](project)


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default).absolute()


def _line(words: list[str]) -> str:
    """On Windows the clients use PowerShell, for which a quoted program is only text unless `&` stands before it."""
    if not IS_WINDOWS:
        return shlex.join(words)
    return " ".join(["&", *(word if re.fullmatch(r"[\w-]+", word) else _powershell_text(word) for word in words)])


def _powershell_text(word: str) -> str:
    return "'" + re.sub("(['\u2018\u2019])", r"\1\1", word) + "'"


def _command_entry(words: list[str], seconds: int) -> dict[str, Any]:
    return {"type": "command", "command": _line(words), "timeout": seconds}


def _claude_code_entry(words: list[str], seconds: int) -> dict[str, Any]:
    """With `args` it starts no shell, which on Windows may be Git Bash or PowerShell."""
    return _command_entry(words, seconds) | ({"command": words[0], "args": words[1:]} if IS_WINDOWS else {})


def _codex_entry(words: list[str], seconds: int) -> dict[str, Any]:
    """On Windows it uses cmd.exe."""
    return _command_entry(words, seconds) | ({"command": subprocess.list2cmdline(words)} if IS_WINDOWS else {})


def _copilot_entry(words: list[str], seconds: int) -> dict[str, Any]:
    command = {"exec": words[0], "args": words[1:]} if IS_WINDOWS else {"bash": _line(words)}
    return {"type": "command", **command, "timeoutSec": seconds}


def _claude_code(project: Path | None) -> Layout:
    # The hooks hold this machine's paths, so in a project they go in the file that is not committed.
    user_settings = _folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json"
    hooks = HookLayout(
        file=project / ".claude/settings.local.json" if project else user_settings,
        before=("PreToolUse",),
        others=(
            "PostToolUse",
            "PostToolUseFailure",
            "SessionStart",
            "SessionEnd",
            "UserPromptSubmit",
            "Stop",
            "StopFailure",
            "PermissionRequest",
            "Notification",
        ),
        longest_seconds={"Stop": 7 * 86400, "PermissionRequest": 86400},
        extras={"Stop": {"asyncRewake": True, "rewakeMessage": "News:", "rewakeSummary": "An event has come"}},
        entry=_claude_code_entry,
        is_nested=True,
        fail_closed={"onFailure": "block"},
    )
    file = project / ".mcp.json" if project else _folder("CLAUDE_CONFIG_DIR", "") / ".claude.json"
    servers = ServerLayout(file=file, extras={"type": "stdio"})
    return Layout("claude-code", hooks, servers, "Start a new Claude Code session, and ask it to run a command.")


def _codex(project: Path | None) -> Layout:
    folder = project / ".codex" if project else _folder("CODEX_HOME", ".codex")
    hooks = HookLayout(
        file=folder / "hooks.json",
        before=("PreToolUse",),
        others=(
            "PostToolUse",
            "SessionStart",
            "SessionEnd",
            "UserPromptSubmit",
            "Stop",
            "Interrupt",
            "PermissionRequest",
        ),
        entry=_codex_entry,
        is_nested=True,
        fail_closed={"onFailure": "block"},
        longest_seconds={"SessionEnd": 3, "Interrupt": 3},
    )
    servers = ServerLayout(file=folder / "config.toml", key="mcp_servers", headers_key="http_headers")
    next_step = "Start Codex and trust the hooks in /hooks: it skips them until you do. Then ask it to run a command."
    return Layout("codex", hooks, servers, next_step)


def _gemini(project: Path | None) -> Layout:
    file = (project or _folder("GEMINI_CLI_HOME", "")) / ".gemini/settings.json"
    hooks = HookLayout(
        file=file,
        before=("BeforeTool",),
        others=("AfterTool", "SessionStart", "SessionEnd", "BeforeAgent", "AfterAgent", "Notification"),
        entry=lambda words, seconds: _command_entry(words, seconds * 1000),
        is_nested=True,
    )
    next_step = "Start Gemini CLI in a folder that it trusts, and ask it to run a command."
    return Layout("gemini", hooks, ServerLayout(file=file), next_step)


def _cursor(project: Path | None) -> Layout:
    folder = (project or Path.home()) / ".cursor"
    hooks = HookLayout(
        file=folder / "hooks.json",
        before=("preToolUse", "beforeMCPExecution"),  # Only the second names an MCP tool's server.
        others=("postToolUse", "postToolUseFailure", "sessionStart", "sessionEnd", "beforeSubmitPrompt", "stop"),
        entry=lambda words, seconds: {"command": _line(words), "timeout": seconds},
        has_version=True,
        fail_closed={"failClosed": True},
    )
    servers = ServerLayout(file=folder / "mcp.json")
    return Layout("cursor", hooks, servers, "Restart Cursor, and ask it to run a command.")


def _copilot(project: Path | None) -> Layout:
    folder = project / ".github" if project else _folder("COPILOT_HOME", ".copilot")
    hooks = HookLayout(
        file=folder / "hooks/mcp-hooks.json",
        before=("preToolUse",),
        others=(
            "postToolUse",
            "postToolUseFailure",
            "sessionStart",
            "sessionEnd",
            "userPromptSubmitted",
            "agentStop",
            "notification",
        ),
        entry=_copilot_entry,
        has_version=True,
    )
    file = folder / ("mcp.json" if project else "mcp-config.json")
    servers = ServerLayout(file=file, extras={"type": "stdio", "tools": ["*"]})
    return Layout("copilot", hooks, servers, "Start a new Copilot CLI session, and ask it to run a command.")


def _vscode(project: Path | None) -> Layout:
    hooks = HookLayout(
        file=(project / ".github" if project else Path.home() / ".copilot") / "hooks/mcp-hooks-vscode.json",
        before=("PreToolUse",),
        others=("PostToolUse", "SessionStart", "UserPromptSubmit", "Stop"),
        entry=_command_entry,
    )
    folder = project / ".vscode" if project else _application_folder("Code") / "User"
    servers = ServerLayout(file=folder / "mcp.json", key="servers", extras={"type": "stdio"})
    return Layout("vscode", hooks, servers, "Reload VS Code's window, and ask its agent to run a command.")


def _claude_desktop(project: Path | None) -> Layout:
    if project:
        raise ConfigError("Claude Desktop has no settings for a project. Leave out --project.")
    servers = ServerLayout(file=_application_folder("Claude") / "claude_desktop_config.json")
    return Layout("claude-desktop", None, servers, "Quit Claude Desktop, start it again, and ask it to use a tool.")


def _application_folder(name: str) -> Path:
    return user_config_path(name, appauthor=False, roaming=True)


_LAYOUTS = {
    "claude-code": _claude_code,
    "codex": _codex,
    "gemini": _gemini,
    "cursor": _cursor,
    "copilot": _copilot,
    "vscode": _vscode,
    "claude-desktop": _claude_desktop,
}
