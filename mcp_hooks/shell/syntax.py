"""Parses a script with tree-sitter, and checks the places where that grammar is known to differ from bash."""

import re
import time
from collections.abc import Iterator
from uuid import uuid4

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_CHUNK_BYTES = 256
_MOST_PIPES = 1000
_QUOTED_DOCUMENT = re.compile(r"""<<(-?)[ \t]*(?:'([\w .!-]+)'|"([\w .!-]+)"|\\([\w.!-]+))[^\n]*\n""")
_LONG_DOCUMENT = 1000

# These limits keep one line from stalling other callers.
MOST_CHARACTERS = 65_536
MOST_PROCESSOR_SECONDS = 0.25


class Misread(Exception):
    """The tree may not be what a shell makes of the text."""


class PastLimit(Misread):
    """The line is not read to its end. The message names the limit."""


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def parse(script: str, deadline: float) -> tuple[bytes, Node]:
    """Continued lines are joined first, since the grammar takes a continuation for a space and bash does not."""
    source = script.encode(errors="replace")
    root = _tree_of(source, deadline)
    joints = list(_continuations(source, root))
    if not joints:
        return source, root
    starts = [0, *(joint + 2 for joint in joints)]
    source = b"".join(source[start:end] for start, end in zip(starts, [*joints, len(source)], strict=True))
    root = _tree_of(source, deadline)
    moved_joints = [joint - 2 * count for count, joint in enumerate(joints)]
    if list(_continuations(source, root)) or any(_is_verbatim(root, joint - 1, joint + 1) for joint in moved_joints):
        raise Misread
    return source, root


def without_long_documents(script: str, documents: dict[str, str], deadline: float) -> str:
    """A quoted here-document is only data, so it counts against no limit.

    Each long one's body is replaced by a line that stands for it, which becomes its key in `documents`.
    """
    parts, stand_ins, position, searched_to = [], {}, 0, 0
    while len(script) > _LONG_DOCUMENT and (header := _QUOTED_DOCUMENT.search(script, searched_to)):
        delimiter, indent = header[2] or header[3] or header[4], "\t*" if header[1] else ""
        end = re.compile(rf"^{indent}{re.escape(delimiter)}$", re.MULTILINE).search(script, header.end())
        if not end:
            break
        searched_to = end.end()
        if end.start() - header.end() > _LONG_DOCUMENT:
            stand_in, body = f"{uuid4().hex}\n", script[header.end() : end.start()]
            stand_ins[stand_in] = re.sub(r"(?m)^\t+", "", body) if indent else body
            parts += [script[position : header.end()], stand_in]
            position = end.start()
    short = "".join([*parts, script[position:]])
    if not stand_ins or len(short) > MOST_CHARACTERS:
        return script
    # What looks like a here-document may stand in a string or a comment, and then its lines are commands.
    source, root = parse(short, deadline)
    for stand_in in stand_ins:
        start = source.find(stand_in[:-1].encode())
        node = root.descendant_for_byte_range(start, start + 1)
        if not (node and node.type == "heredoc_body" and _is_verbatim(root, start, start + 1)):
            return script
    documents |= stand_ins
    return short


def links_of_chain(node: Node) -> list[Node]:
    """The commands of `a && b || c`. The grammar nests them, and a long chain would overflow the stack."""
    links: list[Node] = []
    while node.type == "list":
        node, *others = node.named_children
        links += reversed(others)
    return [node, *reversed(links)]


def _tree_of(source: bytes, deadline: float) -> Node:
    """Recovering from errors takes the parser quadratic time, so a long text gets a trial that ends at the deadline."""

    def next_chunk(offset: int, _: object) -> bytes:
        return source[offset : offset + _CHUNK_BYTES] if time.thread_time() < deadline else b""

    # A long unfinished pipeline is slow only after its last byte is read, where the trial cannot end it.
    if source.count(b"|") - 2 * source.count(b"||") > _MOST_PIPES:
        raise PastLimit(f"{_MOST_PIPES:,} pipes")
    if len(source) > _CHUNK_BYTES:
        Parser(_BASH).parse(next_chunk)
    if time.thread_time() >= deadline:
        raise PastLimit(f"{MOST_PROCESSOR_SECONDS} s of parsing")
    return Parser(_BASH).parse(source).root_node


def _continuations(source: bytes, root: Node) -> Iterator[int]:
    for escape in _ESCAPE.finditer(source):
        if escape[0] == b"\\\n" and not _is_verbatim(root, escape.start(), escape.start() + 1):
            yield escape.start()


def _is_verbatim(root: Node, start: int, end: int) -> bool:
    node = root.descendant_for_byte_range(max(start, 0), end)
    if node is None or node.type not in ("raw_string", "ansi_c_string", "comment", "heredoc_body"):
        return False
    # Bash joins the lines of backquotes and of an unquoted here-document before it looks at any quotes inside.
    outer: Node | None = root
    while outer:
        if outer.type == "command_substitution" and text_of(outer).lstrip().startswith("`"):
            return False
        if outer.type == "heredoc_body" and outer.parent:
            return is_quoted(child_of(outer.parent, "heredoc_start"))
        outer = None if outer == node else outer.child_with_descendant(node)
    return True


def child_of(node: Node, kind: str) -> Node:
    for child in node.children:
        if child.type == kind:
            return child
    raise Misread


def is_quoted(delimiter: Node) -> bool:
    return text_of(delimiter).startswith(("'", '"', "\\"))


def check_gaps(source: bytes, nodes: list[Node], start: int, end: int, blanks: bytes) -> None:
    """Whatever the grammar skipped between the nodes must be blank for bash too."""
    for node in nodes:
        if source[start : node.start_byte].strip(blanks):
            raise Misread
        start = node.end_byte
    if source[start:end].strip(blanks):
        raise Misread


def here_document(source: bytes, redirect: Node) -> str:
    """The document's text. The grammar must have ended it at the line where bash does."""
    start, body, end = (child_of(redirect, f"heredoc_{part}") for part in ("start", "body", "end"))
    written = re.fullmatch(r"""\\?([\w.!-]+)|'([\w .!-]+)'|"([\w .!-]+)\"""", text_of(start))
    if not written or not body.prev_sibling or source[start.end_byte : start.end_byte + 1] not in b" \t\n":
        raise Misread
    header_end = source.find(b"\n", body.prev_sibling.end_byte)
    if header_end < 0 or header_end != source.find(b"\n", start.end_byte):
        raise Misread
    check_gaps(source, [], body.prev_sibling.end_byte, header_end, b" \t")
    lines = source[header_end + 1 : end.end_byte].decode(errors="replace").split("\n")
    if any(child.type == "<<-" for child in redirect.children):
        lines = [line.lstrip("\t") for line in lines]
    delimiter = written[written.lastindex or 0]
    if lines[-1] != delimiter or delimiter in lines[:-1] or source[end.end_byte : end.end_byte + 1] not in b"\n)":
        raise Misread
    return "".join(f"{line}\n" for line in lines[:-1])
