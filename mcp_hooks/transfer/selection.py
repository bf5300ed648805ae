"""Finds the calls, events and approvals that an export's filters choose, a page at a time, within one snapshot."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from mcp_hooks.events.event import Event
from mcp_hooks.events.search_text import SearchText
from mcp_hooks.operations.call_filters import TypedFilters
from mcp_hooks.store.bulk.connection import Advance, BulkConnection, Progress
from mcp_hooks.store.tables import approvals, calls, log, search
from mcp_hooks.store.tables.approvals import Approval
from mcp_hooks.store.tables.calls import CallFilter, CallRow

_EVENTS_A_PAGE = 32
"""Small, since every event may be at the size limit. Events are also popped from a page as they are used."""
_ROWS_A_PAGE = 1000


@dataclass(frozen=True, kw_only=True)
class Filters(TypedFilters):
    """The filters of the command `calls`."""

    search: str | None = None

    @property
    def choose_calls(self) -> bool:
        """Whether any filter but the time is given. Events that belong to no call are then left out."""
        return any(vars(replace(self, since=None, until=None)).values())

    def includes(self, moment: float) -> bool:
        return (self.since is None or moment >= self.since) and (self.until is None or moment <= self.until)


class WholeCall(NamedTuple):
    """A call with its two events. The outcome is None while the call is unfinished."""

    row: CallRow
    request: Event | None
    outcome: Event | None


class _Positions:
    """A set of positions in the log, as one bit for each, so that a million take a few megabytes."""

    def __init__(self) -> None:
        self._bits_by_page: dict[int, int] = defaultdict(int)

    def add(self, seq: int) -> None:
        page, offset = divmod(seq, _EVENTS_A_PAGE)
        self._bits_by_page[page] |= 1 << offset

    def __len__(self) -> int:
        return sum(bits.bit_count() for bits in self._bits_by_page.values())

    def pages(self) -> Iterator[list[int]]:
        for page in sorted(self._bits_by_page):
            bits = self._bits_by_page[page]
            yield [page * _EVENTS_A_PAGE + offset for offset in range(_EVENTS_A_PAGE) if bits >> offset & 1]


class Selection:
    """What the filters choose, oldest first. With `needs_calls`, the log ends where the index of calls does."""

    def __init__(self, source: BulkConnection, filters: Filters, progress: Progress, *, needs_calls: bool) -> None:
        self._source, self._tx = source, source.tx
        self._filters = filters
        self._progress = progress
        positions = calls.index_positions(self._tx)
        self._end = positions.calls if needs_calls else positions.head
        self._after = 0 if filters.since is None else log.seq_before(self._tx, filters.since)
        self._upto = self._end if filters.until is None else min(self._end, log.last_seq_until(self._tx, filters.until))

    def calls(self) -> Iterator[WholeCall]:
        return self._source.guarded(self._whole_calls("Writing calls"))

    def events(self) -> Iterator[Event]:
        return self._source.guarded(self._events_of_calls() if self._filters.choose_calls else self._events_in_time())

    def approvals(self) -> Iterator[Approval]:
        return self._source.guarded(self._approvals())

    @cached_property
    def _call_filter(self) -> CallFilter:
        return self._filters.resolve(self._tx)

    def _begin_walk(self, description: str) -> Advance:
        """Begin a progress step over the log. Returns a callback that takes the position reached."""
        first = log.window_end(self._tx, self._after, self._upto + 1, 1) or self._upto
        advance, reported = self._progress(description, self._upto - first), first

        def reach(seq: int) -> None:
            nonlocal reported
            advance(seq - reported)
            reported = seq

        return reach

    def _pages_of_rows(self, description: str) -> Iterator[list[CallRow]]:
        """The calls that fit every filter but the search."""
        reach, after = self._begin_walk(description), self._after
        while rows := calls.select(self._tx, self._call_filter, after, self._upto, _ROWS_A_PAGE, newest_first=False):
            yield rows
            after = rows[-1].seq
            reach(after)

    def _whole_calls(self, description: str) -> Iterator[WholeCall]:
        text = SearchText(self._filters.search) if self._filters.search else None
        candidates = search.candidates(self._tx, text, of_calls=True) if text else None
        for page in self._pages_of_rows(description):
            rows = [row for row in page if candidates is None or row.seq in candidates]
            for start in range(0, len(rows), _EVENTS_A_PAGE // 2):
                some = rows[start : start + _EVENTS_A_PAGE // 2]
                events = log.by_position(self._tx, [seq for row in some for seq in (row.seq, row.end_seq) if seq])
                for row in some:
                    request, outcome = events.pop(row.seq, None), events.pop(row.end_seq or 0, None)
                    if text is None or any(event and text.is_in(event.text) for event in (request, outcome)):
                        yield WholeCall(row, request, outcome)

    def _rows(self) -> Iterator[CallRow]:
        if self._filters.search:
            return (call.row for call in self._whole_calls("Finding calls"))
        return (row for page in self._pages_of_rows("Finding calls") for row in page)

    @cached_property
    def _references(self) -> tuple[_Positions, set[str]]:
        """Where the chosen calls' own events are, and the ids of their approvals."""
        positions, approval_ids = _Positions(), set()
        for row in self._rows():
            positions.add(row.seq)
            if row.end_seq:
                positions.add(row.end_seq)
            if row.approval_id:
                approval_ids.add(row.approval_id)
        return positions, approval_ids

    def _events_in_time(self) -> Iterator[Event]:
        reach, after = self._begin_walk("Writing events"), self._after
        while after < self._upto and (page := log.following(self._tx, after, _EVENTS_A_PAGE)):
            after = page[-1].seq
            while page:
                event = page.pop(0)
                if event.seq <= self._upto and self._filters.includes(event.time):
                    yield event
            reach(after)

    def _events_of_calls(self) -> Iterator[Event]:
        positions, approval_ids = self._references
        for event in self._approval_events() if approval_ids else ():
            if event.data.get("approval_id") in approval_ids:
                positions.add(event.seq)
        advance = self._progress("Writing events", len(positions))
        for page in positions.pages():
            events = log.by_position(self._tx, page)
            yield from (events.pop(seq) for seq in page if seq in events)
            advance(len(page))

    def _approval_events(self) -> Iterator[Event]:
        after, types = 0, calls.APPROVAL_EVENTS
        while page := log.positions(self._tx, after=after, upto=self._end, limit=_EVENTS_A_PAGE, types=types):
            yield from log.at(self._tx, page)
            after = page[-1]

    def _approvals(self) -> Iterator[Approval]:
        _, of_calls = self._references
        for approval_id, requested_at in self._source.rows("approvals", ["id", "requested_at"]):
            is_in_time = not self._filters.choose_calls and self._filters.includes(requested_at)
            if (is_in_time or approval_id in of_calls) and (approval := approvals.get(self._tx, approval_id)):
                yield approval
