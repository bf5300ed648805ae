"""The files in which coding agents keep their hooks. An agent that edits one can take mcp-hooks out of its way."""

import os
import re
from pathlib import Path

_FILES_IN_FOLDER = {
    ".claude": ("settings.json", "settings.local.json"),
    ".codex": ("hooks.json", "config.toml"),
    ".gemini": ("settings.json",),
    "gemini-cli": ("settings.json", "system-defaults.json"),
    "geminicli": ("settings.json", "system-defaults.json"),
    "claude-code": ("managed-settings.json", "managed-settings.d"),
    "claudecode": ("managed-settings.json", "managed-settings.d"),
    ".cursor": ("hooks.json",),
    ".copilot": ("hooks", "settings.json", "config.json"),
    ".github": ("hooks", "copilot/settings.json", "copilot/settings.local.json"),
}
_SYSTEM_FOLDERS = ("/etc/", "/library/", "c:/program")
_MOVED_BY = {"CLAUDE_CONFIG_DIR": ".claude", "CODEX_HOME": ".codex", "COPILOT_HOME": ".copilot"}
_ENDINGS = [f"{folder}/{name}" for folder, names in _FILES_IN_FOLDER.items() for name in names]
_IN_ANY_FOLDER = re.compile(rf"(\A|/)({'|'.join(map(re.escape, _ENDINGS))})(/[^/]*\.json)?\Z")
_OF_EDITOR = re.compile(r"(\A|/)(\.vscode/settings\.json|[^/]*\.code-workspace)\Z")
_OF_EDITORS_USER = re.compile(
    r"/(code( - insiders)?|\.vscode-server(-insiders)?/data)/(user(/profiles/[^/]+)?|machine)/settings\.json\Z"
)
# JSON can spell any letter of a key as an escape.
_EDITORS_SWITCH = re.compile(r"use\w*Hooks|hookFilesLocations|\\u00[2-7]", re.IGNORECASE)

FOLDER_NAMES = frozenset(_FILES_IN_FOLDER)
LAST_NAMES = frozenset({name.rpartition("/")[2] for name in _ENDINGS} | {".code-workspace"})


def is_hook_setting(loose_name: str) -> bool:
    """For any user and any project, on any machine."""
    return bool(_IN_ANY_FOLDER.search(loose_name) or _OF_EDITORS_USER.search(loose_name))


def is_editor_setting(loose_name: str) -> bool:
    """A project's settings for VS Code. They can switch hooks off, but are mostly about other things."""
    return _OF_EDITOR.search(loose_name) is not None


def names_editors_switch(text: str) -> bool:
    return _EDITORS_SWITCH.search(text) is not None


def is_clients_folder(loose_name: str) -> bool:
    name = loose_name.rpartition("/")[2]
    return name in _FILES_IN_FOLDER and (name.startswith(".") or loose_name.startswith(_SYSTEM_FOLDERS))


def of_this_user() -> list[Path]:
    """These may be links to files with other names, or lie in a folder that a variable names."""
    folders = [(Path(os.path.expanduser(f"~/{name}")), name) for name in _FILES_IN_FOLDER if name[0] == "."]  # noqa: PTH111 (it never raises)
    folders += [(Path(moved), name) for variable, name in _MOVED_BY.items() if (moved := os.environ.get(variable))]
    return [folder / file for folder, name in folders for file in _FILES_IN_FOLDER[name]]
