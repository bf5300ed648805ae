"""The conditions of a rule's `match`. Each judges one value."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from mcp_hooks import shell
from mcp_hooks.events.filters import as_text, glob
from mcp_hooks.rules.conditions import hosts, paths
from mcp_hooks.rules.conditions.commands import CommandGlob
from mcp_hooks.rules.conditions.values import Value
from mcp_hooks.rules.conditions.verdicts import Verdict
from mcp_hooks.rules.conditions.words import WordPatterns
from mcp_hooks.shell.steps import Step

Condition = Callable[[Value, shell.Command | None], Verdict]
"""The second argument is one command of the value, if the value is being read as a shell line."""

_OPPOSITE = {Verdict.YES: Verdict.NO, Verdict.NO: Verdict.YES, Verdict.DOUBT: Verdict.DOUBT}


def compile_condition(written: Any) -> Condition:
    """`written` is a condition as the config has it, and has been checked."""
    if isinstance(written, list):
        return _any_of([compile_condition(choice) for choice in written])
    if not isinstance(written, dict):
        return _plain(written)
    [(operator, operand)] = written.items()
    if operator == "not":
        inner = compile_condition(operand)
        return lambda value, command: _OPPOSITE[inner(value, command)]
    operands = operand if isinstance(operand, list) else [operand]
    if operator == "all":
        return _all_of([compile_condition(each) for each in operands])
    if operator == "words":
        wanted = WordPatterns(operands)
        return lambda value, _: Verdict.of(isinstance(value.raw, Step) and wanted.match(value.raw))
    return _any_of([_OPERATORS[operator](each) for each in operands])


def alternatives(written: Any) -> list[Any]:
    """The conditions of which any one is enough: the items of a list, and each operand of an operator."""
    if isinstance(written, list):
        return [each for choice in written for each in alternatives(choice)]
    if isinstance(written, dict) and written.keys().isdisjoint(("not", "all")):
        [(operator, operand)] = written.items()
        return [{operator: each} for each in operand] if isinstance(operand, list) else [written]
    return [written]


def reads_commands(written: Any) -> bool:
    """Whether the condition judges the commands of a shell line one by one."""
    if isinstance(written, list):
        return any(map(reads_commands, written))
    return isinstance(written, dict) and (
        "command" in written or reads_commands(written.get("not") or written.get("all"))
    )


def only_operator(written: Any) -> str | None:
    """`path` or `host` if the condition, through its lists and negations, tests nothing else."""
    if isinstance(written, list):
        operators = set(map(only_operator, written))
        return operators.pop() if len(operators) == 1 else None
    if not isinstance(written, dict):
        return None
    return only_operator(written["not"]) if "not" in written else next(iter(written))


def holds_for_nothing(written: Any) -> bool:
    """Whether a missing field meets the condition, which only a negation does."""
    if isinstance(written, list):
        return any(map(holds_for_nothing, written))
    return isinstance(written, dict) and "not" in written and not holds_for_nothing(written["not"])


def _any_of(choices: list[Condition]) -> Condition:
    def judge(value: Value, command: shell.Command | None) -> Verdict:
        verdicts = [choice(value, command) for choice in choices]
        return next((verdict for verdict in (Verdict.YES, Verdict.DOUBT) if verdict in verdicts), Verdict.NO)

    return choices[0] if len(choices) == 1 else judge


def _all_of(parts: list[Condition]) -> Condition:
    def judge(value: Value, command: shell.Command | None) -> Verdict:
        worst = Verdict.YES
        for part in parts:
            if (verdict := part(value, command)) is Verdict.NO:
                return verdict
            worst = verdict if verdict is Verdict.DOUBT else worst
        return worst

    return judge


def _plain(written: str | float | bool) -> Condition:
    """A value or a glob."""
    if isinstance(written, str):
        matches = glob(as_text(written))
        return lambda value, _: Verdict.DOUBT if value.text is None else Verdict.of(matches(value.text))

    def judge(value: Value, _: object) -> Verdict:
        # Many servers read "yes" or 1 as true, and "5" as 5, so a value of another type cannot be judged.
        if isinstance(value.raw, bool) == isinstance(written, bool) and isinstance(value.raw, int | float):
            return Verdict.of(value.raw == written)
        return Verdict.DOUBT if value.is_named else Verdict.NO

    return judge


def _regex(pattern: str) -> Condition:
    search = re.compile(pattern).search
    return lambda value, _: Verdict.DOUBT if value.text is None else Verdict.of(search(value.text) is not None)


def _comparison(holds: Callable[[float, float], bool], bound: float) -> Condition:
    def judge(value: Value, _: object) -> Verdict:
        is_number = isinstance(value.raw, int | float) and not isinstance(value.raw, bool)
        return Verdict.of(holds(value.raw, bound)) if is_number else Verdict.DOUBT

    return judge


def _path(pattern: str) -> Condition:
    wanted = paths.PathGlob(pattern)
    return lambda value, _: wanted.judge(value.path)


def _place(kind: str) -> Condition:
    return lambda value, _: Verdict.of(kind in value.kinds_of_place)


def _host(pattern: str) -> Condition:
    wanted = hosts.HostGlob(pattern)
    return lambda value, _: wanted.judge(value.host)


def _command(pattern: str) -> Condition:
    wanted = CommandGlob(pattern)
    return lambda _, command: Verdict.DOUBT if command is None else wanted.judge(command)


_OPERATORS: dict[str, Callable[[Any], Condition]] = {
    "path": _path,
    "place": _place,
    "host": _host,
    "command": _command,
    "regex": _regex,
    "above": partial(_comparison, lambda number, bound: number > bound),
    "below": partial(_comparison, lambda number, bound: number < bound),
}
