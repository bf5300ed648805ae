"""Calls that wait for a person, begun in the background."""

import asyncio

from mcp_hooks.calls.call import Call, Route
from mcp_hooks.events.callers import Caller
from tests.support import DEADLINE, eventually

RULES = [
    {"tool": "write", "match": {"arguments.mode": "wipe"}, "action": "deny"},
    {"tool": "write", "match": {"arguments.mode": "prod"}, "action": "require_approval"},
    {"tool": ["write", "send"], "action": "require_approval"},
]


def configure(project, rules=RULES, **settings):
    project.configure(permissions={"rules": rules}, approvals={"wait_seconds": DEADLINE} | settings)


def begin(hooks, tool="write", caller="ann", conversation="c", **arguments):
    """Start a call. The task's result is its refusal, or None if it may run."""
    call = Call(
        tool=tool,
        arguments=arguments,
        shown_arguments=arguments,
        caller=Caller(caller),
        conversation=conversation,
        route=Route(source="native"),
    )

    async def refusal():
        return (await hooks.lifecycle.begin(call)).refusal

    return asyncio.create_task(refusal())


async def pending(hooks, count=1):
    async def enough():
        return await hooks.approvals.count_pending() == count

    await eventually(enough)
    return await hooks.approvals.pending()


async def logged(hooks, name):
    return [each["data"] for each in (await hooks.history.events())[0] if each["event"] == name]
