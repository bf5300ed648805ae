"""Tells whether a shell line runs `mcp-hooks` to change something, or to read what other projects did."""

import re
from collections.abc import Sequence
from itertools import pairwise

from mcp_hooks import shell

_MENTION = re.compile(r"mcp[-_]hooks", re.IGNORECASE)
_PROGRAM = re.compile(r"mcp[-_]hooks(\.exe|[@=<>~\[].*)?")
_MODULE = re.compile(r"(-[a-z]*m)?mcp_hooks(\..*)?")
_PYTHON = re.compile(r"(python|pypy|py)[\d.w]*(\.exe)?")
_LAUNCHER = re.compile(r"(uvx?|pipx?|poetry|pdm|hatch|pipenv|rye|pixi|conda|micromamba)[\d.]*(\.exe)?")
_OPTIONS_WITH_A_NAME = ("--from", "--spec", "--with", "--directory", "--project")
_PACKAGE_CHANGES = {"uninstall", "remove", "upgrade", "reinstall", "inject"}
_HELP = ("--help", "-h", "--version")

# Whatever is not listed here needs a person, so that a new command is guarded from the start.
_HARMLESS = {("check",), ("emit",), ("rules", "test"), ("rules", "packs"), ("tools", "list")}
_READING_THE_LOG = {
    ("events",),
    ("calls",),
    ("conversations",),
    ("status",),
    ("rules", "replay"),
    ("approvals", "list"),
    ("approvals", "grants"),
    ("dlq", "list"),
    ("subscriptions", "list"),
}
"""These show every project's events."""
_GROUPS = {words[0] for words in _HARMLESS | _READING_THE_LOG if len(words) > 1}


def needs_a_person(text: str, *, may_read_log: bool) -> bool:
    if not _MENTION.search(_unquoted(text)):
        return False
    line = shell.read_line(text)
    if not line.is_understood:
        return True
    for command in line.commands:
        arguments = _our_arguments(command)
        if command.words[0].is_computed or (arguments is not None and not _is_harmless(arguments, may_read_log)):
            return True
    return False


def words_besides_configs(line: shell.ShellLine, text: str) -> list[str]:
    """The line's words, except the file that our own command is given as `--config`, which it does not show."""
    configs = []
    for command in line.commands:
        for before, word in pairwise(_our_arguments(command) or ()):
            if before == "--config" or word.startswith("--config="):
                configs.append(word)
    # The line may name the same file again, as the target of a redirect or for another command.
    exempt = {word for word in configs if _unquoted(text).count(word.rpartition("/")[2]) <= configs.count(word)}
    return [word for word in line.words if word not in exempt]


def _unquoted(text: str) -> str:
    return re.sub(r"\\\n|[\\'\"]", "", text)


def _our_arguments(command: shell.Command) -> list[str] | None:
    """None if the command does not run mcp-hooks."""
    words = [word.text for word in command.words]
    names = [re.split(r"[/\\]", word)[-1].lower() for word in words]
    if _PROGRAM.fullmatch(names[0]):
        return words[1:]
    if not (_PYTHON.fullmatch(names[0]) or _LAUNCHER.fullmatch(names[0])):
        return None
    for place, (before, name) in enumerate(pairwise(names), start=1):
        is_module = _MODULE.fullmatch(name) and (name.startswith("-") or re.fullmatch(r"-[a-z]*m", before))
        is_program = name.startswith("mcp-") and _PROGRAM.fullmatch(name) and before not in _OPTIONS_WITH_A_NAME
        if is_module or is_program:
            # To remove or replace the package is a change too.
            return sorted(_PACKAGE_CHANGES.intersection(names[:place])) or words[place + 1 :]
    return None


def _is_harmless(arguments: Sequence[str], may_read_log: bool) -> bool:
    if not arguments or arguments[0] in _HELP:
        return True
    length = 2 if arguments[0] in _GROUPS else 1
    command, rest = tuple(arguments[:length]), list(arguments[length:])
    shows_help = len(command) < length or command[-1] in _HELP or rest == ["--help"]
    return shows_help or command in _HARMLESS or (may_read_log and command in _READING_THE_LOG)
