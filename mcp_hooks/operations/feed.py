"""Reads the log forwards from a cursor, for one caller. A reader holds nothing but its position."""

import asyncio
import time
from dataclasses import dataclass, replace

from mcp_hooks._util.errors import HooksError
from mcp_hooks.config import LiveConfig
from mcp_hooks.events.callers import Caller
from mcp_hooks.events.event import Event
from mcp_hooks.events.filters import BUDGET, Filter
from mcp_hooks.events.time_slices import Pacer
from mcp_hooks.store.cursors import Cursor
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import log

_CHUNK = 8  # A chunk is read whole before its size is known, and its events may each be at the size limit.
_MOST_SCANNED = 5000
_MOST_CHARACTERS = 1024 * 1024
_MOST_MATCHING_COST = 20 * BUDGET
_LOOK_AGAIN_SECONDS = 0.5
_REST_SECONDS = 0.02  # Between looks, so that a busy log does not keep a waiting reader busy.


@dataclass(frozen=True)
class Batch:
    """What one read of the log found, and where the next read goes on."""

    start: Cursor
    events: list[Event]
    cursor: Cursor
    """After the last event that was looked at, whether or not it matched."""
    truncated: bool
    """Whether events that the reader asked for may be missing."""
    has_more: bool


def starting_point(tx: Tx, cursor: Cursor | None, since: float | None) -> tuple[Cursor, bool]:
    """Where to read from, and whether that skips anything. With neither a cursor nor a time, it is now."""
    state = log.state(tx)
    floor = state.pruned if since is None else max(state.pruned, log.seq_before(tx, since))
    if cursor is None:
        pruned_away = since is not None and state.pruned > 0 and since < state.pruned_before
        return Cursor(state.log_id, state.head if since is None else floor), pruned_away
    if cursor.log_id != state.log_id or cursor.seq > state.head:  # Another database's, or from before a restore.
        return Cursor(state.log_id, state.head), True
    return Cursor(state.log_id, max(cursor.seq, floor)), cursor.seq < floor


def scan(tx: Tx, caller: Caller, wanted: Filter, start: Cursor, limit: int) -> tuple[list[Event], Cursor, bool]:
    """The events after `start` that may match, how far that got, and whether the log goes on.

    Once matching has used its budget, events are returned untested, for `Pacer.select` to test.
    """
    head, position = log.state(tx).head, start.seq
    events: list[Event] = []
    characters, cost = 0, 0.0
    seqs = log.positions(tx, after=position, upto=head, limit=_MOST_SCANNED, types=wanted.events, reader=caller)
    for index in range(0, len(seqs), _CHUNK):
        for event in log.at(tx, seqs[index : index + _CHUNK]):
            cost += wanted.data_cost(len(event.text))
            if cost > _MOST_MATCHING_COST or wanted.wants_data(event.data):
                if len(events) == limit or characters > _MOST_CHARACTERS:
                    return events, Cursor(start.log_id, position), True
                events.append(event)
                characters += len(event.text)
            position = event.seq
    more = len(seqs) == _MOST_SCANNED
    return events, Cursor(start.log_id, position if more else head), more


class Feed:
    """Serves polls and streams: reads a caller's events from a cursor, and can wait for new ones."""

    def __init__(self, database: Database, config: LiveConfig, pacer: Pacer) -> None:
        self._pacer = pacer
        self._database = database
        self._config = config
        self.closing = False
        """Set when the server is stopping, which ends every wait."""

    async def read(
        self,
        caller: Caller,
        wanted: Filter,
        cursor: Cursor | None,
        *,
        since: float | None = None,
        limit: int,
        wait: float = 0,
    ) -> Batch:
        """With `wait`, an empty batch is returned only after that many seconds."""

        def read(tx: Tx) -> Batch:
            start, truncated = starting_point(tx, cursor, since)
            events, end, more = scan(tx, caller, wanted, start, limit)
            return Batch(start, events, end, truncated, more)

        deadline, changed = time.monotonic() + wait, self._database.changed
        while True:
            heard = changed.rings
            batch = await self._database.read(read)
            batch = replace(batch, events=await self._pacer.select(wanted, batch.events))
            if not self._config.current.admits(caller):
                raise HooksError("The token of this request was removed from the config, or changed.")
            left = deadline - time.monotonic()
            if batch.events or batch.truncated or left <= 0 or self.closing:
                return batch
            cursor, since = batch.cursor, None
            if not batch.has_more:
                await asyncio.sleep(_REST_SECONDS)
                await changed.wait(heard, min(left, _LOOK_AGAIN_SECONDS))
