"""What it means for an event to contain a text, and the fragments ("grams") by which the index finds such events."""

import re
import zlib
from collections.abc import Iterator
from typing import Any

from mcp_hooks._util.json import to_json

_WORD = re.compile(r"[0-9a-z\x80-\U0010ffff]+")
_CONTEXT = 40
_HASHED_GRAMS = 1 << 16


class SearchText:
    """A text to look for in events' JSON, in any letter case, and anywhere within a word."""

    def __init__(self, text: str) -> None:
        self.grams = grams(text)
        """Every event that contains the text has all of these. A very short text has none."""
        self._text = text
        self._as_typed = _fold(text)
        self._as_stored = _fold(to_json(text)[1:-1])  # JSON escapes backslashes, quotes and line breaks.

    def is_in(self, json_text: str) -> bool:
        folded = _fold(json_text)
        return self._as_stored in folded or self._as_typed in folded

    def excerpt(self, data: dict[str, Any]) -> dict[str, str] | None:
        """The first `field` that has the text, with that `text` as it stands, and a little `before` and `after`."""
        for field, value in _texts_in(data):
            if found := re.search(re.escape(self._text), value, re.IGNORECASE):
                start, end = max(0, found.start() - _CONTEXT), found.end() + _CONTEXT
                before, after = "…" * (start > 0) + value[start : found.start()], value[found.end() : end]
                return {"field": field, "before": before, "text": found[0], "after": after + "…" * (end < len(value))}
            if self.is_in(to_json({field: value})):
                return {"field": field, "before": "", "text": "", "after": value[: 2 * _CONTEXT]}
        return None


def _texts_in(value: Any, field: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts_in(item, f"{field}.{key}" if field else str(key))
    else:
        yield field, value if isinstance(value, str) else to_json(value)


def grams(text: str) -> set[str]:
    """Every three neighbouring characters of each word. The stored index depends on this definition."""
    found: set[str] = set()
    for word in set(_WORD.findall(_fold(text))):
        if word.isascii():
            found.update([word[start : start + 3] for start in range(len(word) - 2)])
        else:
            found.update(_grams_beyond_ascii(word))
    return found


def _grams_beyond_ascii(word: str) -> set[str]:
    """Also takes one and two characters, which are whole words in Chinese and Japanese."""
    pieces = {word[start : start + size] for size in (1, 2, 3) for start in range(len(word) - size + 1)}
    found = {piece for piece in pieces if piece.isascii() and len(piece) == 3}
    # Hashing bounds the number of grams, and keeps the engines' own ideas of letters out of the index.
    hashes = {zlib.crc32(piece.encode(errors="replace")) for piece in pieces if not piece.isascii()}
    return found | {f"u{number % _HASHED_GRAMS:04x}" for number in hashes}


def _fold(text: str) -> str:
    # Turkish pairs the dotted and the dotless i differently from other languages, so all of them count as one letter.
    return text.casefold().replace("\u0307", "").replace("\u0131", "i")
