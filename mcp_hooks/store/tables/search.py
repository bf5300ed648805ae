"""The search index. It names the blocks of neighbouring events that may contain a text, which are then read.

Neighbours share most of their words, so an entry for each block costs a fraction of an entry for each event.
"""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from mcp_hooks.events.event import Event
from mcp_hooks.events.search_text import SearchText, grams
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import calls

T = TypeVar("T")

_BLOCK_EVENTS = 64
_BLOCK_CHARACTERS = 64_000
_MOST_GRAMS = 40
"""More grams than this hardly narrow a search further."""
_STRIDE = 200
_SEARCH_SECONDS = 2


@dataclass(frozen=True)
class Block:
    """A run of events, and the grams in them, separated by spaces."""

    first_seq: int
    last_seq: int
    grams: str


def full_blocks(events: Sequence[Event]) -> Iterator[Block]:
    """Divide events into blocks. Those left over at the end wait for more, and a search reads them directly."""
    run: list[Event] = []
    characters = 0
    for event in events:
        run.append(event)
        characters += len(event.text)
        if len(run) == _BLOCK_EVENTS or characters >= _BLOCK_CHARACTERS:
            yield Block(run[0].seq, event.seq, " ".join(grams(" ".join(each.text for each in run))))
            run, characters = [], 0


def add(tx: Tx, blocks: Sequence[Block]) -> None:
    """The calls that end in these blocks must be saved first."""
    rows = [vars(block) for block in blocks]
    tx.run_each("insert_search_block", rows)
    tx.run_each("insert_search_grams", rows)


def emptied_blocks(tx: Tx, limit: int) -> list[int]:
    """The blocks whose every event has been pruned."""
    return [row["first_seq"] for row in tx.rows("emptied_search_blocks", limit=limit)]


def delete(tx: Tx, blocks: list[int]) -> None:
    tx.run("delete_search_grams", blocks=blocks)
    tx.run("delete_search_blocks", blocks=blocks)


class Candidates:
    """The stretches of the log in which a search may find something."""

    def __init__(self, stretches: list[tuple[int, int]]) -> None:
        self._firsts: list[int] = []
        self._lasts: list[int] = []
        for first, last in sorted(stretches):
            if self._lasts and first <= self._lasts[-1] + 1:
                self._lasts[-1] = max(last, self._lasts[-1])
            elif first <= last:
                self._firsts.append(first)
                self._lasts.append(last)

    def __contains__(self, seq: int) -> bool:
        return self.nearest(seq, downwards=False) == seq

    def nearest(self, seq: int, *, downwards: bool) -> int | None:
        """This position if it is a candidate, and else the next candidate in that direction."""
        index = bisect_left(self._lasts, seq)
        is_past_the_end = index == len(self._lasts)
        if not is_past_the_end and self._firsts[index] <= seq:
            return seq
        if downwards:
            return self._lasts[index - 1] if index else None
        return None if is_past_the_end else self._firsts[index]


def candidates(tx: Tx, text: SearchText, *, of_calls: bool = False) -> Candidates:
    """Where the events may be that contain the text or, with `of_calls`, where such events' calls began."""
    positions = calls.index_positions(tx)
    if not text.grams:
        return Candidates([(1, positions.head)])
    wanted = sorted(text.grams)
    spread = wanted[:: len(wanted) // _MOST_GRAMS + 1]
    start = "first_call_seq" if of_calls else "first_seq"
    stretches = [(row[start], row["last_seq"]) for row in tx.rows("blocks_with_grams", grams=" ".join(spread))]
    stretches.append((positions.search + 1, positions.head))
    if of_calls and (began := tx.value("first_call_ending_after", after=positions.search)):
        stretches.append((began, positions.head))
    return Candidates(stretches)


@dataclass(frozen=True)
class Walk(Generic[T]):
    """Pages through search results in log order. The search index and the other filters take turns to skip ahead."""

    select: Callable[[int, int, int], dict[int, T]]
    """Takes `after`, `upto` and a limit. Returns the items that match the other filters, by position and in order."""
    containing: Callable[[list[T]], list[T]]
    """Returns those of the items that really contain the text."""
    candidates: Candidates
    newest_first: bool = True

    def page(self, after: int, upto: int, size: int) -> tuple[list[T], int | None]:
        """Up to `size` items, and the position at which to continue. A page is short if the search timed out."""
        found: list[T] = []
        deadline = time.monotonic() + _SEARCH_SECONDS
        position = upto if self.newest_first else after + 1
        while True:
            start = self.candidates.nearest(position, downwards=self.newest_first)
            if start is None or not after < start <= upto:
                return found, None
            if time.monotonic() > deadline:
                return found, start
            bounds = (after, start) if self.newest_first else (start - 1, upto)
            selected = self.select(*bounds, _STRIDE)
            likely = {seq: thing for seq, thing in selected.items() if seq in self.candidates}
            position_of = {thing: seq for seq, thing in likely.items()}
            for thing in self.containing(list(likely.values())):
                if len(found) == size:
                    return found, position_of[thing]
                found.append(thing)
            if len(selected) < _STRIDE:
                return found, None
            position = min(selected) - 1 if self.newest_first else max(selected) + 1
