"""Reads the secrets in a project's own `.env` files, so that they can be masked wherever they appear."""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

from dotenv.parser import parse_stream

from mcp_hooks.redaction.credential_files import is_credential_file
from mcp_hooks.redaction.secret_names import SecretNames, is_file_path
from mcp_hooks.redaction.value_kinds import looks_random

_LARGEST_FILE = 256 * 1024
_MOST_VALUES_OF_A_FILE = 100
_MOST_FOLDERS = 200
_SEARCH_SECONDS = 60
_NOT_THE_PROJECTS = ("node_modules", "vendor", "venv", "target", "build", "dist", "__pycache__")
_SHELL_SYNTAX = re.compile(r"[;|&<>(){},`]|\$IFS")
_MAY_BE_COMMAND = re.compile(r"[./~].*|[a-z]{2,}[\d.]{0,4}(?:[-./$].*)?")
_ADDRESS = re.compile(r".*://.*|[\w.-]+\.[a-z]{2,10}(?:[:/].*)?|(?:[.~]+|/[a-z]+)/.*")


class EnvFiles:
    """The secrets of the `.env` files in the projects that this process has seen. They are kept only in memory."""

    def __init__(self, names: SecretNames) -> None:
        self._names = names
        self._searched: dict[str, tuple[float, list[str]]] = {}
        """For a project, when it was searched, and the folders that had such a file."""
        self._listings: dict[str, tuple[int, list[str]]] = {}
        """For a folder, when it last changed, and such files in it."""
        self._secrets: dict[str, tuple[tuple[int, int], list[str]]] = {}
        """For a file, when it last changed and its size, and its secrets."""

    def secrets_in(self, project: str, folders: Iterable[str]) -> list[str]:
        """The project's root and these folders are checked each time. The rest of it is searched once a minute."""
        searched_at, found = self._searched.get(project, (-_SEARCH_SECONDS, []))
        if time.monotonic() - searched_at >= _SEARCH_SECONDS:
            found = [folder for folder in islice(_folders_of(project), _MOST_FOLDERS) if self._files_in(folder)]
            self._searched[project] = time.monotonic(), found
        files = [file for folder in {project, *found, *folders} for file in self._files_in(folder)]
        return [secret for file in files for secret in self._secrets_of(file)]

    def _files_in(self, folder: str) -> list[str]:
        try:
            changed_at = os.stat(folder).st_mtime_ns  # noqa: PTH116 (a Path costs more than the system call)
            if self._listings.get(folder, (None,))[0] != changed_at:
                files = [str(file) for file in Path(folder).glob("*.env*") if is_credential_file(file.name)]
                self._listings[folder] = changed_at, files
        except (OSError, ValueError):
            return []
        return self._listings[folder][1]

    def _secrets_of(self, file: str) -> list[str]:
        try:
            status = os.stat(file)  # noqa: PTH116
            if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_FILE:
                return []
            version = status.st_mtime_ns, status.st_size
            if self._secrets.get(file, (None,))[0] != version:
                self._secrets[file] = version, list(islice(self._read(Path(file)), _MOST_VALUES_OF_A_FILE))
        except OSError:
            return []
        return self._secrets[file][1]

    def _read(self, file: Path) -> Iterator[str]:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            for binding in parse_stream(stream):
                name, value = binding.key or "", binding.value or ""
                if self._names.is_secret(name):
                    yield from _safe_to_mask(value)
                with suppress(ValueError):
                    yield from _safe_to_mask(urlsplit(value).password or "")


def _safe_to_mask(value: str) -> list[str]:
    """An agent can write the file. It must not hide a command, a path or a host from the log by putting it there."""
    if any(map(str.isspace, value)):
        return []
    parts = _SHELL_SYNTAX.split(value)
    hides_command = len(parts) > 1 and any(_MAY_BE_COMMAND.fullmatch(re.sub(r"""[\\'"]""", "", part)) for part in parts)
    candidates = parts if hides_command else [value]
    return [each for each in candidates if looks_random(each) and not (is_file_path(each) or _ADDRESS.fullmatch(each))]


def _folders_of(project: str) -> Iterator[str]:
    """Those nearest to the root come first."""
    folders = [project]
    for folder in folders:
        yield folder
        with suppress(OSError), os.scandir(folder) as entries:
            folders += [
                entry.path
                for entry in islice(entries, 1000)
                if entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and entry.name not in _NOT_THE_PROJECTS
            ]
