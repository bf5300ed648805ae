"""The condition `{"path": GLOB}`."""

import os
import posixpath
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from mcp_hooks._util.globs import Glob, is_glob
from mcp_hooks.config.folders import with_home
from mcp_hooks.rules.conditions.links import follow, normalised
from mcp_hooks.rules.conditions.path_spellings import DRIVE, LONGEST_PATH, loosely, may_shrink_to_a_path, spellings
from mcp_hooks.rules.conditions.verdicts import Verdict

_LONGEST_TEXT = 16 * LONGEST_PATH
_RECHECK_SECONDS = 1
_SOME_NAME = "\ufffd"
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
_EXTENSION = re.compile(r"\S\.\w{1,8}\Z")
_NO = Verdict.NO  # Looking up an enum's member takes as long as the rest of a judgement that finds nothing.


@dataclass(frozen=True, slots=True)
class PathReading:
    """A value, read as a path."""

    places: frozenset[str] = frozenset()
    """Each file that some server may take the value to mean. A place is relative if no base is known."""
    loose_names: frozenset[str] = frozenset()
    """The places and the links that lead to them, whatever their case or Unicode form. A match here is a doubt."""
    searchable: str = ""
    """All the loose names in one text, by which most globs are ruled out in one step."""
    is_open_ended: bool = False
    """Whether the value may mean a file anywhere. With no places, it cannot be judged at all."""
    read_at: float = 0


_NO_PATH = PathReading()
_UNJUDGEABLE = PathReading(is_open_ended=True)


def read_path(value: Any, *, base: str | None, is_named: bool, is_local: bool = True) -> PathReading:
    """`base` is the folder that a relative path starts from. Unless `is_named`, prose and file contents are no path.

    Unless `is_local`, the path is another machine's, and is only normalised as text.
    """
    if not isinstance(value, str):
        return _UNJUDGEABLE
    if len(value) > LONGEST_PATH:
        before_nul, nul, _ = value[:LONGEST_PATH].partition("\0")
        if nul and is_named:  # Some programs end the path at a NUL, and others drop NULs and read on.
            return _UNJUDGEABLE
        if nul:
            value = before_nul
        elif not may_shrink_to_a_path(value):
            return _UNJUDGEABLE if is_named else _NO_PATH
        elif len(value) > _LONGEST_TEXT:
            return _UNJUDGEABLE
    places: set[str] = set()
    links: set[str] = set()
    for spelling in filter(None, spellings(value)):
        _add_places(spelling, base, is_named, is_local, places, links)
    if not places:
        return _UNJUDGEABLE if is_named else _NO_PATH
    loose_names = frozenset(map(loosely, places | links))
    is_open_ended = is_named and not all(map(_is_absolute, places))
    return PathReading(frozenset(places), loose_names, "\0".join(loose_names), is_open_ended, time.monotonic())


def with_links_from(reading: PathReading, folders: Iterable[str]) -> PathReading:
    """A server may start a relative path from one of these folders. Where a link then leads is a doubt."""
    trails = (follow(f"{folder}/{place}") for place in reading.places if not _is_absolute(place) for folder in folders)
    linked = {loosely(name) for trail in trails if trail.names for name in (trail.target, *trail.names)}
    if not linked:
        return reading
    names = reading.loose_names | linked
    return replace(reading, loose_names=names, searchable="\0".join(names))


def merged(readings: list[PathReading]) -> PathReading:
    """One reading for several values. A glob that it does not match matches none of the values."""
    if any(reading.is_open_ended and not reading.places for reading in readings):
        return _UNJUDGEABLE
    return PathReading(
        frozenset().union(*(reading.places for reading in readings)),
        frozenset().union(*(reading.loose_names for reading in readings)),
        "\0".join(reading.searchable for reading in readings),
        any(reading.is_open_ended for reading in readings),
        max((reading.read_at for reading in readings), default=0),
    )


def _add_places(
    spelling: str, base: str | None, is_named: bool, is_local: bool, places: set[str], links: set[str]
) -> None:
    start = f"{base}/" if base and not _is_absolute(spelling) else ""
    tidy = normalised(spelling)
    # Some servers remove `..` from the text first. Others leave that to the system, which follows links first.
    paths = {start + spelling, normalised(start + spelling)} if ".." in spelling else {start + spelling}
    if not is_named and _is_prose(tidy) and not (is_local and any(map(_exists, paths))):
        folder = _folder_of_prose(tidy)
        paths = {f"{start}{folder}/{_SOME_NAME}"} if folder else set()
    for path in paths:
        if is_local and _is_absolute(path):
            trail = follow(path)
            places.update((trail.target, trail.entry))
            links.update(trail.names)
        else:
            places.add(normalised(path))


