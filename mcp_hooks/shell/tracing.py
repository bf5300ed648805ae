"""Follows a line as a shell would, without running it, to learn what its commands would most likely do.

`reader.py` lists all that a line *may* run, and gives up at any doubt. This module does the opposite: it keeps track of
folders, variables and pipes, and passes over what it cannot tell.
"""

import posixpath
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from tree_sitter import Node

from mcp_hooks.shell import outputs, syntax
from mcp_hooks.shell.filling_in import Filler, split_into_words
from mcp_hooks.shell.runners import unwrap
from mcp_hooks.shell.steps import (
    IF_MISSING,
    INTERPRETERS,
    UNSET,
    Machine,
    Output,
    Step,
    Text,
    after_options,
    sources_of,
)
from mcp_hooks.shell.syntax import Misread, text_of
from mcp_hooks.shell.words import UNKNOWN
from mcp_hooks.shell.wrappers import SHELLS, XARGS

_SSH_VALUED = "-i -p -o -l -F -J -L -R -D -W -b -c -E -S"

_MOST_STEPS = 3000
_MOST_TURNS = 20
_DEEPEST_SCRIPT = 8
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_FILE_TEST = re.compile(r"(test|\[\[?) +(?P<not>! +)?-[efs] +(?P<file>\S+)( +\]\]?)?")
_ARCHIVE = re.compile(r".*\.(tar|t?gz|tbz2?|bz2|t?xz|zst|zip|7z)")


class _Streams(NamedTuple):
    """Where a command's input comes from, and where its output goes."""

    input: str = ""
    is_shown: bool = True
    input_files: tuple[str, ...] = ()
    outputs: tuple[Output, ...] = ()
    redirects: tuple[Node, ...] = ()
    """Those that the grammar hangs on a whole pipeline or list, though they belong to its last command."""


def trace(line: str, folder: str, variables: dict[str, str]) -> list[Step]:
    """`variables` are those that the shell is known to have. `HOME` must be among them."""
    tracer = _Tracer(variables | {"PWD": folder})
    with suppress(Misread, RecursionError):  # The steps so far still count.
        tracer.script(line.replace("\0", ""), _Streams())
    return tracer.steps


