"""What a shell line is read into: its commands, and the files that it names."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mcp_hooks.shell.words import ANY_WORDS, Word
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
    passed_limit: str | None = None
    """The limit because of which the line was not read to its end."""


def _texts(words: Sequence[Word]) -> set[str]:
    return {" ".join(word.text for word in words), " ".join(word.text for word in words if not word.may_vanish)}