def _exists(path: str) -> bool:
    return _is_absolute(path) and os.path.lexists(path)


def _is_absolute(path: str) -> bool:
    return path.startswith("/") or DRIVE.match(path) is not None


def _is_prose(text: str) -> bool:
    """Whether the text is a URL, has several lines, or ends in words rather than in a file's name."""
    if "\n" in text or _URL.match(text):
        return True
    name = text.rpartition("/")[2]
    return " " in name and not _EXTENSION.search(name) and not _is_absolute(text)


def _folder_of_prose(text: str) -> str:
    """A file may have a name that looks like prose, so the folder that such a text starts with still counts."""
    return "" if _URL.match(text) else text.partition("\n")[0].rpartition("/")[0]


class _Pattern:
    """Matches a path name by name: first a fixed folder, if there is one, and then globs."""

    def __init__(self, folder: str, globs: list[str]) -> None:
        self._folder = folder.rstrip("/").split("/") if folder else []
        self._globs = [None if each == "**" else Glob(each) for each in globs]

    def matches(self, path: str) -> bool:
        names = path.rstrip("/").split("/")
        if names[: len(self._folder)] != self._folder:
            return False
        positions = {len(self._folder)}  # How many names the pattern so far may have used up.
        for matches in self._globs:
            if matches is None:
                positions = set(range(min(positions), len(names) + 1))
            else:
                positions = {at + 1 for at in positions if at < len(names) and matches(names[at])}
            if not positions:
                return False
        return len(names) in positions


class PathGlob:
    """A glob for paths. `*` stays in one folder and matches dotfiles, and `folder/**` includes the folder itself.

    The fixed folder that it starts with may be a link. Where that led when the rule was loaded is a match. Where it
    leads later is only a doubt, so that replacing an allowed folder with a link allows nothing new.
    """

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        written = with_home(pattern)
        if os.name == "nt" or DRIVE.match(written.replace("\\", "/")):
            written = written.replace("\\", "/")
        names = normalised(written).split("/")
        fixed = next((at for at, name in enumerate(names) if is_glob(name)), len(names))
        self._folder = "/".join(names[:fixed]) or ("/" if fixed else "")
        self._globs = [each for name in names[fixed:] for each in _with_deep_stars_apart(name)]
        self._folders = {self._folder}
        self._identity: object = object()
        self._recheck_at = float("inf")
        self._update_loose_patterns()
        if _is_absolute(self._folder):
            self._follow_folder()
        self._exact = [_Pattern(folder, self._globs) for folder in self._folders]

    def judge(self, reading: PathReading) -> Verdict:
        if reading.read_at > self._recheck_at:
            self._follow_folder()
        if self._clue not in reading.searchable and not reading.is_open_ended:
            return _NO
        if reading.is_open_ended and (self._folder or not reading.places):
            return Verdict.DOUBT
        matching = [any(pattern.matches(place) for pattern in self._exact) for place in reading.places]
        if any(matching):
            return Verdict.YES if all(matching) else Verdict.DOUBT
        is_close = any(pattern.matches(name) for pattern in self._loose for name in reading.loose_names)
        return Verdict.DOUBT if is_close else _NO

    def _follow_folder(self) -> None:
        self._recheck_at = time.monotonic() + _RECHECK_SECONDS
        try:
            status = os.stat(self._folder)  # noqa: PTH116 (a Path costs more than the system call)
            identity = (status.st_dev, status.st_ino)
        except (OSError, ValueError):
            identity = None
        if identity != self._identity:
            self._identity = identity
            trail = follow(self._folder)
            self._folders |= {trail.target, trail.entry}
            self._update_loose_patterns()

    def _update_loose_patterns(self) -> None:
        folders, globs = set(map(loosely, self._folders)), list(map(loosely, self._globs))
        self._loose = [_Pattern(folder, globs) for folder in folders]
        literals = [part for each in globs if "[" not in each for part in re.split(r"[*?]", each)]
        clues = [posixpath.commonprefix(list(folders)), *(part.rstrip(". ") for part in literals if part.isascii())]
        self._clue = max(clues, key=len)
        """A text that every matching path holds."""


def _with_deep_stars_apart(name: str) -> list[str]:
    """`**.pem` crosses folders as `**/*.pem` does, and `build**` as `build*/**` does."""
    if name == "**" or "**" not in name:
        return [name]
    before = ["**"] if name.startswith("**") else []
    after = ["**"] if name.endswith("**") else []
    return [*before, re.sub(r"\*+", "*", name), *after]
