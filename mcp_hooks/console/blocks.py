"""A call's arguments as blocks of HTML: an edit or a patch as a diff, and a long value with a short preview."""

import os
import re
from collections.abc import Iterator
from html import escape
from itertools import groupby, islice
from typing import Any, NamedTuple

from markupsafe import Markup

from mcp_hooks.console.arguments import LINE_END, Argument, Piece, flattened, pieces

_OLD_TEXT = re.compile(r"old(_string|_str|_text|String|Text)$")
_PATCH = re.compile(r"^(\*\*\* Begin Patch|@@ -\d+(,\d+)? \+\d+(,\d+)? @@)", re.MULTILINE)
_PATCH_HEADER = re.compile(r"\s*\*\*\* |@@|diff --git |(---|\+\+\+) (a/|b/|/)")
_DELETION = re.compile(r"^[ \t]*\*\*\* Delete File:(.+)|^--- (?:a/)?(.+)\n\+\+\+ /dev/null", re.MULTILINE)
_WORD = re.compile(r"\w+|\s+|[^\w\s]+")
_PREVIEW_LINES = 12
_PREVIEW_CHARACTERS = 1000
_CONTEXT_LINES = 2
_LONGEST_RUN = 3
_CHANGED_LINE_WIDTH = 160
_BEFORE_CHANGE = 40
_MOST_WORDS_COMPARED = 2000


class Line(NamedTuple):
    """One line of a block."""

    kind: str
    """`removed`, `added`, `header`, or empty."""
    text: str
    html: str
    changed_at: int = 0
    """Where it first differs from the line that it replaces, or is replaced by."""


_GAP = Line("header", "", "…")


class Block(NamedTuple):
    """One value, or the two texts of an edit."""

    label: Markup
    note: str
    style: str
    """`lines` has line numbers, `diff` has signs, and a single line has neither."""
    whole: Markup
    preview: Markup | None
    """Set if the block is long, and so is folded."""


class Shown(NamedTuple):
    """All the arguments of one call."""

    blocks: list[Block]
    hidden_count: int
    deleted_files: list[Markup]


def shown(arguments: Any) -> Shown:
    values = flattened(arguments)
    texts = {each.name: each for each in values if each.is_text or each.text == '""'}
    new_of = {name: texts[new] for name in texts if (new := _OLD_TEXT.sub(r"new\1", name)) != name and new in texts}
    paired = {each.name for each in new_of.values()}
    blocks = [
        _edit(each, new_of[each.name]) if each.name in new_of else _value(each)
        for each in values
        if each.name not in paired
    ]
    written = {"content", *new_of, *paired}  # A patch that is only written to a file deletes nothing.
    patches = [each.text for each in values if each.name not in written and _PATCH.search(each.text)]
    deleted = [Markup(_marked((one or other).strip())) for patch in patches for one, other in _DELETION.findall(patch)]
    return Shown(blocks, sum(each.hidden_count for each in values), deleted)


def _value(value: Argument) -> Block:
    texts = LINE_END.split(value.text)
    note = "JSON" if not value.is_text else f"{len(texts):,} lines" if texts[1:] else ""
    note += ", CRLF" if "\r\n" in value.text else ""
    if _PATCH.search(value.text):
        lines = list(map(_patch_line, texts))
        # A shell command may hold a patch too, and what stands before that may be why it needs approval.
        gist = _changes_in(lines) if lines[0].kind == "header" else _start_of(lines)
        return _block(_html(value.path), note, "patch", lines, gist)
    lines = [Line("", text, _html(line)) for text, line in zip(texts, value.lines, strict=True)]
    return _block(_html(value.path), note, "lines" if texts[1:] else "", lines, _start_of(lines))


def _patch_line(text: str) -> Line:
    if _PATCH_HEADER.match(text):
        return Line("header", text, _marked(text))
    tag, kind = {"-": ("del", "removed"), "+": ("ins", "added")}.get(text[:1], ("", ""))
    return Line(kind, text, f"<{tag}>{_marked(text)}</{tag}>" if tag else _marked(text))


def _edit(old: Argument, new: Argument) -> Block:
    before, after = (each.text if each.is_text else "" for each in (old, new))
    # Where only one side has CRLF, that is a change, and the carriage returns are shown.
    if all(text.count("\r\n") == text.count("\n") for text in (before, after)):
        before, after = before.replace("\r\n", "\n"), after.replace("\r\n", "\n")
    old_lines, new_lines = (text.replace("\r\n", "\u240d\n").split("\n") if text else [] for text in (before, after))
    lines = list(_compared(old_lines, new_lines))
    added, removed = (sum(line.kind == kind for line in lines) for kind in ("added", "removed"))
    label = f"{_html(old.path)} → {_marked(new.name.rpartition('.')[2])}"
    return _block(label, f"+{added:,} \u2212{removed:,} lines", "diff", lines, _changes_in(lines))


