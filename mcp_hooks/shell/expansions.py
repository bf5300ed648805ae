"""Reads words: takes off their quotes, and hands the commands inside their substitutions to the line's reader."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Protocol

from tree_sitter import Node

from mcp_hooks.shell.syntax import Misread, text_of
from mcp_hooks.shell.words import UNKNOWN, Word, decode_c_string, join_pieces, quoted

_BARE = ("word", "number", "variable_name", "extglob_pattern", "brace_expression")
_EXPANSIONS = ("simple_expansion", "expansion", "arithmetic_expansion", "command_substitution", "process_substitution")
_VARIABLE = re.compile(r"\$(\w+|[-@*#?$!])")
_PLAIN_PARAMETER = re.compile(r"\$\{#?(\w+|[-@*#?$!])(\[[@*\d]\])?(\}$|:?[-+?]|[#%/^,]|:[\d: -]+\}$)")
_BACKQUOTED = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_SPECIAL_IN_TEXT = re.compile(rf"\\[$`\\\n]|`|\$[({{\[]|{_VARIABLE.pattern}")
_CLOSERS = {"$(": ")", "${": "}", "$[": "]"}
# Bash runs the substitution in a text such as `a[$(date)]` when it takes that text as a number or a variable's name.
_SUBSCRIPT_WITH_COMMAND = re.compile(r"\w\[[^\]\[]*(\$\(|`)")


class Line(Protocol):
    """The reader of the line that the words are in."""

    has_other_effects: bool

    def script(self, script: str) -> None: ...

    def statement(self, node: Node) -> None: ...

    def parsed(self, script: str) -> AbstractContextManager[Node]: ...


class WordReader:
    """Turns nodes of the tree into words."""

    def __init__(self, line: Line) -> None:
        self._line = line

    def read(self, nodes: Sequence[Node]) -> Word:
        pieces = list(self._pieces(nodes))
        if any(piece.is_bare and piece.text.endswith("$") for piece in pieces[:-1]):
            raise Misread
        word = join_pieces(pieces)
        if _SUBSCRIPT_WITH_COMMAND.search(word.text):
            self._line.script(UNKNOWN)
        return word

    def expand_text(self, text: str) -> str:
        """For text in which only `$`, backquotes and backslashes are special. The grammar misses commands there."""
        expanded, place = [], 0
        while found := _SPECIAL_IN_TEXT.search(text, place):
            expanded += [text[place : found.start()], found[0][1] if found[0][0] == "\\" else UNKNOWN]
            place = found.end()
            if found[0] == "`":
                place = self._backquoted(text, found.start())
            elif found[0] in _CLOSERS:
                place = self._bracketed(text, found.start(), _CLOSERS[found[0]])
        return "".join([*expanded, text[place:]])

    def arithmetic(self, expression: str) -> None:
        # Arithmetic can assign to a variable, and evaluates whatever a variable holds.
        self._line.has_other_effects |= re.search(r"[A-Za-z_$`]", expression) is not None
        self.expand_text(expression)

    def _pieces(self, nodes: Sequence[Node]) -> Iterator[Word]:
        if any(left.end_byte != right.start_byte for left, right in pairwise(nodes)):
            raise Misread
        for node in nodes:
            text = text_of(node)
            if node.type in ("command_name", "concatenation"):
                yield from self._pieces(node.children)
            elif node.type == "raw_string":
                yield quoted(text[1:-1])
            elif node.type == "ansi_c_string" and re.fullmatch(r"\$'(?:[^'\\]|\\.)*+'", text, re.DOTALL):
                yield decode_c_string(text[2:-1])
            elif node.type == "string":
                yield from self._double_quoted(node)
            elif node.type in _EXPANSIONS:
                self._expansion(node)
                yield Word(UNKNOWN, text, may_split=True)
            elif node.type in _BARE or not node.is_named:
                yield from _bare(text)
            else:
                raise Misread

    def _double_quoted(self, node: Node) -> Iterator[Word]:
        source, place = node.text or b"", 1
        for child in node.children:
            if child.type in _EXPANSIONS:
                # The grammar counts the blanks before an expansion as part of it.
                written = (child.text or b"").lstrip()
                end = child.end_byte - node.start_byte
                yield _in_double_quotes(source[place : end - len(written)])
                self._expansion(child)
                is_list = child.type.endswith("expansion") and b"@" in written
                yield Word(UNKNOWN, written.decode(errors="replace"), may_split=is_list)
                place = end
        yield _in_double_quotes(source[place:-1])

    def _expansion(self, node: Node) -> None:
        text = text_of(node).lstrip()
        if node.type == "simple_expansion":
            if not _VARIABLE.fullmatch(text):
                raise Misread
        elif node.type == "expansion":
            self._parameter(text)
        elif text.startswith(("$((", "$[")):
            if node.type != "arithmetic_expansion" and not re.fullmatch(r"\$\(\([\w +*/%$-]*\)\)", text):
                raise Misread
            self.arithmetic(text[2:])
        elif text.startswith("`"):
            if self._backquoted(text, 0) != len(text):
                raise Misread
        else:
            self._line.statement(node)

    def _parameter(self, text: str) -> None:
        """`${...}`. Some forms evaluate a variable's value, and quotes make it unclear where the braces end."""
        inside = text[2:-1]
        is_unbalanced = inside.count('"') % 2 or inside.count("${") != inside.count("}")
        if is_unbalanced or re.search(r"^[\s|]|^!(?!\w+\[[@*]\]$)|@P$|'|[<>]\(|\\$", inside):
            raise Misread
        self._line.has_other_effects |= _PLAIN_PARAMETER.match(text) is None
        self.expand_text(inside)

    def _backquoted(self, text: str, start: int) -> int:
        """Reads the script that starts here, and returns where it ends."""
        found = _BACKQUOTED.match(text, start)
        if not found or '\\"' in found[1]:
            raise Misread
        self._line.script(re.sub(r"\\([$`\\])", r"\1", found[1]))
        return found.end()

    def _bracketed(self, text: str, start: int, closer: str) -> int:
        """Reads the expansion that starts here, which ends at the first closing bracket with which it parses."""
        end = start
        while end := text.find(closer, end) + 1:
            with self._line.parsed(f'"{text[start:end]}"') as root:
                node = root.named_descendant_for_byte_range(1, root.end_byte - 1)
                if node and not root.has_error and node.type in _EXPANSIONS:
                    self._expansion(node)
                    return end
        raise Misread


def _bare(text: str) -> Iterator[Word]:
    for place, part in enumerate(re.split(r"\\(.)", text, flags=re.DOTALL)):
        if place % 2:
            yield quoted(part)
        elif re.search(r"""[ \t\n`'"\\;&|<>()]|\$[\w{\[@*#?$!-]""", part):
            raise Misread
        elif part:
            yield Word(part, part, is_bare=True)


def _in_double_quotes(source: bytes) -> Word:
    text = source.decode(errors="replace")
    if re.search(r"""[`"\\]|\$[\w({\[@*#?$!-]""", re.sub(r"\\.", " ", text, flags=re.DOTALL)):
        raise Misread
    return quoted(re.sub(r'\\([$`"\\])', r"\1", text))