class _Tracer:
    """The state of the shell, as it changes along the line."""

    def __init__(self, variables: dict[str, str]) -> None:
        self.steps: list[Step] = []
        self._fill = Filler(variables, self._substitution)
        self._machine: Machine = "here"
        self._functions: dict[str, Node] = {}
        self._files: dict[str, str] = {}
        """What the line has put in files."""
        self._documents: dict[str, str] = {}
        self._depth = 0
        self._deadline = time.thread_time() + syntax.MOST_PROCESSOR_SECONDS

    def script(self, script: str, streams: _Streams) -> str:
        if self._depth >= _DEEPEST_SCRIPT or not script.strip(f"{UNKNOWN}{UNSET} \n"):
            return UNKNOWN
        # The grammar stops at a NUL, so what is unknown goes through it as an expansion that has no known value.
        script = script.replace(UNKNOWN, "${0:?}").replace(UNSET, "${__unset}")
        script = syntax.without_long_documents(script, self._documents, self._deadline)
        root = syntax.parse(script[: syntax.MOST_CHARACTERS], self._deadline)[1]
        self._depth += 1
        try:
            return self._run(root, streams)
        finally:
            self._depth -= 1

    @contextmanager
    def _subshell(self, machine: Machine = "here") -> Iterator[None]:
        outer = self._fill.variables, self._machine
        self._fill.variables = dict(outer[0])
        if machine != "here":
            self._fill.variables["PWD"], self._machine = UNKNOWN, machine
        try:
            yield
        finally:
            self._fill.variables, self._machine = outer

    def _substitution(self, node: Node) -> str:
        with self._subshell():
            return self._each(node.named_children, _Streams(is_shown=False))

    def _each(self, nodes: Sequence[Node], streams: _Streams) -> str:
        inner = streams._replace(redirects=())
        return Text.joined(self._run(node, streams if node == nodes[-1] else inner) for node in nodes)

    def _run(self, node: Node, streams: _Streams) -> str:
        """Returns what the node prints."""
        if len(self.steps) > _MOST_STEPS or time.thread_time() > self._deadline:
            raise Misread
        children = [child for child in node.named_children if child.type != "comment"]
        if node.type in ("test_command", "command"):
            self._note_missing_file(node)
        match node.type:
            case "redirected_statement":
                redirects = (*(each for each in children if each.type in _REDIRECTS), *streams.redirects)
                if children[0].type in _REDIRECTS:
                    return self._redirected(node, [], streams._replace(redirects=redirects))
                return self._run(children[0], streams._replace(redirects=redirects))
            case "list":
                return self._each(syntax.links_of_chain(node), streams)
            case "pipeline":
                return self._pipeline(children, streams)
            case "file_redirect":  # As in `$(< file)`.
                return self._redirected(node, ["cat"], streams._replace(redirects=(node,)))
            case "command":
                own = tuple(child for child in children if child.type in _REDIRECTS)
                words = self._fill.words([child for child in children if child.type not in _REDIRECTS])
                return self._redirected(node, words, streams._replace(redirects=own + streams.redirects))
        return self._redirected(node, None, streams) if streams.redirects else self._compound(node, children, streams)

    def _note_missing_file(self, node: Node) -> None:
        """After `[ -f X ] ||` or `[ ! -f X ]`, the line goes on only if the file is missing."""
        test, following = _FILE_TEST.fullmatch(text_of(node)), node.next_sibling
        if test and bool(test["not"]) != (following is not None and following.type == "||"):
            file = self._fill.plain_text(test["file"].strip("\"'"))
            self.steps.append(Step(program=IF_MISSING, arguments=[file], folder=self._fill.variables["PWD"]))

    def _compound(self, node: Node, children: list[Node], streams: _Streams) -> str:
        variables = self._fill.variables
        if node.type == "variable_assignment":
            value = node.child_by_field_name("value")
            variables[text_of(children[0])] = self._fill.value(value) if value else ""
        elif node.type == "function_definition":
            self._functions[text_of(children[0])] = children[-1]
        elif node.type == "for_statement":
            printed = []
            for each in self._fill.words(node.children_by_field_name("value"))[:_MOST_TURNS] or [UNKNOWN]:
                variables[text_of(children[0])] = each
                printed.append(self._run(children[-1], streams))
            return Text.joined(printed)
        elif node.type in ("subshell", "command_substitution", "process_substitution"):
            with self._subshell():
                return self._each(children, streams if node.type == "subshell" else _Streams(is_shown=False))
        else:
            return self._each(children, streams)
        return ""

    def _pipeline(self, commands: Sequence[Node], streams: _Streams) -> str:
        piped = streams.input
        for command in commands:
            own = streams._replace(input=piped) if command == commands[-1] else _Streams(piped, is_shown=False)
            with self._subshell():
                piped = self._run(command, own)
        return piped

    def _redirected(self, node: Node, words: list[str] | None, streams: _Streams) -> str:
        """Run a command's words, or else a compound node, with its redirects."""
        redirects, later = list(streams.redirects), list[Node]()
        inner = streams._replace(redirects=())
        for redirect in redirects:
            parts = [part for part in redirect.named_children if part.type != "file_descriptor"]
            if redirect.type == "heredoc_redirect":
                # The grammar puts the rest of the line inside a here-document's redirect.
                rest = [part for part in parts if not part.type.startswith("heredoc_")]
                redirects += [part for part in rest if part.type in _REDIRECTS]
                later += [part for part in rest if part.type not in _REDIRECTS]
                inner = inner._replace(input=self._document(parts))
            elif targets := self._fill.words(parts):
                inner = self._with_redirect(inner, redirect, targets[0])
                words = words and [*words, *targets[1:]]
        piped_to = [each for each in later if each.type == "pipeline" and each.children[0].type in ("|", "|&")]
        inner = inner._replace(is_shown=inner.is_shown and not piped_to)
        printed = self._run(node, inner) if words is None else self._command(words, inner)
        for each in later:
            printed = self._run(each, _Streams(printed if each in piped_to else "", streams.is_shown))
        return printed

    def _document(self, parts: list[Node]) -> str:
        body = "".join(text_of(part) for part in parts if part.type == "heredoc_body")
        return self._documents.get(body, body) if syntax.is_quoted(parts[0]) else self._fill.plain_text(body)

    def _with_redirect(self, streams: _Streams, redirect: Node, target: str) -> _Streams:
        descriptor, operator = re.findall(r"\s*(\d*)([<>&|]*)", text_of(redirect))[0]
        if operator == "<<<" or (operator == "<" and sources_of(target) and target.startswith("/dev/fd/")):
            return streams._replace(input=target if operator == "<<<" else Text(UNKNOWN, sources_of(target)))
        path = Step(program="", arguments=(), folder=self._fill.variables["PWD"]).path(target)
        if operator == "<":
            return streams._replace(input=self._files.get(path, ""), input_files=(path,))
        if (operator.endswith("&") and re.fullmatch(r"\d+|-", target)) or target in ("/dev/stdout", "/dev/stderr"):
            return streams
        written = (*streams.outputs, Output(path, appends=">>" in operator))
        return streams._replace(outputs=written, is_shown=streams.is_shown and descriptor not in ("", "1"))

    def _command(self, words: Sequence[str], streams: _Streams) -> str:
        while words and words[0] in (UNSET, "!", "{", "then", "do", "else"):  # As in `$SUDO rm`.
            words = words[1:]
        command = unwrap(words)
        program, *arguments = command.words or [":"]
        step = Step(
            program=program,
            arguments=arguments,
            folder=self._fill.variables["PWD"] if command.machine == "here" else UNKNOWN,
            machine=self._machine if command.machine == "here" else command.machine,
            variables=command.variables,
            input=streams.input,
            input_files=streams.input_files,
            outputs=streams.outputs,
            is_shown=streams.is_shown,
        )
        if self._files:
            named = [self._files.get(step.path(word.rpartition("@")[2]), "") for word in arguments]
            step.input = Text.joined([step.input, *named])
        self.steps.append(step)
        printed = self._within(step, command.written_program, streams)
        printed = Text(outputs.printed_by(step), [step]) if printed is None else printed
        for path in _files_filled_by(step):
            self._files[path] = printed
        return printed

    def _within(self, step: Step, written_program: str, streams: _Streams) -> str | None:
        """Do what the command does to the shell, or follow the commands that it runs. None if it does neither."""
        program, variables = step.program, self._fill.variables
        inner = _Streams(step.input, step.is_shown)
        if program in ("cd", "pushd", "popd"):
            target = variables.get("OLDPWD", UNKNOWN) if program == "popd" or "-" in step.arguments else None
            target = target or step.path(next(iter(step.operands()), variables["HOME"]))
            variables["OLDPWD"], variables["PWD"] = variables["PWD"], UNKNOWN if UNSET in target else target
        elif program == "read":
            variables |= dict.fromkeys(step.operands("-d -p -n -t"), step.input.partition("\n")[0] or UNKNOWN)
        elif written_program in self._functions:
            body = self._functions.pop(written_program)  # It is away meanwhile, so that a recursion ends.
            variables |= {str(place): word for place, word in enumerate(step.arguments, 1)}
            variables["@"] = Text.joined(step.arguments, "\n")
            printed, self._functions[written_program] = self._run(body, inner), body
            return printed
        elif program in ("xargs", "find"):
            return Text.joined([self._command(words, inner._replace(input="")) for words in _commands_of(step)]) or None
        elif program in INTERPRETERS:
            step.code = self._code_of(step, INTERPRETERS[program])
        elif script := self._script_of(step, written_program):
            step.code = script
            if program in ("eval", "source", "."):
                return self.script(script, inner)
            with self._subshell("host" if program == "ssh" else step.machine):
                extra = step.operands("-o")[1:] if step.has("-c") else []
                self._fill.variables |= {str(place): word for place, word in enumerate(extra) if place}
                return self.script(script, inner)
        return None

    def _script_of(self, step: Step, written_program: str) -> str:
        if step.program in (*SHELLS, "fish", "source", "."):
            if step.arguments[:1] == ["-n"]:  # It only checks the syntax.
                return ""
            return next(iter(step.operands("-o -O")), "") if step.has("-c") else self._code_of(step, "")
        if step.program in ("eval", "watch"):
            return Text.joined(after_options(step.arguments, "-n --interval"), " ")
        if step.program == "ssh":
            return Text.joined(after_options(step.arguments, _SSH_VALUED)[1:], " ") or step.input
        if step.program in ("su", "nix-shell", "trap"):
            return next(iter(step.operands() if step.program == "trap" else step.values("-c --command --run")), "")
        return self._files.get(step.path(written_program), "") if "/" in written_program else ""

    def _code_of(self, step: Step, options: str) -> str:
        """The code that stands on the command line, comes from the input, or is in a file that the line has filled."""
        if given := step.values(options):
            return given[0]
        script = "-" if step.arguments[:1] == ["--"] else next(iter(step.operands()), "-")
        if script.startswith("/dev/fd/") and sources_of(script):
            return Text(UNKNOWN, sources_of(script))
        return step.input if script in ("-", "/dev/stdin") or step.has("-s") else self._files.get(step.path(script), "")


