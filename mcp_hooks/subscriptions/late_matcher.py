"""Finishes the matching that was too costly to do inside an event's commit.

It takes at most a tenth of the time. The caller's `ordered` subscriptions and MCP Events cursors wait for it.
The config's subscribers are always matched inside the commit.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import anyio

from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.globs import Steps
from mcp_hooks._util.tasks import until_beat
from mcp_hooks.events.time_slices import Pacer
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import queue
from mcp_hooks.subscriptions.matching import may_receive
from mcp_hooks.subscriptions.registry import Registry
from mcp_hooks.subscriptions.subscription import Subscription

_LOOK_SECONDS = 0.25
_IDLE_LOOK_SECONDS = 2
_EVENTS_AT_ONCE = 10


class LateMatcher:
    """Turns postponed events into deliveries. Each owner has a task, so none waits for another's backlog."""

    def __init__(
        self, database: Database, registry: Registry, wake: Callable[[Iterable[str]], None], pacer: Pacer
    ) -> None:
        self._database = database
        self._registry = registry
        self._wake = wake
        """Tells the worker which subscriptions have new deliveries."""
        self._pacer = pacer

    async def run(self) -> None:
        busy: set[str] = set()

        async def serve(owner: str) -> None:
            with suppress(StoreError):  # The events stay postponed, and the next look finds them.
                while await self._match_oldest(owner):
                    pass
            busy.remove(owner)

        async with anyio.create_task_group() as group:
            while True:
                heard = self._database.changed.rings
                with suppress(StoreError):
                    for owner in await self._database.read(queue.owners_with_postponed) - busy:
                        busy.add(owner)
                        group.start_soon(serve, owner)
                await self._until_worth_looking(heard)

    async def _until_worth_looking(self, heard: int) -> None:
        """Only a commit can postpone an event, and only for a caller. But SQLite reports no other process's commit."""
        latest = time.monotonic() + until_beat(_IDLE_LOOK_SECONDS)
        while True:
            await self._database.changed.wait(heard, max(0, latest - time.monotonic()))
            await asyncio.sleep(until_beat(_LOOK_SECONDS))
            if self._registry.snapshot.has_callers or time.monotonic() >= latest:
                return

    async def drain(self) -> None:
        """Wait until every postponed event is matched."""
        while await self._database.read(queue.owners_with_postponed):
            await asyncio.sleep(_LOOK_SECONDS)

    async def _match_oldest(self, owner: str) -> bool:
        """Returns whether the owner had any postponed events."""

        def read(tx: Tx) -> tuple[list[queue.Postponed], Mapping[str, Subscription]]:
            return queue.oldest_postponed(tx, owner, _EVENTS_AT_ONCE), self._registry.current(tx).by_id

        batch, known = await self._database.read(read)
        if not batch:
            return False
        wanted_by = await self._pacer.run(_match(batch, known))
        await self._database.write(partial(self._settle, batch, wanted_by))
        # An ordered subscription may have waited for an event that it turned out not to want.
        self._wake({name for ids in wanted_by for name in ids})
        self._wake(name for name in batch[-1].subscription_ids if name in known and known[name].options.ordered)
        return True

    def _settle(self, batch: Sequence[queue.Postponed], wanted_by: Sequence[list[str]], tx: Tx) -> None:
        known = self._registry.current(tx).by_id
        for postponed, ids in zip(batch, wanted_by, strict=True):
            queue.settle_postponed(tx, postponed, [name for name in ids if name in known])


def _match(batch: Sequence[queue.Postponed], known: Mapping[str, Subscription]) -> Steps[list[list[str]]]:
    """For each event, the ids of the subscriptions that want it."""
    wanted_by = []
    for postponed in batch:
        event, ids = postponed.event, []
        for subscription in (known[name] for name in postponed.subscription_ids if name in known):
            wanted = subscription.filter
            wants_type = yield from wanted.type_steps(event.type)
            if wants_type and may_receive(subscription, event) and (yield from wanted.data_steps(event.data)):
                ids.append(subscription.id)
        wanted_by.append(ids)
    return wanted_by
