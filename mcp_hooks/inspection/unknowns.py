"""Reads past calls from the event log, and tells which of the things that a rule looks at are missing there."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mcp_hooks.calls.call import Call
from mcp_hooks.calls.decision import Action
from mcp_hooks.config.models.rules import Rule
from mcp_hooks.events.event import Event
from mcp_hooks.redaction.redactor import REDACTED
from mcp_hooks.rules.conditions.values import Fields, Unjudgeable
from mcp_hooks.rules.matching import Match
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import log

_PAGE = 200
_TYPES = ("tool_call", "tool_result", "tool_error", "approval_granted")
# Events without a `decision` say only in their error text that the gate refused the call.
_DENIED = re.compile(r"\S+ is denied by the operator's permissions\.")
_HELD_BACK = re.compile(
    r"(This call|\S+) (did|has) not run: (it needs|a person denied|an identical call|request \w+ expired)"
)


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
        if head == "paths" and route.source == "agent" and route.kind in ("read", "write") and not self.call.paths:
            return "the call's paths, which were not logged"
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


async def call_events(database: Database, since: float) -> AsyncIterator[Event]:
    """The events of calls, oldest first, up to the log's present end. Only one page is in memory at a time."""
    after, upto = await database.read(lambda tx: (log.seq_before(tx, since), log.state(tx).head))
    while page := await database.read(partial(_page, after=after, upto=upto)):
        for event in page:
            yield event
        after = page[-1].seq


def _page(tx: Tx, after: int, upto: int) -> list[Event]:
    return log.at(tx, log.positions(tx, after=after, upto=upto, limit=_PAGE, types=_TYPES))


def logged_decision(outcome: Event, *, was_granted: bool) -> tuple[Action | None, bool]:
    """What the gate decided, or None if the call ended before a decision, and whether the call ran."""
    data = outcome.data
    decision, error = data.get("decision"), data.get("error") or ""
    if decision in ("allowed", "approved"):
        return "allow" if decision == "allowed" else "require_approval", True
    if decision == "waiting" or (decision != "allowed" and _HELD_BACK.match(error)):
        return "require_approval", False
    if decision == "denied" or _DENIED.match(error):
        return "deny", False
    if was_granted:
        return "require_approval", True
    # An event with a conversation would have had a decision too, and a cancelled call may have been waiting.
    if "conversation_id" in data or data.get("cancelled"):
        return None, False
    return "allow", True
