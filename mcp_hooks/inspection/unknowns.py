"""Tells which of the things that a rule looks at are missing from a logged call."""

from dataclasses import dataclass, replace
from typing import Any

from mcp_hooks.calls.call import Call
from mcp_hooks.config.models.rules import Rule
from mcp_hooks.redaction.redactor import REDACTED
from mcp_hooks.rules.conditions.values import Fields, Unjudgeable
from mcp_hooks.rules.matching import Match


@dataclass(frozen=True)
class LoggedCall:
    """A call as far as the log has it."""

    call: Call
    is_cut: bool
    knows_roles: bool

    def gaps_for(self, rule: Rule) -> list[str] | None:
        """Why it cannot be told if the rule's `match` holds. None if what is known already rules that out."""
        gaps = {field: gap for field in rule.match if (gap := self._gap_in(field, rule))}
        known = {field: written for field, written in rule.match.items() if field not in gaps}
        if not Match(known, is_for_allow=rule.action == "allow").fit(Fields(self.call)):
            return None
        return list(dict.fromkeys(gaps.values()))

    def _gap_in(self, field: str, rule: Rule) -> str | None:
        head, route = field.partition(".")[0], self.call.route
        if head == "role" and not self.knows_roles:
            return "the caller's roles, which are not logged"
        if head == "annotations" and not route.definition:
            return "the tool's annotations, which no server lists today"
        if head == "paths" and route.source == "agent":
            return "the call's paths, which are not logged"
        if head == "arguments" and self.is_cut:
            return "arguments that were cut to fit the log"
        if head == "arguments" and self._is_redacted(field) and not self._denies_anyway(field, rule):
            return f"{field}, which is redacted in the log"
        return None

    def _is_redacted(self, field: str) -> bool:
        values = [value.raw for value in Fields(self.call).values(field)]
        # The mask starts with a bracket, so a field that lies under a masked object is found as unjudgeable.
        may_be_under_a_mask = any(isinstance(value, Unjudgeable) for value in values)
        return REDACTED in repr(self.call.arguments if may_be_under_a_mask else values)

    def _denies_anyway(self, field: str, rule: Rule) -> bool:
        """A denial needs only one value, which may be among those that were not redacted."""
        intact = Fields(replace(self.call, arguments=_without_masked(self.call.arguments)))
        if rule.action != "deny" or not intact.values(field):
            return False
        return bool(Match({field: rule.match[field]}, is_for_allow=False).fit(intact))


def _without_masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_masked(item) for key, item in value.items() if REDACTED not in key}
    if isinstance(value, list):
        return [_without_masked(item) for item in value]
    return None if isinstance(value, str) and REDACTED in value else value
