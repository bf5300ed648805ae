"""Remembers what the user's files held before `install`, in a folder that only the user can read."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from platformdirs import user_state_path

from mcp_hooks.agents.install import documents


@dataclass(frozen=True)
class Backup:
    """One settings file, without our entries and with them."""

    original: bytes | None
    """None if there was no such file."""
    installed: bytes


def _folder() -> Path:
    return user_state_path("mcp-hooks") / "backups"


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Makes one `install` or `uninstall` wait for another."""
    _folder().mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(_folder() / "lock", timeout=60):
        yield


def _place(path: Path, ending: str) -> Path:
    return _folder() / f"{hashlib.sha256(bytes(path.resolve())).hexdigest()[:32]}.{ending}"


def load(path: Path) -> Backup | None:
    try:
        saved = json.loads(_place(path, "json").read_bytes())
        original = None if saved["original"] is None else saved["original"].encode()
        return Backup(original, saved["installed"].encode())
    except (FileNotFoundError, ValueError, KeyError):
        return None


def save(path: Path, backup: Backup) -> None:
    original = None if backup.original is None else backup.original.decode()
    saved = {"path": str(path), "original": original, "installed": backup.installed.decode()}
    documents.replace(_place(path, "json"), json.dumps(saved).encode())
    # Folders are marked one by one, because the files of two clients can share one.
    for folder in path.resolve().parents:
        if not folder.exists():
            _place(folder, "made").touch(0o600)


def forget(path: Path) -> None:
    """Delete the file's backup, and the folders that were made for the file if they are empty."""
    _place(path, "json").unlink(missing_ok=True)
    for folder in path.resolve().parents:
        with contextlib.suppress(OSError):
            if _place(folder, "made").exists():
                folder.rmdir()
                _place(folder, "made").unlink()
