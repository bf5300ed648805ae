"""Finds the client's own settings that keep our hooks or our MCP server from running."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import site_config_path

from mcp_hooks.agents.install import documents
from mcp_hooks.agents.install.layouts import layout_of


@dataclass(frozen=True)
class _Switch:
    """A setting, and the values of it that stand in our way."""

    keys: tuple[str, ...]
    is_in_the_way: Callable[[Any], bool]
    effect: str = "turns the hooks off, so nothing is checked or logged. Remove it"


def _hooks_off_when(value: bool, *keys: str) -> _Switch:
    return _Switch(keys, lambda found: found is value)


_NO_SERVER = "keeps the MCP server 'hooks' from starting"
_SWITCHES = {
    "claude-code": [_hooks_off_when(True, "disableAllHooks"), _hooks_off_when(True, "allowManagedHooksOnly")],
    "codex": [_hooks_off_when(False, "features", "hooks"), _hooks_off_when(False, "features", "codex_hooks")],
    "gemini": [
        _hooks_off_when(False, "hooksConfig", "enabled"),
        _Switch(("mcp", "allowed"), lambda names: "hooks" not in names, f"{_NO_SERVER}. Add that name to it"),
        _Switch(("mcp", "excluded"), lambda names: "hooks" in names, f"{_NO_SERVER}. Take that name out of it"),
    ],
    "copilot": [_hooks_off_when(True, "disableAllHooks")],
    "vscode": [_hooks_off_when(False, "chat.useHooks")],
}


def in_the_way(client: str, folder: Path) -> Iterator[tuple[Path, str]]:
    """The file of each such setting that holds for an agent that works in `folder`, and a sentence on it."""
    settings = {file: _settings_in(file) for file in _files_of(client, folder)}
    for switch in _SWITCHES.get(client, []):
        values = [(file, documents.lookup(data, list(switch.keys))) for file, data in settings.items()]
        file, value = next(((file, value) for file, value in values if isinstance(value, bool | list)), (None, None))
        with suppress(TypeError):  # The client reports a value of the wrong type itself.
            if file and switch.is_in_the_way(value):
                yield file, f"The setting {'.'.join(switch.keys)} in {file} {switch.effect}."


def has_hooks_in_codex_config(config_file: Path) -> bool:
    """Codex keeps the hooks that its user has trusted in the same table, under `state`."""
    hooks = _settings_in(config_file).get("hooks")
    return isinstance(hooks, dict) and any(isinstance(entries, list) and entries for entries in hooks.values())


def _files_of(client: str, folder: Path) -> list[Path]:
    """The one that overrides the others comes first."""
    layout = layout_of(client, None)
    if layout.hooks is None:
        return []
    hooks, servers = layout.hooks.file, layout.servers.file
    match client:
        case "claude-code":
            managed = _system_folder("claude-code", "ClaudeCode") / "managed-settings.json"
            return [managed, folder / ".claude/settings.local.json", folder / ".claude/settings.json", hooks]
        case "codex":
            return [folder / ".codex/config.toml", servers]
        case "gemini":
            system = _system_folder("gemini-cli", "GeminiCli")
            return [system / "settings.json", folder / ".gemini/settings.json", hooks, system / "system-defaults.json"]
        case "copilot":
            shared = folder / ".github/copilot/settings.json"
            return [shared.with_name("settings.local.json"), shared, servers.with_name("settings.json")]
        case "vscode":
            return [folder / ".vscode/settings.json", servers.with_name("settings.json")]
    return []


def _system_folder(on_linux: str, elsewhere: str) -> Path:
    return Path("/etc", on_linux) if sys.platform == "linux" else site_config_path(elsewhere, appauthor=False)


def _settings_in(file: Path) -> dict[str, Any]:
    try:
        return dict(documents.parse(file, documents.read(file)).data)
    except (OSError, ValueError, RuntimeError):  # The client cannot read it either.
        return {}
