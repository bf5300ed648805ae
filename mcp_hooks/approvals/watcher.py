"""Watches the database on behalf of all the calls that wait for a person."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import anyio

from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.tasks import Bell
from mcp_hooks.store.engine import locks
from mcp_hooks.store.engine.database import Database
from mcp_hooks.store.tables import approvals
from mcp_hooks.store.tables.approvals import Approval

_POLL_SECONDS = 0.15


@dataclass(eq=False, slots=True)
class Watch:
    """What the watcher knows of one waiting call's request. The bell rings when there is news."""

    approval_id: str
    revision: int
    """The newest revision of the request that has been seen."""
    error: StoreError | None = None
    bell: Bell = field(default_factory=Bell)


class ApprovalWatcher:
    """Asks which requests have changed, in one query however many calls wait, and wakes only their calls."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._watches: dict[str, set[Watch]] = {}
        self._new_revisions: list[int] = []
        """Where the watches that began since the last query start. A request may change before its watch begins."""
        self._ended_waits: list[tuple[str, str]] = []
        self._has_work = asyncio.Event()

    @contextmanager
    def watching(self, approval: Approval) -> Iterator[Watch]:
        watch = Watch(approval.id, approval.revision)
        self._watches.setdefault(approval.id, set()).add(watch)
        self._new_revisions.append(approval.revision)
        self._has_work.set()
        try:
            yield watch
        finally:
            self._watches[approval.id].discard(watch)
            if not self._watches[approval.id]:
                del self._watches[approval.id]

    def note_end_of_wait(self, approval_id: str, waiter: str) -> None:
        """Have it recorded soon that this call waits no more. A cancelled call cannot write that itself."""
        self._ended_waits.append((approval_id, waiter))
        self._has_work.set()

    def wake_all(self, error: StoreError | None = None) -> None:
        for watches in self._watches.values():
            for watch in watches:
                watch.error = watch.error or error
                watch.bell.ring()

    async def run(self) -> None:
        self._has_work = asyncio.Event()  # An event belongs to one loop, and a runtime may be opened again in another.
        seen = min((watch.revision for watches in self._watches.values() for watch in watches), default=None)
        try:
            while True:
                if not (self._watches or self._ended_waits):
                    seen = None
                    self._has_work.clear()
                    await self._has_work.wait()
                await asyncio.sleep(_POLL_SECONDS)
                seen = await self._look(seen)
                await self._record_ended_waits()
        finally:
            with anyio.move_on_after(0.5, shield=True):
                await self._record_ended_waits()

    async def _look(self, seen: int | None) -> int | None:
        """Wake the calls whose requests have changed after the revision `seen`, and return the newest revision."""
        starts, self._new_revisions = self._new_revisions, []
        if seen is not None:
            starts.append(seen)
        if not (starts and self._watches):
            return None
        try:
            changed = await self._database.read(partial(approvals.changed_after, revision=min(starts)), needs_log=False)
        except StoreError as error:
            self.wake_all(error)
            return min(starts)
        for approval_id, revision in changed.items():
            for watch in self._watches.get(approval_id, ()):
                if revision > watch.revision:
                    watch.revision = revision
                    watch.bell.ring()
        return max(changed.values(), default=min(starts))

    async def _record_ended_waits(self) -> None:
        ended, self._ended_waits = self._ended_waits, []
        if ended:
            with suppress(StoreError):  # Each wait's stored deadline then ends it.
                await self._database.write(partial(approvals.end_waits, waits=ended), wait=0.1, lock=locks.APPROVALS)
