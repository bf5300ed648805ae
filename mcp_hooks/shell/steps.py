"""One command of a line, as it would run: with its variables filled in, in its folder, and with its input."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Self

from mcp_hooks.shell.words import UNKNOWN

UNSET = "\1"
"""Stands for a variable that the line does not set. The shell may have it from elsewhere, or it may be empty."""

IF_MISSING = "if missing"
"""The `program` of a step that stands for a test that its one argument does not exist."""

INTERPRETERS = {"python": "-c", "node": "-e --eval -p --print", "bun": "-e --eval", "tsx": "-e", "deno": "eval"}
INTERPRETERS |= {"ruby": "-e", "perl": "-e -E", "php": "-r", "pwsh": "-c -Command"}
"""Each with the options that take its code."""

Machine = Literal["here", "container", "host"]


class Text(str):
    """An argument or an output. `UNKNOWN` stands for each part that only running the line would tell."""

    sources: tuple["Step", ...]
    """The commands whose output is in the text."""

    def __new__(cls, text: str = "", sources: Iterable["Step"] = ()) -> Self:
        made = super().__new__(cls, text)
        made.sources = tuple(dict.fromkeys(sources)) if sources else ()
        return made

    @classmethod
    def joined(cls, texts: Iterable[str], between: str = "") -> "Text":
        parts = list(texts)
        return Text(between.join(parts), (source for part in parts for source in sources_of(part)))


def unset_as_unknown(text: str) -> str:
    return text.replace(UNSET, UNKNOWN)


def sources_of(text: str) -> tuple["Step", ...]:
    return text.sources if isinstance(text, Text) else ()


class Output(NamedTuple):
    """A file to which a command's output is redirected."""

    path: str
    appends: bool


@dataclass(eq=False, kw_only=True)
class Step:
    """A command that a line would run. Wrappers such as `sudo` and `npx` are taken off."""

    program: str
    """Without its folder or version, in lower case."""
    arguments: Sequence[str]
    folder: str
    machine: Machine = "here"
    variables: Sequence[str] = ()
    """Each `NAME=value` that stands before it."""
    input: str = ""
    input_files: Sequence[str] = ()
    outputs: Sequence[Output] = ()
    is_shown: bool = True
    """Whether its output goes to whoever ran the line, and not into a pipe, a file or a variable."""
    code: str = field(default="", repr=False)
    """For a shell or an interpreter, the program that it is given."""

    @property
    def is_interpreter(self) -> bool:
        return self.program in INTERPRETERS

    def path(self, text: str) -> str:
        """An argument as an absolute path, which may hold globs. It starts with `UNKNOWN` if its folder is unknown."""
        if text.startswith((UNKNOWN, UNSET)):
            return text
        is_relative = not text.startswith("/") and text[1:3] != ":/"
        if is_relative and self.folder.startswith(UNKNOWN):
            return f"{UNKNOWN}/{text}"
        return posixpath.normpath(f"{self.folder}/{text}" if is_relative else text).replace("//", "/")

    @cached_property
    def options(self) -> frozenset[str]:
        """Each option by itself: `-rf` is `-r` and `-f`, and `--force=true` is `--force`."""
        found = set()
        for word in self.arguments:
            if word == "--":
                break
            if word.startswith("-") and not word.lower().endswith("=false"):
                found.add(word.partition("=")[0])
                if word[1:].isalnum():
                    found |= {f"-{letter}" for letter in word[1:]}
        return frozenset(found)

    def has(self, options: str) -> bool:
        return not self.options.isdisjoint(options.split())

    def values(self, options: str) -> list[str]:
        """The values of these options, however they are attached: `-o x`, `-ox`, `-so x` or `--output=x`."""
        names, found = options.split(), []
        for word, following in zip(self.arguments, [*self.arguments[1:], ""], strict=False):
            name, equals, value = word.partition("=")
            if word in names or (word[:1] == "-" and word[1:].isalpha() and f"-{word[-1]}" in names):
                found.append(following)
            elif equals and name in names:
                found.append(Text(value, sources_of(word)))
            elif word[:2] in names:
                found.append(Text(word[2:], sources_of(word)))
        return found

    def operands(self, valued: str = "") -> list[str]:
        """The arguments that are no options. `valued` lists the options that take the next word."""
        found, rest = list[str](), self.arguments
        while rest:
            after = after_options(rest, valued)
            if "--" in rest[: len(rest) - len(after)]:
                return [*found, *after]
            found += after[:1]
            rest = after[1:]
        return found


def after_options(words: Sequence[str], valued: str) -> Sequence[str]:
    """The words from the first operand on. An option that is not in `valued` is taken to have no value."""
    names, place = valued.split(), 0
    while place < len(words) and words[place].startswith("-") and words[place] != "-":
        word = words[place]
        takes_next = word in names or (word[1:].isalpha() and f"-{word[-1]}" in names and word[:2] not in names)
        place += 2 if takes_next else 1
        if word == "--":
            break
    return words[place:]
