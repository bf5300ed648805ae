"""Edits JSON that may have comments, and leaves the rest of its text as it is."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

Keys = Sequence[str | int]
"""The way from the top of a document to a value."""

_BLANK = re.compile(r"(?:[ \t\r\n]+|//[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_REST_OF_LINE = re.compile(r"(?:[ \t]*(?://[^\r\n]*|/\*[^\n]*?\*/))*+[ \t]*(?=\r?\n)")
_DECODER = json.JSONDecoder()


class NotAnObject(ValueError):
    """The text is JSON, but holds a list or a single value."""


@dataclass
class _Node:
    """A value and its place in the text."""

    value: Any
    start: int
    end: int
    member_start: int = 0
    """Where the value's key starts. In a list, where the value does."""
    comma: int | None = None
    """The position of the comma that follows the value."""
    children: list[tuple[str | int, "_Node"]] = field(default_factory=list)


def _skip(text: str, position: int) -> int:
    blank = _BLANK.match(text, position)
    return blank.end() if blank else position


def _parse(text: str, start: int) -> _Node:
    closer = {"{": "}", "[": "]"}.get(text[start : start + 1])
    if closer is None:
        value, end = _DECODER.raw_decode(text, start)
        return _Node(value, start, end)
    children: list[tuple[str | int, _Node]] = []
    position = _skip(text, start + 1)
    while not text.startswith(closer, position):
        if children and children[-1][1].comma is None:
            raise json.JSONDecodeError(f"Expecting ',' or '{closer}'", text, position)
        key, value_start = _parse_key(text, position) if closer == "}" else (len(children), position)
        child = _parse(text, value_start)
        child.member_start = position
        children.append((key, child))
        position = _skip(text, child.end)
        if text.startswith(",", position):
            child.comma = position
            position = _skip(text, position + 1)
    values = {key: child.value for key, child in children}
    return _Node(values if closer == "}" else list(values.values()), start, position + 1, children=children)


def _parse_key(text: str, start: int) -> tuple[str, int]:
    """The key, and where its value starts."""
    key, end = _DECODER.raw_decode(text, start)
    colon = _skip(text, end)
    if not isinstance(key, str) or not text.startswith(":", colon):
        raise json.JSONDecodeError("Expecting a key and ':'", text, start)
    return key, _skip(text, colon + 1)


class JsonDocument:
    """A JSON object whose edits change only the text of the values concerned. Raises ValueError for other text."""

    def __init__(self, text: str) -> None:
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indented_key = re.search(r'^([ \t]+)"', text, re.MULTILINE)
        self._step = indented_key[1] if indented_key else "  "
        self._load(text if text.strip() else "{}" + self._newline)

    def repeated_keys(self) -> Iterator[str]:
        """The keys that appear twice in one object with different values. `data` has the last of each."""
        nodes = [self._root]
        for node in nodes:
            nodes += (child for _, child in node.children)
            yield from (str(key) for key, child in node.children if child.value != node.value[key])

    @property
    def data(self) -> dict[str, Any]:
        return dict(self._root.value)

    def set(self, keys: Keys, value: Any) -> None:
        """Replace or add a value, with any missing parents. The index after a list's last item appends."""
        parent, node = self._find(keys[:-1]), self._find(keys)
        if parent is None:
            self.set(keys[:-1], [value] if isinstance(keys[-1], int) else {keys[-1]: value})
        elif node is None:
            self._add(parent, keys[-1], value)
        elif node.value != value:
            has_lines = "\n" in self.text[node.start : node.end]
            self._splice((node.start, node.end, self._render(value, self._indent_at(node.start), has_lines)))

    def remove(self, keys: Keys) -> None:
        parent, node = self._find(keys[:-1]), self._find(keys)
        if parent is None or node is None:
            return
        start = len(self.text[: node.member_start].rstrip(" \t"))
        after = node.end if node.comma is None else node.comma + 1
        if self.text.endswith("\n", 0, start) and _REST_OF_LINE.match(self.text, after):
            start -= 2 if self.text.endswith("\r\n", 0, start) else 1
        cuts = [(start, node.end, "")]
        comma = parent.children[-2][1].comma if node.comma is None and len(parent.children) > 1 else node.comma
        if comma is not None:
            cuts.append((comma, comma + 1, ""))
        self._splice(*cuts)
        emptied = self._find(keys[:-1])
        if emptied and not self.text[emptied.start + 1 : emptied.end - 1].strip():
            self._splice((emptied.start + 1, emptied.end - 1, ""))

    def _add(self, parent: _Node, key: str | int, value: Any) -> None:
        label = f"{json.dumps(key, ensure_ascii=False)}: " if isinstance(key, str) else ""
        if not parent.children:
            outer = self._indent_at(parent.start)
            inner = outer + self._step
            comments = self.text[parent.start + 1 : parent.end - 1].rstrip()
            lines = [comments, inner + label + self._render(value, inner, True), outer]
            self._splice((parent.start + 1, parent.end - 1, self._newline.join(lines)))
            return
        last = parent.children[-1][1]
        after = last.end if last.comma is None else last.comma + 1
        has_lines = "\n" in self.text[parent.start : last.member_start]
        indent = self._indent_at(last.member_start)
        member = (self._newline + indent if has_lines else " ") + label + self._render(value, indent, has_lines)
        # A comment on the last member's line stays on that line.
        rest = _REST_OF_LINE.match(self.text, after)
        between = rest[0] if rest and has_lines else ""
        addition = f",{between}{member}" if last.comma is None else f"{between}{member},"
        self._splice((after, after + len(between), addition))

    def _render(self, value: Any, indent: str, has_lines: bool) -> str:
        text = json.dumps(value, indent=self._step if has_lines else None, ensure_ascii=False)
        return text.replace("\n", self._newline + indent)

    def _indent_at(self, position: int) -> str:
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return line.removesuffix(line.lstrip(" \t"))

    def _find(self, keys: Keys) -> _Node | None:
        node: _Node | None = self._root
        for key in keys:
            node = dict(node.children).get(key) if node else None
        return node

    def _splice(self, *changes: tuple[int, int, str]) -> None:
        text = self.text
        for start, end, replacement in sorted(changes, reverse=True):
            text = text[:start] + replacement + text[end:]
        self._load(text)

    def _load(self, text: str) -> None:
        self.text = text
        self._root = _parse(text, _skip(text, 0))
        if _skip(text, self._root.end) < len(text):
            raise json.JSONDecodeError("Extra data", text, self._root.end)
        if not isinstance(self._root.value, dict):
            raise NotAnObject("Expecting an object")
