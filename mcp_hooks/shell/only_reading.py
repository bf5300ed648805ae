"""Tells which words of a shell line name files that the line can at most read."""

import re

from mcp_hooks.shell import Command, ShellLine
from mcp_hooks.shell.wrappers import git_subcommand, program_name

_READERS = frozenset(
    {"cat", "head", "tail", "less", "more", "bat", "nl", "wc", "ls", "stat", "file", "diff", "cmp", "jq"}
    | {"grep", "egrep", "rg", "test", "[", "[[", "echo", "printf", "sha256sum", "shasum", "md5sum"}
)
_GIT_READERS = frozenset({"add", "blame", "check-ignore", "commit", "diff", "log", "ls-files", "show", "status"})
_WRITING_OPTION = re.compile(r"--(output|pre|log-file)(=.*)?")
_PRINTS_LINES = re.compile(r"-n|[\d,$]+p")


def words_that_may_be_changed(line: ShellLine) -> set[str]:
    """All of the line's words, but for those that it gives only to commands that change no file."""
    if any(word.is_computed for command in line.commands if not _only_reads(command) for word in command.words):
        return set(line.words)  # What a reader prints may become another command's argument.
    read = {word.written for command in line.commands if _only_reads(command) for word in command.words}
    others = {word.written for command in line.commands if not _only_reads(command) for word in command.words}
    return {word for word in line.words if word not in read or word in others} | set(line.outputs)


def _only_reads(command: Command) -> bool:
    program, arguments = program_name(command.words[0]), [word.text for word in command.words[1:]]
    if any(map(_WRITING_OPTION.fullmatch, arguments)):
        return False
    if program == "git":
        return any(word.text in _GIT_READERS for word in git_subcommand(command.words[1:])[:1])
    if program == "sed":
        return len(arguments) == 3 and all(map(_PRINTS_LINES.fullmatch, arguments[:2]))
    return program in _READERS
