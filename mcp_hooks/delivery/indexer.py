"""Keeps the calls table and the search index in step with the log, away from the path of any call."""

import asyncio
import time
from dataclasses import dataclass
from functools import partial

from mcp_hooks.delivery import call_rows
from mcp_hooks.errors import StoreError
from mcp_hooks.events.event import Event
from mcp_hooks.logs import log as logger
from mcp_hooks.store import calls, locks, log, queue, search
from mcp_hooks.store.calls import CallRow, IndexPositions
from mcp_hooks.store.database import Database, Tx

READER_SECONDS = 3.0
"""How long a reader indexes before it answers with what there is."""
_READER_BATCH = 2048
_BACKGROUND_BATCH = 256
_BATCH_CHARACTERS = 1_000_000
_PAGE = 8
"""A page is read whole before its size is known, so it must be small even if every event is at the size limit."""
_TURN_SECONDS = 0.5
_BUSY_EVENTS_A_SECOND = 200


@dataclass(frozen=True)
class _Batch:
    """What some events add to the indexes. It is worked out in a read, so that the write is short."""

    old: IndexPositions
    new: IndexPositions
    rows: list[CallRow]
    replaced: list[CallRow]
    blocks: list[search.Block]


class Indexer:
    """Follows the log from a stored position. If two processes prepare the same batch, only the first saves it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._one_at_a_time = asyncio.Lock()
        self._last_look: tuple[float, int] | None = None

    async def take_turn(self) -> None:
        """The background chore. While calls are busy it does one small batch, and leaves the rest for a lull."""
        deadline = time.monotonic() + _TURN_SECONDS
        positions = await self._database.read(calls.index_positions)
        is_busy = self._is_busy(positions.head)
        head = positions.head
        while positions.calls < head and time.monotonic() < deadline:
            positions = await self._step(_BACKGROUND_BATCH)
            if is_busy or positions.head - head > _BUSY_EVENTS_A_SECOND * _TURN_SECONDS:
                return
            await asyncio.sleep(queue.BREATH_SECONDS)

    async def catch_up(self, seconds: float | None = None) -> int:
        """Index what is logged by now, for a bounded time. Returns how many of those events are still left."""
        deadline = time.monotonic() + (READER_SECONDS if seconds is None else seconds)
        positions = await self._database.read(calls.index_positions)
        head = positions.head
        try:
            while positions.calls < head and time.monotonic() < deadline:
                positions = await self._step(_READER_BATCH)
        except StoreError as error:
            logger.debug("A reader goes on with an index that is behind: %s", error)
        return max(0, head - positions.calls)

    def _is_busy(self, head: int) -> bool:
        now = time.monotonic()
        last_look, self._last_look = self._last_look, (now, head)
        if last_look is None:
            return True
        looked_at, head_then = last_look
        return head - head_then > _BUSY_EVENTS_A_SECOND * (now - looked_at)

    async def _step(self, size: int) -> IndexPositions:
        async with self._one_at_a_time:
            batch = await self._database.read(partial(_prepare, size))
            if batch.new == batch.old:
                return batch.old
            # This lock keeps pruning out, which deletes from the indexes, and lets the workers go on.
            return await self._database.write(partial(_save, batch), lock=locks.OWN_DELIVERIES)


def _prepare(size: int, tx: Tx) -> _Batch:
    old = calls.index_positions(tx)
    # The search index ends at a full block, so the events after it are read again until they fill the next block.
    events: list[Event] = []
    reached, characters = old.search, 0
    while reached < old.head and len(events) < size and characters < _BATCH_CHARACTERS:
        page = log.following(tx, reached, _PAGE)
        events += page
        characters += sum(len(event.text) for event in page)
        reached = page[-1].seq if len(page) == _PAGE else old.head
    rows, replaced = call_rows.derive(tx, [event for event in events if event.seq > old.calls])
    blocks = list(search.full_blocks(events))
    new = IndexPositions(max(reached, old.calls), blocks[-1].last_seq if blocks else old.search, old.head)
    return _Batch(old, new, rows, replaced, blocks)


def _save(batch: _Batch, tx: Tx) -> IndexPositions:
    if calls.move_index_positions(tx, batch.old, batch.new):
        calls.save(tx, batch.rows, batch.replaced)
        search.add(tx, batch.blocks)
    return calls.index_positions(tx)
