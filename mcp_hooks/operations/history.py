"""The operator's view of the past: the event log, newest first, and totals over time."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.eventlog.indexer import Indexer
from mcp_hooks.events.event import Event
from mcp_hooks.events.search_text import SearchText
from mcp_hooks.operations import access
from mcp_hooks.operations.views import delivery_status, event_view
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import deliveries, log, queue, search, subscriptions

_CATCH_UP_SECONDS = 0.5
_ID_LENGTH = 36


class History:
    """Lists and finds past events of every caller, for the CLI and the console."""

    def __init__(self, database: Database, indexer: Indexer) -> None:
        self._database = database
        self._indexer = indexer

    async def events(
        self,
        *,
        types: Sequence[str] = ("*",),
        tool: str | None = None,
        since: float | None = None,
        until: float | None = None,
        text: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> tuple[list[dict[str, Any]], str | None]:
        """A page of events with their deliveries' ids and statuses, and the cursor of the older ones."""
        size, start = access.page_size(limit), access.position(cursor)

        def read(tx: Tx) -> tuple[list[dict[str, Any]], str | None]:
            if text and len(text) == _ID_LENGTH and (exact := log.by_id(tx, text.lower())):
                return _with_deliveries(tx, exact), None
            newest = log.state(tx).head if until is None else log.last_seq_until(tx, until)
            upto, oldest = min(newest, start or newest), log.seq_before(tx, since or 0)
            select = partial(log.positions, tx, newest_first=True, types=types, tool=tool, since=since, until=until)
            if text:
                found, older = _walk(tx, select, SearchText(text)).page(oldest, upto, size)
            else:
                found = select(after=oldest, upto=upto, limit=size + 1)
                older = found.pop() if len(found) > size else None
            views = _with_deliveries(tx, log.at(tx, found))
            views = [view | {"match": SearchText(text).excerpt(view["data"])} for view in views] if text else views
            return views, None if older is None else str(older)

        if text:  # A search also reads the events that are not indexed yet, so a lag makes it slower but not wrong.
            await self._indexer.catch_up(_CATCH_UP_SECONDS)
        return await self._database.read(read)

    async def event(self, prefix: str) -> dict[str, Any]:
        prefix = prefix.strip().lower()
        found = await self._database.read(lambda tx: _with_deliveries(tx, log.by_id(tx, prefix)))
        if len(found) > 1:
            raise HooksError(f"Several events have an id that starts with '{prefix}'. Give more of it.")
        if not found:
            raise HooksError(f"No event's id starts with '{prefix[:50]}'. It may be past delivery.retention_days.")
        return found[0]

    async def activity(self, starts: Sequence[float]) -> list[dict[str, Any]]:
        """Acknowledged and failed attempts in the periods that begin at these times. They are counted by clock hour."""
        first = math.ceil(starts[0] / 3600) * 3600
        starts = [first, *(start for start in starts if start > first)]
        bars = [{"start": start, "acknowledged": 0, "failed": 0} for start in starts]
        for row in await self._database.read(lambda tx: subscriptions.activity(tx, first)):
            bar = bars[bisect_right(starts, row["hour"] * 3600) - 1]
            bar["acknowledged"] += row["acknowledged"]
            bar["failed"] += row["failed"]
        return bars

    async def backlog_ages(self) -> dict[str, float]:
        """For each subscription with a backlog, the age in seconds of its oldest waiting event."""

        def read(tx: Tx) -> dict[str, float]:
            oldest = (each for row in queue.backlogs(tx) for each in deliveries.oldest_pending(tx, row["id"], 1))
            return {delivery.subscription_id: max(0, times.now() - delivery.event.time) for delivery in oldest}

        return await self._database.read(read)


def _walk(tx: Tx, positions: Callable[..., list[int]], text: SearchText) -> search.Walk[int]:
    def select(after: int, upto: int, limit: int) -> dict[int, int]:
        return {seq: seq for seq in positions(after=after, upto=upto, limit=limit)}

    def containing(seqs: list[int]) -> list[int]:
        return [event.seq for event in log.at(tx, seqs) if text.is_in(event.text)]

    return search.Walk(select, containing, search.candidates(tx, text))


def _with_deliveries(tx: Tx, events: list[Event]) -> list[dict[str, Any]]:
    by_seq = defaultdict(list)
    for row in deliveries.of_events(tx, [event.seq for event in events]):
        status = delivery_status(row["status"])
        by_seq[row["event_seq"]].append(
            {"id": row["id"], "subscription_id": row["subscription_id"], "delivery_status": status}
        )
    return [{**event_view(event), "deliveries": by_seq[event.seq]} for event in events]