def _changes_in(lines: list[Line]) -> Iterator[Line]:
    """The start of each change, so that much that is removed does not hide what is added."""
    changed = [index for index, line in enumerate(lines) if line.kind]
    near = {index + step for index in changed for step in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
    gist = (
        line if index in near else _GAP
        for index, line in enumerate(lines)
        if index in near or index - 1 in near or index == 0
    )
    for kind, group in groupby(gist, lambda line: line.kind):
        run = list(group)
        if kind in ("removed", "added") and len(run) > _LONGEST_RUN + 1:
            run = [*run[:_LONGEST_RUN], _GAP]
        yield from (_cut(line, _CHANGED_LINE_WIDTH) for line in run)


def _start_of(lines: list[Line]) -> Iterator[Line]:
    room = _PREVIEW_CHARACTERS
    for line in lines:
        yield _cut(line, room)
        if (room := room - len(line.text)) <= 0:
            return


def _cut(line: Line, width: int) -> Line:
    if len(line.text) <= width:
        return line
    start = max(0, line.changed_at - _BEFORE_CHANGE)
    before, after = "…" * (start > 0), "…" * (start + width < len(line.text))
    return line._replace(html=before + _marked(line.text[start : start + width]) + after)


def _compared(old: list[str], new: list[str]) -> Iterator[Line]:
    # difflib can take seconds for thousands of lines, and would hold up the server.
    from rapidfuzz.distance import Levenshtein

    for step in Levenshtein.opcodes(old, new):
        gone, come = old[step.src_start : step.src_end], new[step.dest_start : step.dest_end]
        if step.tag == "equal":
            yield from (Line("", text, _marked(text)) for text in gone)
        elif step.tag == "replace":
            pairs = [_replaced(one, other) for one, other in zip(gone, come, strict=True)]
            yield from (removed for removed, _ in pairs)
            yield from (added for _, added in pairs)
        else:
            yield from (Line("removed", text, f"<del>{_marked(text)}</del>") for text in gone)
            yield from (Line("added", text, f"<ins>{_marked(text)}</ins>") for text in come)


def _replaced(old: str, new: str) -> tuple[Line, Line]:
    before, after = _changed_words(old, new)
    changed_at = len(os.path.commonprefix([old, new]))  # noqa: RUF071 (no paths)
    return Line("removed", old, before, changed_at), Line("added", new, after, changed_at)


def _changed_words(old: str, new: str) -> tuple[str, str]:
    """Two versions of a line, with what differs in `<del>` and in `<ins>`."""
    from rapidfuzz.distance import Levenshtein

    words = _WORD.findall(old), _WORD.findall(new)
    if max(map(len, words)) > _MOST_WORDS_COMPARED or not (old + new).replace("\t", "").isprintable():
        return f"<del>{_marked(old)}</del>", f"<ins>{_marked(new)}</ins>"
    before = after = ""
    for step in Levenshtein.opcodes(*words):
        gone = _marked("".join(words[0][step.src_start : step.src_end]))
        come = _marked("".join(words[1][step.dest_start : step.dest_end]))
        before += gone if step.tag == "equal" or not gone else f"<del>{gone}</del>"
        after += come if step.tag == "equal" or not come else f"<ins>{come}</ins>"
    return before, after


def _block(label: str, note: str, style: str, lines: list[Line], gist: Iterator[Line]) -> Block:
    """The preview is the start of `gist`. Each line's `html` has been escaped."""

    def joined(some: list[Line]) -> Markup:
        return Markup(
            "".join(f'<span class="{line.kind}">{line.html}\n</span>' for line in some) if style else some[0].html
        )

    if len(lines) <= _PREVIEW_LINES + 2 and sum(len(line.text) for line in lines) <= _PREVIEW_CHARACTERS:
        return Block(Markup(label), note, style, joined(lines), None)
    return Block(Markup(label), note, style, joined(lines), joined(list(islice(gist, _PREVIEW_LINES))))


def _marked(text: str) -> str:
    return escape(text) if text.isascii() and text.isprintable() else _html(pieces(text))


def _html(parts: list[Piece]) -> str:
    return "".join(f'<mark title="{escape(name)}">{text}</mark>' if name else escape(text) for text, name in parts)
