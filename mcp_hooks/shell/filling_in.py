"""Works out what the words of a command become, as far as the line itself tells."""

import re
from collections.abc import Callable, Iterator, Sequence

from tree_sitter import Node

from mcp_hooks.shell.steps import UNSET, Text, sources_of
from mcp_hooks.shell.syntax import text_of
from mcp_hooks.shell.words import UNKNOWN, decode_c_string

_MOST_WORDS = 64
_LONGEST_VALUE = 100_000
_PARAMETER = re.compile(
    r"\$\{?(?P<name>\w+|[@*])(?:\[[@*]\])?(?:(?P<operator>:?[-=?]|%/)(?P<default>.*))?\}?", re.DOTALL
)
_IN_PLAIN_TEXT = re.compile(r"\\([$`\\\"])|\$\w+|\$\{\w+\}")
_PLAIN_WORD = re.compile(r"[\w./:@+-]+")
_BRACE_LIST = re.compile(r"(?<!\$)\{([^{}\s]*,[^{}\s]*)\}")
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "process_substitution", "arithmetic_expansion")


class Filler:
    """Fills in variables, `~`, brace lists and substitutions. Globs are left as they are."""

    def __init__(self, variables: dict[str, str], output_of: Callable[[Node], str]) -> None:
        self.variables = variables
        self._output_of = output_of

    def words(self, nodes: Sequence[Node]) -> list[str]:
        groups: list[list[Node]] = []
        for node in nodes:  # Nodes with no space between them are one word, even where the grammar lists them apart.
            if groups and groups[-1][-1].end_byte == node.start_byte:
                groups[-1].append(node)
            else:
                groups.append([node])
        return [word for group in groups for word in self._words_of(group)]

    def value(self, node: Node) -> Text:
        """The node as one text, as on the right of an assignment."""
        if node.type == "array":
            return Text.joined(self.words(node.named_children), "\n")
        return self._with_home(Text.joined(text for text, _ in self._pieces([node])), node)

    def plain_text(self, text: str) -> Text:
        """For the body of a here-document, or a default value."""
        return Text(_IN_PLAIN_TEXT.sub(lambda found: found[1] or self._parameter(found[0]), text))

    def _words_of(self, nodes: Sequence[Node]) -> list[str]:
        if len(nodes) == 1 and _PLAIN_WORD.fullmatch(text := text_of(nodes[0])):  # As most words are.
            return [text]
        pieces = list(self._pieces(nodes))
        words: list[list[str]] = [[]]
        for text, is_split in pieces:
            first, *others = _split(text) if is_split else [text]
            words[-1].append(first)
            words += [[other] for other in others]
        joined = [Text.joined(parts) for parts in words]
        if any(node.type in ("concatenation", "word") and "," in text_of(node) for node in nodes):
            joined = [Text(each, word.sources) for word in joined for each in _braces_expanded(word)]
        return [self._with_home(word, nodes[0]) for word in joined if word or not any(split for _, split in pieces)]

    def _with_home(self, word: Text, node: Node) -> Text:
        written = text_of(node)
        if written.startswith(("~", "{~")) and (home := re.match(r"~([a-z][\w-]*)?(?=/|$)", word)):
            return Text((f"/home/{home[1]}" if home[1] else self.variables["HOME"]) + word[home.end() :], word.sources)
        if re.match(r"(if|of)=~/", written):
            return Text(word.replace("~", self.variables["HOME"], 1), word.sources)
        return word

    def _pieces(self, nodes: Sequence[Node]) -> Iterator[tuple[str, bool]]:
        """Each with whether the shell splits it into words."""
        for node in nodes:
            text = text_of(node)
            if node.type in ("command_name", "concatenation"):
                yield from self._pieces(node.children)
            elif node.type == "raw_string":
                yield text[1:-1], False
            elif node.type == "ansi_c_string":
                yield decode_c_string(text[2:-1]).text, False
            elif node.type == "string":
                yield self._double_quoted(node), bool(re.fullmatch(r'"\$(@|\{\w*\[?@\]?\})"', text))
            elif node.type in _EXPANSIONS:
                yield self._expansion(node), node.type != "process_substitution"
            elif node.type == "variable_assignment":
                yield from self._pieces(node.children)
            else:
                yield re.sub(r"\\(.)", r"\1", text), False

    def _double_quoted(self, node: Node) -> Text:
        source, place, parts = node.text or b"", 1, []
        for child in node.children:
            if child.type in _EXPANSIONS:
                end = child.end_byte - node.start_byte
                # The grammar counts the blanks before an expansion as part of it.
                parts += [_unescaped(source[place : end - len((child.text or b"").lstrip())]), self._expansion(child)]
                place = end
        return Text.joined([*parts, _unescaped(source[place:-1])])

    def _expansion(self, node: Node) -> str:
        if node.type == "command_substitution":
            output = self._output_of(node)
            return Text(output.rstrip("\n"), sources_of(output))
        if node.type == "process_substitution":
            return Text("/dev/fd/63", sources_of(self._output_of(node)))
        return self._parameter(text_of(node).strip())

    def _parameter(self, written: str) -> str:
        found = _PARAMETER.fullmatch(written)
        if not found:
            return UNKNOWN
        value, operator = self.variables.get(found["name"]), found["operator"] or ""
        if value is not None and (value or not operator.startswith(":")):
            return value if len(value) < _LONGEST_VALUE else UNKNOWN
        if operator.endswith(("-", "=")):
            default = self.plain_text(found["default"].removesuffix("}").strip("\"'"))
            return re.sub(r"^~(?=/|$)", lambda _: self.variables["HOME"], default)
        return UNKNOWN if operator.endswith("?") else UNSET  # `${NAME:?}` stops the line if the variable is empty.


def split_into_words(text: str) -> list[str]:
    """A line that is an absolute path stays whole, because it most likely came from `find` or `pwd`."""
    lines = [line for line in text.split("\n") if line]
    words = [word for line in lines for word in ([line] if line[0] == "/" and " /" not in line else line.split())]
    return [Text(word, sources_of(text)) for word in words[:_MOST_WORDS]]


def _split(text: str) -> list[str]:
    return split_into_words(text) or [""]


def _unescaped(source: bytes) -> str:
    return re.sub(r'\\([$`"\\])', r"\1", source.decode(errors="replace"))


def _braces_expanded(word: str) -> list[str]:
    pending, done = [word], list[str]()
    while pending and len(pending) + len(done) < _MOST_WORDS:
        word = pending.pop(0)
        if found := _BRACE_LIST.search(word):
            pending += [word[: found.start()] + choice + word[found.end() :] for choice in found[1].split(",")]
        else:
            done.append(word)
    return done + pending
