"""The condition `{"words": PATTERN}`, which judges a command by its program, its operands and its set of options."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from mcp_hooks._util.globs import is_glob
from mcp_hooks.shell.steps import Step

_ANY_OPERANDS = "..."
_REHEARSALS = re.compile(r"--?(help|dry-?run(=(?!none|false).*)?|what-?if|generate-cli-skeleton)", re.IGNORECASE)


class WordPatterns:
    """Several patterns, of which one must match. Most commands are ruled out by their program alone."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._by_program: dict[str, list[list[str]]] = defaultdict(list)
        for pattern in patterns:
            programs, *words = pattern.split()
            for program in programs.split("|"):
                self._by_program["*" if is_glob(program) else program.lower()].append([programs, *words])

    def match(self, step: Step) -> bool:
        if step.program not in self._by_program and "*" not in self._by_program:
            return False
        patterns = [*self._by_program.get(step.program, ()), *self._by_program.get("*", ())]
        return any(_matches(pattern, step) for pattern in patterns) and not _is_rehearsal(step)


def _is_rehearsal(step: Step) -> bool:
    """Whether the command only prints its help, or what it would do."""
    ends = (*step.arguments[:1], *step.arguments[-1:])
    return "help" in ends or ends[-1:] == ("-h",) or any(map(_REHEARSALS.fullmatch, step.arguments))


@cache
def _choices(word: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, word.split("|"))), re.IGNORECASE)


def _matches(pattern: list[str], step: Step) -> bool:
    program, *words = pattern
    operands = []
    for word in words:
        if word.startswith("!"):
            if _has(step, word[1:]):
                return False
        elif word.startswith("-") or re.match(r"[A-Z_*]+=", word):
            if not _has(step, word):
                return False
        else:
            operands.append(word)
    return _choices(program).match(step.program) is not None and _has_operands(step.arguments, operands)


def _has(step: Step, word: str) -> bool:
    """Whether the command has one of these options, variables or arguments, anywhere."""
    for choice in word.split("|"):
        option, equals, value = choice.partition("=")
        if choice.startswith("-") and equals:
            found = any(map(_choices(value).match, step.values(option)))
        elif choice.startswith("-"):
            found = any(fnmatch.fnmatchcase(each, choice) for each in step.options)
        else:
            found = any(map(_choices(choice).match, (*step.variables, *step.arguments)))
        if found:
            return True
    return False


def _has_operands(arguments: Sequence[str], wanted: list[str]) -> bool:
    """The operands must come first, and in order. A word after an option may be that option's value, or an operand."""
    reached, may_be_value = {0}, False  # How many of the wanted words may have been used up.
    for argument in arguments:
        reached |= {count + 1 for count in reached if wanted[count : count + 1] == [_ANY_OPERANDS]}
        if len(wanted) in reached or not reached:
            break
        if argument.startswith("-") and argument != "-":
            may_be_value = "=" not in argument
            continue
        staying = {count for count in reached if may_be_value or wanted[count] == _ANY_OPERANDS}
        reached = staying | {count + 1 for count in reached if _choices(wanted[count]).match(argument)}
        may_be_value = False
    return len(wanted) in reached
