"""Picks out of a call with very many texts, such as rows for a database, the few that a condition could hold for."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from mcp_hooks.rules.conditions.path_spellings import loosely

FROM_TEXTS = 500
"""Up to this many texts, each is read in full."""

_NAMES_NO_DATA = re.compile(r"(path|file|dir|directory|cwd|command|cmd|script)s?$", re.IGNORECASE)
# What a shell computes, an absolute path and an international host name can mean more than their letters show.
_MAY_MEAN_MORE = re.compile(r"""\$[({'"A-Za-z_]|`|^[\s"'@]*([/~]|file:)|^[^\s@]*[^\0-\x7f][^\s@]*\.\S""", re.IGNORECASE)
_QUOTING = dict.fromkeys(map(ord, "\\'\"\0\t\r"))


def texts_in(arguments: Any) -> Iterator[tuple[str, str]]:
    """Every string at any depth, with the name that it stands under. Some tools have paths as keys, too."""
    pending: list[tuple[str, Any]] = [("", arguments)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, dict):
            if value is not arguments:
                yield from (("", name) for name in value if not name.isidentifier())
            pending += value.items()
        elif isinstance(value, list):
            pending += ((key, item) for item in value)


class Bulk:
    """A text is passed over only if it is plain data that lacks a word which every match must hold."""

    def __init__(self, texts: Iterable[tuple[str, str]]) -> None:
        self._texts = list(texts)
        keys = {key for key in {key for key, _ in self._texts} if _NAMES_NO_DATA.search(key)}
        self._not_plain = [(key, text) for key, text in self._texts if key in keys or _MAY_MEAN_MORE.search(text)]
        self._all = _flattened("\n".join(text for _, text in self._texts))

    def holding(self, clues: Iterable[str]) -> list[tuple[str, str]]:
        """The texts that are not plain, and those that hold one of these words."""
        present = [clue for clue in map(_flattened, clues) if clue in self._all]
        found = [each for each in self._texts if any(map(_flattened(each[1]).__contains__, present))] if present else []
        return list(dict.fromkeys([*self._not_plain, *found]))

    def suspects(self, written: Any) -> list[str] | None:
        """The texts for which a rule's condition may hold. None if that cannot be told without judging each."""
        match written:
            case list(choices):
                found = [self.suspects(choice) for choice in choices]
                return None if None in found else list(dict.fromkeys(text for each in found for text in each or ()))
            case {"regex": patterns}:
                searches = [re.compile(pattern).search for pattern in _as_list(patterns)]
                return [text for search in searches for _, text in self._texts if search(text)]
            case {"command": patterns}:
                clues = [_longest_word(pattern.split()[0]) for pattern in _as_list(patterns)]
            case {"path": patterns} | {"host": patterns} | str(patterns):
                clues = [_longest_word(pattern) for pattern in _as_list(patterns)]
            case _:
                return None
        return [text for _, text in self.holding(clues)] if all(clues) else None


def _as_list(patterns: str | list[str]) -> list[str]:
    return [patterns] if isinstance(patterns, str) else patterns


def _longest_word(pattern: str) -> str:
    """Empty for an IP address, which has many spellings."""
    words = re.split(r"\[.*\]|[*?/\\~:]", pattern)
    return max((word.rstrip(". ") for word in words if re.search("[g-z]", word.lower())), key=len, default="")


def _flattened(text: str) -> str:
    return loosely(unquote(unquote(text)).translate(_QUOTING))
