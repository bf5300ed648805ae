"""Works out which call a firing of an agent's hook is about, among the rows of the calls that it may be about."""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

from mcp_hooks._util import times
from mcp_hooks.agents.reports import HookReport
from mcp_hooks.calls.call import Call
from mcp_hooks.store.tables.agent_calls import AgentCall
from mcp_hooks.store.vault import Vault

_SAME_ID_SECONDS = 60
_NO_ID_SECONDS = 10
"""How long after one hook another may report the same call, if there is no id to go by."""


@dataclass(frozen=True)
class Firing:
    """What is known of the call that one firing reports."""

    hook: str
    """Tells hooks apart. Without an id for the call, one hook that fires twice reports two calls."""
    fingerprint: str
    use_key: str | None

    @classmethod
    def of(cls, report: HookReport, call: Call, vault: Vault) -> "Firing":
        whose = call.caller.name, call.conversation
        # A client that also runs another client's hooks gives its shell and file tools other names there.
        tool = (
            report.kind if report.kind in ("shell", "read", "write") else min(report.mcp_names or [call.tool], key=len)
        )
        # It holds no secret, so it needs no key. A process that starts on a full disk may have none yet.
        use_key = (
            hashlib.sha256(ascii((*whose, report.tool_use_id)).encode()).hexdigest() if report.tool_use_id else None
        )
        hook = f"{report.stage} {report.client} {'with' if use_key else 'without'} id"
        return cls(hook, vault.digest("agent call", *whose, call.cwd, tool, call.arguments), use_key)

    def may_be_about(self, row: AgentCall) -> bool:
        """For a call that no id ties to this firing."""
        return self.hook not in row.hooks and not (self.use_key and row.use_key)


class Match(NamedTuple):
    """The row of the call that a firing is about."""

    before: AgentCall | None
    """None if no hook had reported the call."""
    after: AgentCall


def arrive(firing: Firing, call: Call, decide_by: float, rows: list[AgentCall]) -> Match:
    """Before a tool: the call that another hook has reported, or else a new one. `rows` are newest first."""
    for row in rows:
        if row.fingerprint == firing.fingerprint and _is_reported_again(firing, row):
            return Match(row, _noted(row, firing))
    new = AgentCall(call.id, firing.fingerprint, firing.use_key, "deciding", call.started_at, decide_by, [firing.hook])
    return Match(None, new)


def _is_reported_again(firing: Firing, row: AgentCall) -> bool:
    age = times.now() - row.changed_at
    if row.state in ("adopted", "finished") or (row.state == "deciding" and age > 0):
        return False
    if firing.use_key and firing.use_key == row.use_key:
        was_told_to_repeat = row.state == "waiting" and firing.hook in row.hooks
        return age < _SAME_ID_SECONDS and not was_told_to_repeat
    return age < _NO_ID_SECONDS and firing.may_be_about(row)


def leave(firing: Firing, call: Call, rows: list[AgentCall]) -> Match:
    """After a tool: its call, marked as finished."""
    row, now = _call_that_ran(firing, rows), times.now()
    if row:
        return Match(row, _noted(replace(row, state="finished", changed_at=now), firing))
    new = AgentCall(call.id, firing.fingerprint, firing.use_key, "finished", call.started_at, now, [firing.hook])
    return Match(None, new)


def _call_that_ran(firing: Firing, rows: list[AgentCall]) -> AgentCall | None:
    # The id comes first, because another hook may have changed the arguments since we saw them.
    for row in rows:
        if firing.use_key and row.use_key == firing.use_key:
            return row if row.state in ("running", "adopted", "finished") else None
    for row in filter(firing.may_be_about, rows):
        has_just_finished = row.state == "finished" and times.now() - row.changed_at < _NO_ID_SECONDS
        if has_just_finished or row.state in ("running", "adopted"):
            return row
    return None


def _noted(row: AgentCall, firing: Firing) -> AgentCall:
    return replace(row, hooks=sorted({*row.hooks, firing.hook}), use_key=row.use_key or firing.use_key)
