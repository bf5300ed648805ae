"""Walks the tree of a shell line, and collects what the line may run. Whatever is not expected here is doubt."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from operator import itemgetter

from tree_sitter import Node

from mcp_hooks.shell import syntax, wrappers
from mcp_hooks.shell.commands import ANY_COMMAND, Command, ShellLine
from mcp_hooks.shell.expansions import WordReader
from mcp_hooks.shell.syntax import Misread, PastLimit, text_of
from mcp_hooks.shell.words import UNKNOWN, Word, quoted

MOST_COMMANDS = 1000
MOST_PARSES = 200
MOST_PARSED_CHARACTERS = 200_000

_SIMPLE = ("command", "declaration_command", "unset_command")
_CHAINS = ("list", "pipeline", "negated_command")
_BLOCKS = (
    *_CHAINS,
    *("program", "subshell", "compound_statement", "do_group", "function_definition", "variable_assignments"),
    *("if_statement", "elif_clause", "else_clause", "while_statement", "for_statement", "c_style_for_statement"),
    *("case_statement", "case_item", "command_substitution", "process_substitution"),
)
_STATEMENTS = (*_SIMPLE, *_BLOCKS, "redirected_statement", "test_command", "variable_assignment")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_KEYWORDS = re.compile(r"[!{}]|\[\[|coproc|function|select|if|then|elif|else|fi|for|while|until|do|done|case|esac")
_VARIABLES_THAT_RUN = ("PS4", "PROMPT_COMMAND", "BASH_ENV", "BASH_ALIASES", "BASH_CMDS")
_HARMLESS_TARGETS = ("/dev/null", "/dev/stdout", "/dev/stderr")


class LineReader:
    """Reads one line, with the scripts that are nested in it."""

    def __init__(self) -> None:
        self.has_other_effects = False
        self._is_understood = True
        self._commands: list[Command] = []
        self._seen_words: list[Word] = []
        self._outputs: list[str] = []
        self._documents: dict[str, str] = {}
        self._source = b""
        self._deadline = time.thread_time() + syntax.MOST_PROCESSOR_SECONDS
        self._parses = 0
        self._parsed_characters = 0
        self._words = WordReader(self)

    def read(self, line: str) -> ShellLine:
        passed_limit = None
        try:
            line = syntax.without_long_documents(line, self._documents, self._deadline)
            if len(line) > syntax.MOST_CHARACTERS:
                raise PastLimit(f"{syntax.MOST_CHARACTERS:,} characters")
            self.script(line)
        except (Misread, RecursionError) as error:
            self._is_understood = False
            passed_limit = str(error) if isinstance(error, PastLimit) else None
        words = dict.fromkeys(word.written for word in self._seen_words if word.written)
        return ShellLine(
            tuple(self._commands),
            self._is_understood,
            self.has_other_effects,
            tuple(words),
            tuple(self._outputs),
            passed_limit,
        )

    @contextmanager
    def parsed(self, script: str) -> Iterator[Node]:
        self._parses += 1
        self._parsed_characters += len(script)
        if self._parses > MOST_PARSES or self._parsed_characters > MOST_PARSED_CHARACTERS:
            raise PastLimit(f"{MOST_PARSES} nested scripts, with {MOST_PARSED_CHARACTERS:,} characters in all")
        outer_source = self._source
        self._source, root = syntax.parse(script, self._deadline)
        try:
            yield root
        finally:
            self._source = outer_source

    def script(self, script: str) -> None:
        if UNKNOWN in script:
            self._commands.append(ANY_COMMAND)
            return
        with self.parsed(script) as root:
            if root.has_error:
                self._is_understood = False
            self.statement(root)
            syntax.check_gaps(self._source, [root], 0, len(self._source), b" \t\n")

    def statement(self, node: Node, redirects: Sequence[Node] = ()) -> None:
        """The grammar hangs redirects on a whole pipeline or list, but they belong to its last command."""
        children = node.children
        if node.type in _SIMPLE or (node.type == "redirected_statement" and children[0].type in _REDIRECTS):
            self._simple_command([*children, *redirects])
        elif node.type == "redirected_statement":
            self.statement(children[0], [*children[1:], *redirects])
        elif node.type in _CHAINS:
            rests = []
            while node.children[0].type == "list":  # A long chain nests deeply to the left, so this is no recursion.
                self._check_gaps(node)
                rests.append(node.children[1:])
                node = node.children[0]
            self._check_gaps(node)
            self._parts([*node.children, *(child for rest in reversed(rests) for child in rest)][:-1])
            self.statement(children[-1], redirects)
        else:
            self._compound(node)
            self._simple_command(redirects, may_have_words=False)

    def _compound(self, node: Node) -> None:
        children = node.children
        if node.type == "variable_assignment":
            self._assignment(node)
        elif node.type == "test_command":
            self._test(node)
        elif node.type not in _BLOCKS:
            raise Misread
        elif node.type == "c_style_for_statement":
            self._words.arithmetic(self._source[node.start_byte : children[-1].start_byte].decode(errors="replace"))
            self.statement(children[-1])
        elif children and children[0].type == "((":
            self._words.arithmetic(text_of(node))
        else:
            # A function, or a loop over a variable such as PATH, changes what an allowed name means.
            sets_environment = node.type == "for_statement" and not text_of(children[1]).islower()
            self.has_other_effects |= sets_environment or node.type == "function_definition"
            self._check_gaps(node)
            self._parts(children)

    def _parts(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.type in _STATEMENTS and not node.type.endswith("_substitution"):
                self.statement(node)
            elif node.type in _REDIRECTS:
                self._simple_command([node], may_have_words=False)
            elif node.type == "comment":
                if node.start_byte and self._source[node.start_byte - 1] not in b" \t\n;&|(":
                    raise Misread
            elif node.is_named:
                self._seen_words.append(self._words.read([node]))
            elif node.type == "{" and self._source[node.end_byte : node.end_byte + 1] not in b" \t\n(":
                raise Misread  # For bash this starts a brace list, and no group.

    def _check_gaps(self, node: Node) -> None:
        syntax.check_gaps(self._source, node.children, node.start_byte, node.end_byte, b" \t\n")

    def _assignment(self, node: Node) -> None:
        self.has_other_effects = True
        if text_of(node).startswith(_VARIABLES_THAT_RUN):
            self._commands.append(ANY_COMMAND)
        value = node.child_by_field_name("value")
        self._words.expand_text(text_of(node.children[0]))
        if value and value.type == "array":
            self._check_gaps(value)
            self._parts(value.children)
        elif value:
            syntax.check_gaps(self._source, node.children, node.start_byte, node.end_byte, b"")
            self._seen_words.append(self._words.read([value]))

    def _test(self, node: Node) -> None:
        """In single brackets, an operator such as `>` or `||` is the shell's and not the test's."""
        terms = list(_terms(node))
        syntax.check_gaps(self._source, terms, node.start_byte, node.end_byte, b" \t")
        is_single = terms[0].type == "["
        words = []
        for term in terms:
            if term.is_named and term.type not in ("regex", "extglob_pattern", "test_operator"):
                words.append(self._words.read([term]))
            elif re.search(r"[<>|&;()\s]" if is_single else r"[<>]\(|\s", text_of(term)):
                raise Misread
            else:
                words.append(Word(self._words.expand_text(text_of(term))))
        self._run(words, UNKNOWN)

    def _simple_command(self, nodes: Sequence[Node], *, may_have_words: bool = True) -> None:
        if not nodes:
            return
        dashes = self._skipped_dashes(nodes)
        word_nodes: list[Node] = []
        inputs: list[str] = []
        for node in nodes:
            if node.type in _REDIRECTS:
                self._redirect(node, word_nodes, inputs)
            elif node.type == "variable_assignment":
                self._assignment(node)
            else:
                word_nodes.append(node)
        placed = [(group[0].start_byte, self._words.read(group)) for group in _touching(word_nodes)]
        placed += [(place, quoted("-")) for place in dashes]
        words = [word for _, word in sorted(placed, key=itemgetter(0))]
        if words and not may_have_words:
            raise Misread
        self._run(words, inputs[0] if len(inputs) == 1 else UNKNOWN)

    def _skipped_dashes(self, nodes: Sequence[Node]) -> list[int]:
        """The grammar drops the dash of `python - <<EOF`. Anything else that it drops is a misreading."""
        places = []
        for left, right in pairwise(nodes):
            gap = self._source[left.end_byte : right.start_byte]
            if re.fullmatch(rb" +- +", gap):
                places.append(left.end_byte + 1)
            elif gap.strip(b" \t"):
                raise Misread
        return places

    def _redirect(self, node: Node, word_nodes: list[Node], inputs: list[str]) -> None:
        """Adds to `word_nodes` the command's arguments that follow the redirect, which the grammar puts inside it."""
        descriptor = text_of(node.children[0]) if node.children[0].type == "file_descriptor" else ""
        operator, *rest = node.children[1:] if descriptor else node.children
        if descriptor and not descriptor.isdigit():
            raise Misread
        if node.type == "heredoc_redirect":
            text = syntax.here_document(self._source, node)
            text = self._documents.get(text, text) if syntax.is_quoted(rest[0]) else self._words.expand_text(text)
            inputs.append(UNKNOWN if descriptor else text)
            self._rest_of_header(rest[:-2], word_nodes, inputs)
            return
        syntax.check_gaps(self._source, node.children, node.start_byte, node.end_byte, b" \t")
        if operator.type in (">&-", "<&-") or not rest:
            word_nodes += rest
            return
        target_nodes = _touching(rest)[0]
        word_nodes += rest[len(target_nodes) :]
        target = self._words.read(target_nodes)
        if operator.type.startswith("<") or descriptor == "0":
            inputs.append(target.text if operator.type == "<<<" and not descriptor else UNKNOWN)
        copies_descriptor = operator.type in (">&", "<&") and re.fullmatch(r"\d+|-", target.text)
        if operator.type != "<<<" and not copies_descriptor and target.text not in _HARMLESS_TARGETS:
            self.has_other_effects = True
            self._seen_words.append(target)
            if operator.type != "<":
                self._outputs.append(target.written)

    def _rest_of_header(self, header: list[Node], word_nodes: list[Node], inputs: list[str]) -> None:
        """What follows a here-document's delimiter, which is `header[0]`, on the same line."""
        syntax.check_gaps(self._source, header, header[0].start_byte, header[-1].end_byte, b" \t")
        for node in header[1:]:
            if node.type in _REDIRECTS:
                self._redirect(node, word_nodes, inputs)
            elif node.type in (*_STATEMENTS, "&&", "||", "comment") and not node.type.endswith("_substitution"):
                self._parts([node])
            else:
                word_nodes.append(node)

    def _run(self, words: Sequence[Word], standard_input: str) -> None:
        if not words:
            return
        self._seen_words += words if "/" in words[0].text else words[1:]
        is_keyword = _KEYWORDS.fullmatch(words[0].text) and (words[0].text, words[-1].text) != ("[[", "]]")
        if is_keyword:
            raise Misread
        if len(self._commands) >= MOST_COMMANDS or len(self._seen_words) > MOST_PARSED_CHARACTERS:
            raise PastLimit(f"{MOST_COMMANDS:,} commands")
        self._commands.append(Command(tuple(words)))
        for inner in wrappers.run_by(words, standard_input):
            if not isinstance(inner, str):
                self._run(inner, UNKNOWN if wrappers.program_name(words[0]) == "xargs" else standard_input)
            elif inner:
                self.script(inner)


def _touching(nodes: Sequence[Node]) -> list[list[Node]]:
    """Nodes with no space between them are one word for bash, even where the grammar lists them apart."""
    groups: list[list[Node]] = []
    for node in nodes:
        if groups and groups[-1][-1].end_byte == node.start_byte:
            groups[-1].append(node)
        else:
            groups.append([node])
    return groups


def _terms(node: Node) -> Iterator[Node]:
    for child in node.children:
        if child.type.endswith("_expression"):
            yield from _terms(child)
        else:
            yield child
