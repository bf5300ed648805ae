"""Programs that run other commands, and how to find those commands among their arguments."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from mcp_hooks.shell.words import ANY_WORDS, UNKNOWN, Word

Words = Sequence[Word]
Inner = Words | str
"""What a wrapper runs: the words of a command, or the text of a script."""


class UnclearOptions(Exception):
    """An option is unknown or computed, so nobody can tell where the options end."""


@dataclass(frozen=True)
class Syntax:
    """The options of a program, each list separated by spaces."""

    flags: str = ""
    valued: str = ""
    operands: int = 0
    """How many words lie between the options and the command, such as the duration of `timeout`."""

    def split(self, arguments: Words) -> tuple[dict[str, str], Words]:
        """The options with their values, and the words after them."""
        options: dict[str, str] = {}
        pending = list(reversed(arguments))
        while pending and pending[-1].text.startswith("-"):
            option = _take_one(pending)
            if option == "--":
                break
            self._read_option(option, pending, options)
        for _ in range(self.operands):
            _take_one(pending)
        return options, pending[::-1]

    def _read_option(self, option: str, pending: list[Word], options: dict[str, str]) -> None:
        if option.startswith("--"):
            name, equals, value = option.partition("=")
            choices = [(name, value if equals else None)]
        else:
            choices = [(f"-{letter}", option[place + 2 :] or None) for place, letter in enumerate(option[1:32])]
        for name, attached in choices:
            if name in self.valued.split():
                options[name] = _take_one(pending) if attached is None else attached
                return
            if name not in (*self.flags.split(), "--help", "--version") or len(choices) > 30:
                raise UnclearOptions
            options[name] = ""


_DIGITS = " ".join(f"-{digit}" for digit in range(10))
WRAPPERS = {
    "builtin": Syntax(),
    "busybox": Syntax(),
    "command": Syntax("-p -v -V"),
    "doas": Syntax("-n", "-u"),
    "env": Syntax("-i -0 -v --ignore-environment --null", "-u -C --unset --chdir"),
    "exec": Syntax("-c -l", "-a"),
    "flock": Syntax("-s -x -u -n -o --shared --exclusive --nonblock", "-w -E --timeout", operands=1),
    "ionice": Syntax("-t", "-c -n"),
    "nice": Syntax(_DIGITS, "-n --adjustment"),
    "nohup": Syntax(),
    "setsid": Syntax("-c -f -w --fork --wait"),
    "stdbuf": Syntax("", "-i -o -e --input --output --error"),
    "sudo": Syntax("-A -b -E -H -k -n -P -S --preserve-env --non-interactive", "-u -g -p -C -D --user --group"),
    "time": Syntax("-p -v -a -l --verbose", "-f -o --format --output"),
    "timeout": Syntax("-v --foreground --preserve-status --verbose", "-k -s --kill-after --signal", operands=1),
}
XARGS = Syntax("-0 -r -t -x -p --null --no-run-if-empty --verbose", "-I -n -P -L -d -s -a -E --max-args --max-procs")
_WATCH = Syntax("-d -t -b -e -g -c", "-n --interval")
_SHELL = Syntax("-a -c -e -f -i -l -n -s -u -v -x -E --login --noprofile --norc --posix", "-o -O")
_GIT = Syntax(
    "-p -P -v -h --paginate --no-pager --bare --no-optional-locks --no-replace-objects --literal-pathspecs",
    "-C -c --git-dir --work-tree --namespace",
)
SHELLS = ("sh", "bash", "rbash", "dash", "ash", "ksh", "mksh", "zsh")
_OPAQUE = ("su", "runuser", "chroot", "parallel", "fish", "csh", "tcsh", "enable", "fc")
"""Programs that run commands in ways which are not read here."""
_OPAQUE_OPTIONS = {"hash": "p", "mapfile": "C", "readarray": "C", "compgen": "CFW", "jobs": "x"}
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_MOST_FIND_ARGUMENTS = 200
_ASSIGNMENT = re.compile(r"[^=\0]*=")


def program_name(word: Word) -> str:
    """Without its folder, and in lower case, since the file systems of macOS and Windows ignore case."""
    return word.text.rpartition("/")[2].lower()


def git_subcommand(arguments: Words) -> Words:
    """The arguments of git without its global options."""
    if any(word.text.lower().startswith("alias.") for word in arguments):
        return [ANY_WORDS]
    try:
        return _GIT.split(arguments)[1]
    except UnclearOptions:
        return [ANY_WORDS]


def run_by(words: Words, standard_input: str) -> list[Inner]:
    """What the command runs in its turn. Where that cannot be told, it is a computed script."""
    try:
        return list(_run_by(program_name(words[0]), words[1:], standard_input))
    except UnclearOptions:
        return [UNKNOWN]


def _run_by(program: str, arguments: Words, standard_input: str) -> Iterator[Inner]:
    if program in WRAPPERS:
        options, command = WRAPPERS[program].split(arguments)
        if program != "command" or not options.keys() & {"-v", "-V"}:
            yield _without_assignments(command) if program in ("env", "sudo", "time") else command
    elif program in SHELLS:
        yield _script_of_shell(arguments, standard_input)
    elif program in ("source", "."):
        yield _script_in_file(Syntax().split(arguments)[1], standard_input)
    elif program in ("eval", "watch"):
        syntax = _WATCH if program == "watch" else Syntax()
        yield " ".join(word.text for word in syntax.split(arguments)[1])
    elif program == "trap":
        yield from (word.text for word in Syntax("-l -p").split(arguments)[1][:1])
    elif program == "xargs":
        yield _command_of_xargs(arguments)
    elif program == "find":
        yield from _commands_of_find(arguments)
    elif _is_opaque(program, arguments):
        yield UNKNOWN


def _is_opaque(program: str, arguments: Words) -> bool:
    if program in _OPAQUE_OPTIONS:
        return any(re.match(rf"\x00|-\w*[\x00{_OPAQUE_OPTIONS[program]}]", word.text) for word in arguments)
    return program in _OPAQUE or (program == "alias" and bool(arguments))


def _take_one(pending: list[Word]) -> str:
    if pending and pending[-1].may_split:
        raise UnclearOptions
    return pending.pop().text if pending else ""


def _without_assignments(words: Words) -> Words:
    pending = list(reversed(words))
    while pending and _ASSIGNMENT.match(pending[-1].text):
        _take_one(pending)
    if pending and pending[-1].text.startswith("-"):
        raise UnclearOptions
    return pending[::-1]


def _script_of_shell(arguments: Words, standard_input: str) -> str:
    options, operands = _SHELL.split(arguments)
    # A shell takes the value of `-o` from the next word, even where other letters follow the `o`.
    if any(re.match(r"\+|-[a-zA-Z]*[oO].", word.text) for word in arguments[: len(arguments) - len(operands) + 1]):
        raise UnclearOptions
    if "--version" in options or "--help" in options:
        return ""
    if "-c" in options:
        return operands[0].text if operands else ""
    return standard_input if "-s" in options else _script_in_file(operands, standard_input)


def _script_in_file(operands: Words, standard_input: str) -> str:
    """A script on the disk is a program like any other, and is not read. A pipe in its place may hold anything."""
    if not operands:
        return standard_input
    is_stream = re.search(r"(^|/)(dev|proc|fd)/|(^|/)(stdin|\d+)$", operands[0].text)
    return UNKNOWN if is_stream or operands[0].is_computed else ""


def _command_of_xargs(arguments: Words) -> Words:
    options, command = XARGS.split(arguments)
    if not command:
        return [Word("echo"), ANY_WORDS]
    placeholder = options.get("-I")
    if placeholder is None:
        return [*command, ANY_WORDS]
    if UNKNOWN in placeholder:
        raise UnclearOptions
    # A later `-n` or `-L` turns `-I` off, and then the input is appended after all.
    return [*_filled_in(command, placeholder), ANY_WORDS]


def _commands_of_find(arguments: Words) -> Iterator[Words]:
    if len(arguments) > _MOST_FIND_ARGUMENTS:
        raise UnclearOptions
    texts = [word.text for word in arguments]
    for place, word in enumerate(arguments):
        if word.text in _FIND_ACTIONS:
            ends = (end for end in range(place + 1, len(texts)) if _ends_action(texts, end))
            yield _filled_in(arguments[place + 1 : next(ends, len(texts))], "{}")
        elif word.may_split and re.search(r"^$|[$`{]", word.written):
            raise UnclearOptions  # The word may become a whole `-exec` action.
        elif word.text.startswith((UNKNOWN, "-")) and word.is_computed:
            # The word may turn out to be `-exec`, which matters if something later can end that action.
            has_end = any(text in (";", "+") for text in texts[place + 1 :])
            if has_end and (word.may_split or not texts[place + 1].startswith(("-", "(", "!"))):
                raise UnclearOptions


def _ends_action(texts: list[str], place: int) -> bool:
    return texts[place] == ";" or texts[place - 1 : place + 1] == ["{}", "+"]


def _filled_in(words: Words, placeholder: str) -> Words:
    return [replace(word, text=word.text.replace(placeholder, UNKNOWN)) for word in words]
