"""One word of a command, as far as it is known before the shell runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

UNKNOWN = "\0"
"""Stands for any text that is computed when the line runs. No real argument can hold this character."""

_BRACE_LIST_MARK = re.compile(r",|\.\.")
_C_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|[0-7]{1,3}|.)", re.DOTALL)
_C_LETTERS = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}


@dataclass(frozen=True, slots=True)
class Word:
    """A word without its quotes, or a piece of a word."""

    text: str
    """What the command receives, with `UNKNOWN` for each computed part."""
    written: str = ""
    """The same, with the computed parts as they were written."""
    may_split: bool = False
    """Whether it may become several words, or none."""
    is_bare: bool = False
    """For a piece, whether it had no quotes, so that the shell expands its braces and file globs."""

    @property
    def is_computed(self) -> bool:
        return UNKNOWN in self.text

    @property
    def may_vanish(self) -> bool:
        return self.may_split and not self.text.strip(UNKNOWN)


ANY_WORDS = Word(UNKNOWN, may_split=True)


def quoted(text: str) -> Word:
    return Word(text, text)


def join_pieces(pieces: Sequence[Word]) -> Word:
    """The stretch from the first brace list or file glob to the last counts as computed."""
    text = "".join(piece.text for piece in pieces)
    written = "".join(piece.written for piece in pieces)
    bare = "".join(piece.text if piece.is_bare else "_" * len(piece.text) for piece in pieces)
    expanding = [found.start() for found in re.finditer(r"[*?]", bare)]
    for opener, closer in ("[]", "{}"):
        start, end = bare.find(opener), bare.rfind(closer)
        if 0 <= start < end and (opener == "[" or _BRACE_LIST_MARK.search(text, start, end)):
            expanding += [start, end]
    if expanding:
        return Word(text[: min(expanding)] + UNKNOWN + text[max(expanding) + 1 :], written, may_split=True)
    return Word(text, written, may_split=any(piece.may_split for piece in pieces))


def decode_c_string(content: str) -> Word:
    """The inside of `$'...'`. From a rare escape on, the text counts as computed."""

    def decode(escape: re.Match[str]) -> str:
        code = escape[1]
        if code[0] == "x" and len(code) > 1:
            number = int(code[1:], 16)
        elif code[0] in "01234567":
            number = int(code, 8)
        else:
            return _C_LETTERS.get(code, UNKNOWN)
        return chr(number) if number < 128 else UNKNOWN

    known, unknown, _ = _C_ESCAPE.sub(decode, content).partition(UNKNOWN)
    return Word(known + unknown, known)
