"""Follows the symbolic links in a path, and keeps the names that the path had on the way."""

import errno
import os
import posixpath
import unicodedata
from typing import NamedTuple

from mcp_hooks.rules.conditions.path_spellings import DRIVE

_MOST_LINKS = 64


class Trail(NamedTuple):
    """Where an absolute path leads. Nothing on it needs to exist."""

    target: str
    """What reading or writing the path reaches."""
    entry: str
    """What deleting or renaming the path reaches. It differs from `target` if the last name is a link."""
    names: tuple[str, ...] = ()
    """What the path was called before each link was followed."""


def normalised(path: str) -> str:
    """Without `.`, `..` and doubled slashes, going by the text alone."""
    if DRIVE.match(path):
        return path[:2].upper() + normalised(path[2:] or "/")
    path = posixpath.normpath(path)
    return path[1:] if path.startswith("//") else path


def follow(path: str) -> Trail:
    if os.name == "nt":
        return _follow_on_windows(path)
    if not path.startswith("/"):
        return Trail(normalised(path), normalised(path))
    pending = _names_last_first(path)
    reached: list[str] = []
    names: list[str] = []
    entry = None
    missing_at = None  # Below a name that does not exist there are no links, so nothing is looked up there.
    while pending:
        name = pending.pop()
        if name == "..":
            del reached[-1:]
            missing_at = missing_at if missing_at and len(reached) >= missing_at else None
            continue
        reached.append(name)
        if missing_at or len(names) >= _MOST_LINKS:
            continue
        here = "/" + "/".join(reached)
        try:
            destination = os.readlink(here)  # noqa: PTH115 (a Path costs more than the system call)
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) == errno.EINVAL:  # The name exists, and is no link.
                continue
            twin = _unicode_twin(here)
            if twin is None:
                missing_at = len(reached)
                continue
            destination = twin
        names.append(normalised("/".join([here, *reversed(pending)])))
        if not pending:
            entry = entry or here
        reached = [] if destination.startswith("/") else reached[:-1]
        pending += _names_last_first(destination)
    target = "/" + "/".join(reached)
    return Trail(target, entry or target, tuple(names))


def _names_last_first(path: str) -> list[str]:
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]


def _unicode_twin(missing: str) -> str | None:
    """An existing name that is the missing one in another Unicode form. Some servers open that one instead."""
    folder, name = posixpath.split(missing)
    if name.isascii() or len(name) > 255:
        return None
    try:
        siblings = os.listdir(folder)  # noqa: PTH208 (only the names are needed)
    except (OSError, ValueError):
        return None
    wanted = unicodedata.normalize("NFC", name)
    return next((each for each in siblings if each != name and unicodedata.normalize("NFC", each) == wanted), None)


def _follow_on_windows(path: str) -> Trail:
    written = normalised(path)
    if path.startswith("//"):  # Looking at a network share would send the user's credentials to its host.
        return Trail(written, written)
    folder, name = posixpath.split(written)
    target, real_folder = (normalised(os.path.realpath(each).replace("\\", "/")) for each in (written, folder))
    return Trail(target, posixpath.join(real_folder, name), (written,))
