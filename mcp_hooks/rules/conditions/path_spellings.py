"""The paths that different servers may take one text to mean, before the file system is asked."""

import os
import posixpath
import re
import string
import unicodedata
from collections.abc import Callable
from urllib.parse import unquote

from mcp_hooks.config.folders import with_home

LONGEST_PATH = 4096
WRAPPING = string.whitespace + "\"'`\u00a0\ufeff"
"""What servers strip from both ends of a path."""
DRIVE = re.compile(r"[A-Za-z]:(/|$)")

_LONGEST_NAME = 255
_NEEDS_CARE = re.compile(r"[^\w./-]", re.ASCII)
_FILE_URI = re.compile(r"file:(?://([^/]*))?(.*)", re.IGNORECASE | re.DOTALL)
_HOME_VARIABLE = re.compile(r"\A(\$HOME|\$\{HOME\}|%USERPROFILE%)(?=/|\Z)")
_WINDOWS_DEVICE = re.compile(r"\A(//[?.])?/(?=[A-Za-z]:/)")


def spellings(text: str) -> set[str]:
    """Each step is one that some servers take and others do not, so the text is kept both with and without it."""
    if not _NEEDS_CARE.search(text):
        return {text}
    found = {text}
    steps: list[Callable[[str], str]] = [_unwrapped, _with_slashes, without_mention]
    for step in steps:
        found |= set(map(step, found))
    if uris := [uri for each in found if (uri := _FILE_URI.match(each))]:
        # Without its scheme, the text is also a relative path, whose `..` can lead out of the folder `file:`.
        found = {path for uri in uris for path in _paths_of_uri(uri)} | _escaping(found)
    for step in (_decoded, _decoded, _with_slashes):
        found |= set(map(step, found))
    if not os.supports_bytes_environ or any(DRIVE.match(each) for each in found):
        found = {each for each in found if "\\" not in each}  # The text is a Windows path, or this is Windows.
    return {_expanded(each.partition("\0")[0]) for each in found}


def loosely(path: str) -> str:
    """The same text for all names that some file system takes for one: by case, Unicode form or Windows' rules."""
    if not path.isascii():
        path = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", path).casefold())
    path = path.lower().removesuffix("::$data")
    if path.endswith((".", " ")) or "./" in path or " /" in path:
        return "/".join(name.rstrip(". ") or name for name in path.split("/"))
    return path


def may_shrink_to_a_path(text: str) -> bool:
    """Whether a long text may be a path that is padded, as with `./././`. Only its two ends are looked at."""
    head = text[:LONGEST_PATH].lstrip(WRAPPING)
    if not head or head[:5].lower() == "file:":
        return True
    tail = text[-4 * LONGEST_PATH :].strip(WRAPPING)
    for spelling in {tail, _with_slashes(_decoded(tail))}:
        kept = posixpath.normpath(spelling.replace("\0", " ")).lstrip("./")
        if len(kept) <= LONGEST_PATH and max(map(len, kept.split("/"))) <= _LONGEST_NAME:
            return True
    return False


def without_mention(text: str) -> str:
    """Gemini CLI drops every NUL, and takes `@file` and `@/file` for `file`, as users write it in a prompt."""
    return re.sub(r"\A@/*", "", text.replace("\0", ""))


def _unwrapped(text: str) -> str:
    return text.strip(WRAPPING)


def _with_slashes(text: str) -> str:
    return text.replace("\\", "/")


def _decoded(text: str) -> str:
    return unquote(text)


def _escaping(uris: set[str]) -> set[str]:
    return {uri for uri in uris if "file:" not in posixpath.normpath(uri).lower()}


def _paths_of_uri(uri: re.Match[str]) -> set[str]:
    host, path = uri[1] or "", uri[2]
    # A URL parser drops tabs, line breaks, the query and the fragment. A server that only cuts off `file://` does not.
    parsed = re.split(r"[?#]", re.sub(r"[\t\r\n]", "", path), maxsplit=1)[0]
    paths = {path, parsed}
    return paths if host.lower() in ("", "localhost") else paths | {host + each for each in paths}


def _expanded(text: str) -> str:
    text = _WINDOWS_DEVICE.sub("", _HOME_VARIABLE.sub("~", text))
    try:
        return with_home(text).replace(os.sep, "/")
    except ValueError:  # What follows the `~` cannot be a user's name.
        return text
