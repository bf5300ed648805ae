"""A call's arguments as a person reads them: each value as plain text, with nothing left out and nothing invisible."""

import json
import re
import unicodedata
from typing import Any, NamedTuple

LINE_END = re.compile(r"\r?\n")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_$-]+")
_UNUSUAL_CHARACTER = re.compile(r"[^\t\x20-\x7e]")
# These are letters, marks and symbols to Unicode, but fonts draw nothing for them: fillers and variation selectors.
_BLANK_CHARACTER = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U000e0100-\U000e01ef]"
)
_JOINERS, _PRESENTATIONS, _KEYCAP = "\u200c\u200d", "\ufe0e\ufe0f", "\u20e3"
# The flags of England, Scotland and Wales are spelt in tag characters, which could otherwise hide any text.
_FLAGS = re.compile(
    "|".join(
        "\U0001f3f4" + "".join(chr(0xE0000 + ord(each)) for each in f"{code}\x7f")
        for code in ("gbeng", "gbsct", "gbwls")
    )
)


class Piece(NamedTuple):
    """A run of visible text, or the code point of one hidden character."""

    text: str
    hidden_name: str | None = None
    """Unicode's name for the hidden character. None for visible text."""


class Argument(NamedTuple):
    """One value among the arguments, at any depth."""

    name: str
    """Where the value is, such as `edits[0].newText`. `path` has the same in pieces, as `lines` has `text`."""
    text: str
    path: list[Piece]
    lines: list[list[Piece]]
    is_text: bool
    """False for a number, a boolean, null, and whatever is empty. Those are shown as JSON."""
    hidden_count: int


def flattened(arguments: Any) -> list[Argument]:
    """List every value in the order in which it was sent. A stack replaces recursion, so that any depth works."""
    found = []
    stack: list[tuple[str, Any]] = [] if arguments in ({}, None) else [("", arguments)]
    while stack:
        path, value = stack.pop()
        if value and isinstance(value, dict):
            stack += [(_path_of_key(path, key), child) for key, child in reversed(value.items())]
        elif value and isinstance(value, list):
            stack += reversed([(f"{path}[{index}]", child) for index, child in enumerate(value)])
        else:
            found.append(_argument(path, value))
    return found


def pieces(line: str) -> list[Piece]:
    """Split one line at each character that is invisible, passes for a space, or changes the direction of text."""
    if line.isascii() and line.isprintable():  # This halves the time for a file of thousands of lines.
        return [Piece(line)]
    found, start = [], 0
    for match in _UNUSUAL_CHARACTER.finditer(line):
        character = match[0]
        if (character.isprintable() and not _BLANK_CHARACTER.match(character)) or _is_part_of_a_sign(
            line, match.start()
        ):
            continue
        found.append(Piece(line[start : match.start()]))
        found.append(Piece(f"U+{ord(character):04X}", unicodedata.name(character, "unprintable character").lower()))
        start = match.end()
    return [*found, Piece(line[start:])]


def _is_part_of_a_sign(line: str, index: int) -> bool:
    """Whether an invisible character only shapes its neighbours, as in emoji, Persian and the scripts of India."""
    character, before, after = line[index], line[index - 1 : index], line[index + 1 : index + 2]
    follows_a_sign = not before.isascii() and before.isprintable()
    if character in _PRESENTATIONS:
        return (follows_a_sign and not _BLANK_CHARACTER.match(before)) or (before.isprintable() and after == _KEYCAP)
    if character in _JOINERS:
        return follows_a_sign and not (after.isascii() and after.isalnum())
    return any(flag.start() < index < flag.end() for flag in _FLAGS.finditer(line, max(0, index - 6), index + 7))


def _path_of_key(parent: str, key: str) -> str:
    """Quote an unusual key, so that the key `a.b` cannot pass for the key `b` inside `a`."""
    if not _PLAIN_NAME.fullmatch(key):
        return f"{parent}[{json.dumps(key, ensure_ascii=False)}]"
    return f"{parent}.{key}" if parent else key


def _argument(path: str, value: Any) -> Argument:
    is_text = isinstance(value, str) and value != ""
    text = value if is_text else json.dumps(value)
    path_pieces, lines = pieces(path), [pieces(line) for line in LINE_END.split(text)]
    hidden_count = sum(piece.hidden_name is not None for line in (path_pieces, *lines) for piece in line)
    return Argument(path, text, path_pieces, lines, is_text, hidden_count)
