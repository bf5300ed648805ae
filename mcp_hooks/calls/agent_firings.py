"""Works out which call a firing of an agent's hook is about, through the database, so that any process can."""

import asyncio
from dataclasses import dataclass, replace

from mcp_hooks import times
from mcp_hooks.calls.agent_messages import HookReport
from mcp_hooks.calls.call import Call
from mcp_hooks.store import agent_calls
from mcp_hooks.store.agent_calls import AgentCall
from mcp_hooks.store.database import Database, Tx
from mcp_hooks.store.vault import Vault

_SAME_ID_SECONDS = 60
_NO_ID_SECONDS = 10
"""How long after one hook another may report the same call, if there is no id to go by."""
_POLL_SECONDS = 0.05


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
        use_key = vault.digest("tool use", *whose, report.tool_use_id) if report.tool_use_id else None
        hook = f"{report.stage} {report.client} {'with' if use_key else 'without'} id"
        return cls(hook, vault.digest("agent call", *whose, call.cwd, tool, call.arguments), use_key)

    def may_be_about(self, row: AgentCall) -> bool:
        """For a call that no id ties to this firing."""
        return self.hook not in row.hooks and not (self.use_key and row.use_key)


def arrive(tx: Tx, firing: Firing, call: Call, decide_by: float) -> AgentCall:
    """Before a tool: the row of the call if another hook has reported it, or else a new row with `call`'s id."""
    for row in agent_calls.alike(tx, firing.fingerprint):
        if _is_reported_again(firing, row):
            return _noted(tx, row, firing)
    new = AgentCall(call.id, firing.fingerprint, firing.use_key, "deciding", call.started_at, decide_by, [firing.hook])
    return agent_calls.save(tx, new)


def _is_reported_again(firing: Firing, row: AgentCall) -> bool:
    age = times.now() - row.changed_at
    if row.state in ("adopted", "finished") or (row.state == "deciding" and age > 0):
        return False
    if firing.use_key and firing.use_key == row.use_key:
        was_told_to_repeat = row.state == "waiting" and firing.hook in row.hooks
        return age < _SAME_ID_SECONDS and not was_told_to_repeat
    return age < _NO_ID_SECONDS and firing.may_be_about(row)


async def decided(database: Database, row: AgentCall) -> AgentCall | None:
    """Wait for the answer that another hook's request is working out. None if that request has ended without one."""
    found: AgentCall | None = row
    while found and found.state == "deciding":
        if found.changed_at < times.now():
            return None
        await asyncio.sleep(_POLL_SECONDS)
        found = await database.read(lambda tx: agent_calls.get(tx, row.id), needs_log=False)
    return found


def leave(tx: Tx, firing: Firing, call: Call) -> AgentCall | None:
    """After a tool: mark its call as finished. Returns the row as it was, or None if the call was not known."""
    row, now = _call_that_ran(tx, firing), times.now()
    if row is None:
        new = AgentCall(call.id, firing.fingerprint, firing.use_key, "finished", call.started_at, now, [firing.hook])
        agent_calls.save(tx, new)
        return None
    agent_calls.remove_claim(tx, row.id)
    _noted(tx, replace(row, state="finished", changed_at=now), firing)
    return row


def _call_that_ran(tx: Tx, firing: Firing) -> AgentCall | None:
    # The id comes first, because another hook may have changed the arguments since we saw them.
    if firing.use_key and (row := agent_calls.latest_with_use_key(tx, firing.use_key)):
        return row if row.state in ("running", "adopted", "finished") else None
    for row in filter(firing.may_be_about, agent_calls.alike(tx, firing.fingerprint)):
        has_just_finished = row.state == "finished" and times.now() - row.changed_at < _NO_ID_SECONDS
        if has_just_finished or row.state in ("running", "adopted"):
            return row
    return None


def _noted(tx: Tx, row: AgentCall, firing: Firing) -> AgentCall:
    hooks = sorted({*row.hooks, firing.hook})
    return agent_calls.save(tx, replace(row, hooks=hooks, use_key=row.use_key or firing.use_key))
