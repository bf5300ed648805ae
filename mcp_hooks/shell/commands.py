"""The commands of a shell line, and the globs that judge them."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mcp_hooks.rules.conditions.verdicts import Verdict
from mcp_hooks.shell.words import ANY_WORDS, UNKNOWN, Word
from mcp_hooks.shell.wrappers import git_subcommand, program_name


@dataclass(frozen=True)
class Command:
    """One simple command that a line may run."""

    words: tuple[Word, ...]

    @cached_property
    def texts(self) -> set[str]:
        """The command as written, with and without the words that may expand to nothing."""
        return _texts(self.words)

    @cached_property
    def spellings(self) -> set[str]:
        """Those texts, and others that may mean the same: without the program's folder, or git's global options."""
        name, arguments = Word(program_name(self.words[0])), self.words[1:]
        spellings = self.texts | _texts([name, *arguments])
        if name.text == "git":
            spellings |= _texts([name, *git_subcommand(arguments)])
        return spellings


ANY_COMMAND = Command((ANY_WORDS,))


@dataclass(frozen=True)
class ShellLine:
    """A value, read as a line for a shell."""

    commands: tuple[Command, ...]
    is_understood: bool
    """False if the value is no text or does not parse, so that it may run commands that are not listed."""
    has_other_effects: bool
    """Whether it does something that is no command, such as a redirect to a file. That only fails `allow`."""
    words: tuple[str, ...]
    """The arguments of its commands and the targets of its redirects, unquoted, any of which may be a path."""
    outputs: tuple[str, ...] = ()
    """The files to which it redirects output."""


class CommandGlob:
    """A glob for simple commands, with `*` and `?`. A final ` *` also stands for no arguments."""

    def __init__(self, pattern: str) -> None:
        self.pattern = " ".join(pattern.split())
        self._program = self.pattern.partition(" ")[0]
        self._forms = {self.pattern, self.pattern.removesuffix(" *")}
        # A bracket is the name of a command here, and starts no set of characters.
        self._regex = re.compile("|".join(fnmatch.translate(form.replace("[", "[[]")) for form in self._forms))

    def judge(self, command: Command) -> Verdict:
        name = command.words[0]
        if name.is_computed:
            return Verdict.DOUBT
        if all(map(self._always_matches, command.texts)) and self._can_mean(name.text):
            return Verdict.YES
        return Verdict.DOUBT if any(map(self._may_match, command.spellings)) else Verdict.NO

    def _can_mean(self, program: str) -> bool:
        """`ls*` does not mean the program `ls/../evil`, and `./bin/*` does not mean `./bin/../evil`."""
        if self._program in ("*", program):
            return True
        folders = program.split("/")[:-1]
        return " " not in program and ".." not in folders and (not folders or "/" in self._program)

    def _always_matches(self, text: str) -> bool:
        if UNKNOWN in text and "?" in self.pattern:
            return False  # A `?` would take the computed part for one character.
        return self._regex.match(text) is not None

    def _may_match(self, text: str) -> bool:
        if UNKNOWN not in text:
            return self._regex.match(text) is not None
        # A computed part can supply whatever the glob wants in the middle, so only the two ends can rule it out.
        start, end = text.partition(UNKNOWN)[0], text.rpartition(UNKNOWN)[2]
        return any(_starts_agree(form, start) and _starts_agree(form[::-1], end[::-1]) for form in self._forms)


def _starts_agree(pattern: str, known: str) -> bool:
    fixed, star, _ = pattern.partition("*")
    if not star and len(known) > len(fixed):
        return False
    return all(wanted in ("?", found) for wanted, found in zip(fixed, known, strict=False))


def _texts(words: Sequence[Word]) -> set[str]:
    return {" ".join(word.text for word in words), " ".join(word.text for word in words if not word.may_vanish)}
