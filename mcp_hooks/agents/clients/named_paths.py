"""Finds the files that a call of an agent's own tool names: in its arguments, or inside a patch."""

import posixpath
import re
from typing import Any

from mcp_hooks._util.json import Json

_FOLDER_KEYS = ("path", "paths", "dir_path", "dirPath", "target_directory", "target_directories")
_FILE_KEYS = ("file_path", "filePath", "filePaths", "absolute_path", "notebook_path", "target_file", "target_notebook")
_EDIT_LISTS = ("replacements", "edits")
_FILTER_KEYS = ("glob", "glob_pattern", "include", "include_pattern", "includePattern")
_FILE_NAME_SEARCHES = {"Glob": "pattern", "glob": "pattern", "file_search": "query"}
"""The tools whose main argument is a pattern of file names. In other searches it is a pattern of text."""

_PATCH_HEADER = re.compile(r"\*\*\* (?:Add File|Update File|Delete File|Move to):(.*)")
_LEADING_CD = re.compile(r"""\s*cd\s+(?:"([^"]*)"|'([^']*)'|([^\s;&]+))\s*(?:&&|;|\n)""")


def named_paths(tool: str, kind: str, arguments: Json) -> tuple[str, ...]:
    if kind == "shell":
        paths = _patched_through_shell(arguments)
    elif kind in ("mcp", "fetch"):
        paths = [url for url in _texts(arguments, "url", "urls") if url.lower().startswith("file:")]
    else:
        paths = _texts(arguments, *_FILE_KEYS, *_FOLDER_KEYS) + _edited(arguments)
        if kind == "read":
            paths += _searched(tool, arguments)
        if tool in ("apply_patch", "ApplyPatch"):
            paths += [path for patch in _texts(arguments, "command", "input", "patch") for path in _patched(patch)]
    return tuple(dict.fromkeys(paths))


def _texts(fields: Json, *keys: str) -> list[str]:
    """The strings in these fields, each of which may hold one or a list."""
    values = [value for key in keys for value in _as_list(fields.get(key))]
    return [value for value in values if isinstance(value, str) and value]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _edited(arguments: Json) -> list[str]:
    edits = [edit for key in _EDIT_LISTS for edit in _as_list(arguments.get(key)) if isinstance(edit, dict)]
    return [path for edit in edits for path in _texts(edit, *_FILE_KEYS, "path")]


def _searched(tool: str, arguments: Json) -> list[str]:
    """A search's patterns of file names, which can single out a file as well as its path can."""
    patterns = _texts(arguments, *_FILTER_KEYS)
    if tool in _FILE_NAME_SEARCHES:
        patterns += _texts(arguments, _FILE_NAME_SEARCHES[tool])
    folder = next(iter(_texts(arguments, *_FOLDER_KEYS)), "")
    return [posixpath.join(folder, pattern) for pattern in patterns]


def _patched(patch: str) -> list[str]:
    # The clients accept an indented header. A line that a patch adds starts with `+`, so it is never taken for one.
    headers = [_PATCH_HEADER.match(line.strip()) for line in patch.split("\n")]
    return [header[1].strip() for header in headers if header and header[1].strip()]


def _patched_through_shell(arguments: Json) -> list[str]:
    """The files of a patch that is given to `apply_patch` in a shell line, from the folder in which the line runs."""
    paths = []
    for line in _texts(arguments, "command"):
        if "*** Begin Patch" not in line:
            continue
        folder = next(iter(_texts(arguments, "workdir", "dir_path", "working_directory", "cwd")), "")
        if change := _LEADING_CD.match(line):
            folder = posixpath.join(folder, change[1] or change[2] or change[3] or "")
        # With `printf` or `$'...'`, the patch's line breaks are spelt out.
        patched = _patched(line) or _patched(line.replace("\\n", "\n"))
        paths += [posixpath.join(folder, path) for path in patched]
    return paths
