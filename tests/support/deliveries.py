"""Emits events, and follows a subscription's deliveries."""

from mcp_hooks.events.callers import OPERATOR, Caller
from tests.support import eventually

ANN = Caller("ann", "ann")


async def emit(hooks, count=1, start=0):
    for n in range(start, start + count):
        hooks.emit("test.tick", n=n)
    await hooks.journal


async def state(hooks, subscription_id="audit"):
    return next(each for each in await hooks.subscriptions.list(OPERATOR) if each["id"] == subscription_id)


async def reaches(hooks, subscription_id="audit", **expected):
    async def holds():
        return (await state(hooks, subscription_id)).items() >= expected.items()

    await eventually(holds)
