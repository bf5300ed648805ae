"""Whether one rule's `match` holds for a call."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

from mcp_hooks.rules.conditions.operators import (
    alternatives,
    compile_condition,
    holds_for_nothing,
    only_operator,
    reads_commands,
)
from mcp_hooks.rules.conditions.values import Fields, Value
from mcp_hooks.rules.conditions.verdicts import Verdict


class Fit(IntEnum):
    """How well a rule fits a call."""

    NO = 0
    PARTLY = 1
    """Through doubt, or by only some of a field's values. It is too little for `allow`, and ends no search."""
    FULLY = 2


class FieldTest:
    """One entry of `match`."""

    def __init__(self, field: str, written: Any, *, is_for_allow: bool) -> None:
        self._field = field
        self._written = written
        self._condition = compile_condition(written)
        self._reads_commands = reads_commands(written)
        self._is_for_allow = is_for_allow
        self._is_negation = holds_for_nothing(written)
        self._operator = only_operator(written)

    def fit(self, fields: Fields) -> Fit:
        if (
            self._field == "arguments.*"
            and not self._is_for_allow
            and (few := fields.suspects(self._written)) is not None
        ):
            return min(self._fit_of(few, fields), Fit.PARTLY)
        return self._fit_of(fields.values(self._field), fields)

    def _fit_of(self, values: list[Value], fields: Fields) -> Fit:
        if not (values or self._is_negation or self._field == "server"):
            return Fit.NO
        if self._field == "server" and not (self._is_for_allow or self._is_negation):
            values = values + fields.values("likely_servers")
        if self._is_negation and self._field == "arguments.*" and not self._is_for_allow:
            # "A host that is not ours" is about URLs, and must not be met by every text that is no URL.
            values = [value for value in values if self._concerns(value)]
            if not values and self._operator in ("path", "host"):
                return Fit.NO
        if self._reads_commands:
            values = values + fields.as_one_command(self._field)
            verdicts = [verdict for value in values for verdict in self._judge_commands(value)]
        else:
            verdicts = [self._condition(value, None) for value in values]
        if not verdicts:
            return Fit.FULLY if self._is_negation and not self._is_for_allow else Fit.NO
        if self._field == "role":
            return self._fit_of_roles(verdicts)
        if verdicts.count(Verdict.NO) == len(verdicts):
            return Fit.NO
        return Fit.FULLY if verdicts.count(Verdict.YES) == len(verdicts) else Fit.PARTLY

    def _concerns(self, value: Value) -> bool:
        if self._operator == "host":
            return bool(value.host.hosts or value.host.is_unjudgeable)
        return self._operator != "path" or bool(value.path.places or value.path.is_open_ended)

    def _fit_of_roles(self, verdicts: list[Verdict]) -> Fit:
        """A caller has a role whatever other roles it has, and lacks it only if none of them is that role."""
        holds = Verdict.NO not in verdicts if self._is_negation else Verdict.YES in verdicts
        return Fit.FULLY if holds else Fit.NO

    def _judge_commands(self, value: Value) -> list[Verdict]:
        line = value.shell_line
        verdicts = [self._condition(value, command) for command in line.commands]
        if not line.is_understood and (value.is_named or self._is_for_allow):
            verdicts.append(Verdict.DOUBT)
        if line.has_other_effects and self._is_for_allow:
            verdicts.append(Verdict.NO)
        return verdicts


class Match:
    """A rule's `match`: all its entries must hold."""

    def __init__(self, written: Mapping[str, Any], *, is_for_allow: bool) -> None:
        self._tests = [FieldTest(field, each, is_for_allow=is_for_allow) for field, each in written.items()]
        self._least = Fit.FULLY if is_for_allow else Fit.PARTLY

    def fit(self, fields: Fields) -> Fit:
        worst = Fit.FULLY
        for test in self._tests:
            fit = test.fit(fields)
            if fit < self._least:
                return Fit.NO
            worst = min(worst, fit)
        return worst


def values_met(written: Mapping[str, Any], fields: Fields, field: str) -> list[Any]:
    """The field's values for which its condition in `match` holds."""
    condition = compile_condition(written[field]) if field in written else None
    return (
        [value.raw for value in fields.values(field) if condition(value, None) is not Verdict.NO] if condition else []
    )


def patterns_met(written: Mapping[str, Any], fields: Fields) -> list[tuple[str, Any]]:
    """Where a field of `match` lists several patterns, those that the call meets, each with its field."""
    return [
        (field, pattern)
        for field, condition in written.items()
        if len(patterns := alternatives(condition)) > 1
        for pattern in patterns
        if FieldTest(field, pattern, is_for_allow=False).fit(fields)
    ]
