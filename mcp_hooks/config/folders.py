"""The folders that other clients' variables stand for, and the folders that a server is given."""

import os
import re
from pathlib import Path

from mcp_hooks._util.errors import HooksError
from mcp_hooks.config.models.config_file import ServerEntry

PROJECT_VARIABLES = ("workspaceFolder", "workspaceRoot", "workspacePath", "CLAUDE_PROJECT_DIR")
_PLUGIN_VARIABLES = ("CLAUDE_PLUGIN_ROOT", "CURSOR_PLUGIN_ROOT", "PLUGIN_ROOT", "extensionPath", "__dirname")
_PROJECT_SETTINGS = (".vscode", ".cursor")
_OTHER_PROJECT_SETTINGS = (".claude", ".gemini", ".roo", ".zed", ".opencode")
_PLUGIN_SETTINGS = (".claude-plugin", ".cursor-plugin")


def path_in(folder: Path, text: str) -> Path:
    return folder / with_home(text)


def with_home(text: str) -> str:
    return os.path.expanduser(text)  # noqa: PTH111 (Path's own raises for a name such as ~data)


def client_variables(config_folder: Path) -> dict[str, str]:
    """The variables that clients define themselves, with the values that follow from where the config is."""
    workspace = config_folder.parent if config_folder.name in _PROJECT_SETTINGS else config_folder
    plugin = config_folder.parent if config_folder.name in _PLUGIN_SETTINGS else config_folder
    return {
        **dict.fromkeys(PROJECT_VARIABLES, str(workspace)),
        **dict.fromkeys(_PLUGIN_VARIABLES, str(plugin)),
        "workspaceFolderBasename": workspace.name,
        "userHome": str(Path.home()),
        "pathSeparator": os.sep,
        "/": os.sep,
    }


def client_project(config_folder: Path, variable: str) -> Path:
    """The project that the client has open. A config in a project's `.vscode` or the like shows which that is."""
    in_settings = config_folder.name in (*_PROJECT_SETTINGS, *_OTHER_PROJECT_SETTINGS)
    if in_settings and not _too_wide(config_folder.parent):
        return config_folder.parent
    working_folder = Path.cwd()
    if which := _too_wide(working_folder):
        raise HooksError(
            f"${{{variable}}} would be {working_folder}, the {which} folder, because mcp-hooks was started there. "
            "Start it in the project, or write the project's path."
        )
    return working_folder


def _too_wide(folder: Path) -> str | None:
    folder = folder.resolve()
    if folder == folder.parent:
        return "root"
    return "home" if folder == Path.home().resolve() else None


def folders_of(server: ServerEntry) -> tuple[str, ...]:
    """A child's working folder and the folders in its arguments, from which it may start a relative path."""
    if server.type != "stdio":
        return ()
    working_folder = path_in(Path.cwd(), server.cwd or "")
    parts = (part for argument in server.args for part in (argument, *re.split(r"[=,]", argument)))
    folders = filter(os.path.isdir, (path_in(working_folder, part) for part in ("", *parts)))
    return tuple(dict.fromkeys(folder.resolve().as_posix() for folder in folders))


def covering_argument(server: ServerEntry, config_folder: Path) -> Path | None:
    """A folder in the server's arguments that is the config's folder, or holds it."""
    protected = config_folder.resolve()
    for argument in server.args:
        argument = argument.removeprefix("file://")
        # A path may be one part of an argument, as in `--root=/srv` and in Docker's `/srv:/data`.
        parts = [] if "://" in argument else re.split(r"[=,:]", argument)
        for part in filter(None, [argument, *parts]):
            try:
                folder = path_in(Path(server.cwd or ""), part).resolve()
            except (OSError, RuntimeError, ValueError):
                continue
            if protected.is_relative_to(folder):
                return folder
    return None
