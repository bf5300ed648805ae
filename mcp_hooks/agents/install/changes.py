"""Works out every change to a client's files first, so that one bad file leaves all of them as they are."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mcp_hooks._util.errors import HooksError
from mcp_hooks.agents.install import backups, documents, hook_entries, server_entries
from mcp_hooks.agents.install.backups import Backup
from mcp_hooks.agents.install.layouts import Layout, Wanted


@dataclass(frozen=True)
class Change:
    """What one file holds now and is to hold. None stands for no file."""

    path: Path
    before: bytes | None
    after: bytes | None
    backup: Backup | None = None
    notes: list[str] = field(default_factory=list)


def plan_install(layout: Layout, wanted: Wanted) -> list[Change]:
    changes = []
    for path in _paths(layout):
        with explaining(path):
            before, notes = documents.read(path), []
            document = documents.parse(path, before)
            if layout.hooks and path == layout.hooks.file:
                hook_entries.add(document, layout.client, layout.hooks, wanted)
            if path == layout.servers.file:
                notes = list(server_entries.add(document, layout.servers, wanted))
            after = documents.encode(document, before)
            if documents.parse(path, after).data != document.data:
                raise ValueError("its layout cannot be edited safely")
            changes.append(Change(path, before, after, Backup(_without_ours(layout, path, before), after), notes))
    return changes


def plan_uninstall(layout: Layout) -> list[Change]:
    changes = []
    for path in _paths(layout):
        with explaining(path):
            before = documents.read(path)
            changes.append(Change(path, before, _without_ours(layout, path, before)))
    return changes


def apply(changes: list[Change]) -> None:
    """Make all of the changes or none. Call it inside `backups.locked()`."""
    needed = [change for change in changes if change.after != change.before]
    with contextlib.ExitStack() as undo:
        for change in needed:
            with explaining(change.path):
                if documents.read(change.path) != change.before:
                    raise ValueError("another program has just written to it, so try again")
                if change.before is not None and not os.access(change.path, os.W_OK):
                    raise ValueError("it is read-only")
                if change.backup:
                    backups.save(change.path, change.backup)
                documents.replace(change.path, change.after)
                undo.callback(documents.replace, change.path, change.before)
        undo.pop_all()
    for change in changes:
        if change.backup is None:
            backups.forget(change.path)


def _paths(layout: Layout) -> list[Path]:
    hook_files = [layout.hooks.file] if layout.hooks else []
    return list(dict.fromkeys([*hook_files, layout.servers.file]))


def _without_ours(layout: Layout, path: Path, content: bytes | None) -> bytes | None:
    backup = backups.load(path)
    if content is None:
        return None
    if backup and content == backup.installed:
        return backup.original
    original = documents.parse(path, backup.original if backup else None).data
    document = documents.parse(path, content)
    text_with_ours = document.text
    if layout.hooks and path == layout.hooks.file:
        hook_entries.remove(document, layout.client, layout.hooks, original)
    if path == layout.servers.file:
        server_entries.remove(document, layout.servers, original)
    if document.text == text_with_ours:
        return content
    if backup and backup.original is None and document.text.strip() in ("", "{}"):
        return None
    return documents.encode(document, content)


@contextlib.contextmanager
def explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        reason = error.strerror if isinstance(error, OSError) else str(error)
        raise HooksError(f"{path} cannot be edited: {reason}. None of the client's files was changed.") from None