def _commands_of(step: Step) -> Iterator[list[str]]:
    """The commands that `xargs` or `find -exec` runs."""
    if step.program == "xargs":
        words, items = after_options(step.arguments, XARGS.valued), split_into_words(step.input or UNKNOWN)
        own = replace(step, arguments=step.arguments[: len(step.arguments) - len(words)])
        if placeholder := next(iter(own.values("-I")), None):
            yield from _with_each(words, placeholder, items)
        else:
            yield [*words, *items] if words else ["echo", *items]
        return
    for place, word in enumerate(step.arguments):
        if word in outputs.FIND_ACTIONS:
            rest = step.arguments[place + 1 :]
            end = next((index for index, each in enumerate(rest) if each in (";", "+")), len(rest))
            yield from _with_each(rest[:end], "{}", outputs.found_by(step))


def _with_each(words: Sequence[str], placeholder: str, items: Sequence[str]) -> Iterator[list[str]]:
    return ([word.replace(placeholder, item) for word in words] for item in items[:_MOST_TURNS])


def _files_filled_by(step: Step) -> list[str]:
    """The files that get the command's output, or a copy of what it reads."""
    names: list[str] = []
    if step.program in ("curl", "wget"):
        names = step.values("-o --output" if step.program == "curl" else "-O --output-document")
        if not names and (step.program == "wget" or step.has("-O --remote-name")):
            names = [posixpath.basename(url) for url in step.arguments if "://" in url]
    elif step.program == "tee":
        names = step.operands()
    elif step.program == "cp":
        names = step.operands()[-1:]
    elif step.program in ("tar", "zip", "7z"):
        names = [word for word in step.arguments if _ARCHIVE.fullmatch(word)][:1]
    paths = [*(step.path(name) for name in names if name != "-"), *(output.path for output in step.outputs)]
    return [path for path in paths if not path.startswith("/dev/")]
