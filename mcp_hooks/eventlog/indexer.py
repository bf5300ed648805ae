"""Keeps the calls table and the search index up to date with the log, without slowing any call."""

import asyncio
import time
from dataclasses import dataclass
from functools import partial

from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.logs import log as logger
from mcp_hooks.eventlog import call_rows
from mcp_hooks.store.engine import locks
from mcp_hooks.store.engine.database import Database, Row, Tx
from mcp_hooks.store.tables import calls, conversations, log, queue, search
from mcp_hooks.store.tables.calls import CallRow, IndexPositions

READER_SECONDS = 3.0
"""How long a query spends on indexing before it answers from an incomplete index."""
_READER_BATCH = 2048
_BACKGROUND_BATCH = 256
_BATCH_CHARACTERS = 1_000_000
_TURN_SECONDS = 0.5
_BUSY_EVENTS_A_SECOND = 200
_BUSY_SHARE = 1 / 30
"""The most of its time that a process spends on indexing while calls are busy."""


@dataclass(frozen=True)
class _Batch:
    """What a batch of events adds to the indexes. It is computed in a read transaction, to keep the write short."""

    old: IndexPositions
    new: IndexPositions
    rows: list[CallRow]
    replaced: list[CallRow]
    conversations: list[Row]
    turn_events: list[Row]
    blocks: list[search.Block]


class Indexer:
    """Follows the log from a stored position. If two processes prepare the same batch, only the first saves it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._one_at_a_time = asyncio.Lock()
        self._last_look: tuple[float, int] | None = None
        self._rests_until = 0.0
        self._left_at: int | None = None
        """Where the index ended when this process last read or moved it."""

    async def take_turn(self) -> None:
        """Index new events in the background. Under load, do one small batch and leave the rest for later."""
        positions = await self._database.read(calls.index_positions)
        began, head, is_busy = time.monotonic(), positions.head, self._is_busy(positions.head)
        is_done_by_another = self._left_at not in (None, positions.calls)
        self._left_at = positions.calls
        if is_done_by_another or (is_busy and began < self._rests_until):
            return
        while positions.calls < head and time.monotonic() < began + _TURN_SECONDS:
            positions = await self._step(_BACKGROUND_BATCH)
            if is_busy or positions.head - head > _BUSY_EVENTS_A_SECOND * _TURN_SECONDS:
                self._rests_until = began + (time.monotonic() - began) / _BUSY_SHARE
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
            self._left_at = batch.new.calls
            # The shared lock excludes pruning, which deletes from the indexes, but not the delivery workers.
            return await self._database.write(partial(_save, batch), lock=locks.OWN_DELIVERIES)


def _prepare(size: int, tx: Tx) -> _Batch:
    old = calls.index_positions(tx)
    # The search index ends at a full block, so the events after it are read again until they fill the next block.
    events = log.following_within(tx, old.search, size, _BATCH_CHARACTERS)
    reached = events[-1].seq if events else old.head
    if reached < old.head and log.window_end(tx, reached, old.head + 1, 1) is None:
        reached = old.head  # The newest events have been pruned.
    new_events = [event for event in events if event.seq > old.calls]
    rows, replaced = call_rows.derive(tx, new_events)
    blocks = list(search.full_blocks(events))
    new = IndexPositions(max(reached, old.calls), blocks[-1].last_seq if blocks else old.search, old.head)
    return _Batch(
        old, new, rows, replaced, call_rows.by_conversation(new_events, rows), call_rows.turn_events(new_events), blocks
    )


def _save(batch: _Batch, tx: Tx) -> IndexPositions:
    if calls.move_index_positions(tx, batch.old, batch.new):
        calls.save(tx, batch.rows, batch.replaced)
        conversations.add_calls(tx, batch.conversations)
        conversations.add_turn_events(tx, batch.turn_events)
        search.add(tx, batch.blocks)
    return calls.index_positions(tx)
