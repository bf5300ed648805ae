"""Chooses how much of a large value to look at, so that redaction costs about the same whatever the value's size."""

import sys
from itertools import islice
from typing import Any, Final, NamedTuple

from mcp_hooks._util.event_size import MAX_BODY_BYTES, MAX_DEPTH

CONTAINERS: Final = (dict, list, tuple)


class Bounds(NamedTuple):
    """How many characters of each string, and how many items of each container, are kept."""

    characters: int
    items: int

    @property
    def margin(self) -> int:
        """How far past a string's cut secrets are looked for, so that one that the cut splits is still recognised."""
        return 4096 + min(self.characters, 12288)


WHOLE = Bounds(MAX_BODY_BYTES, sys.maxsize)
STEPS = [
    Bounds(*step)
    for step in [(131072, 16384), (32768, 4096), (8192, 1024), (2048, 256), (512, 64), (256, 16), (128, 4), (128, 0)]
]
"""Ever tighter bounds for a value that is too large for an event. The last leaves too little to exceed any limit."""

_WORK_BUDGET = 400_000
_ITEM_WORK = 40  # Looking at one item costs about as much as searching this many characters.


def bounds_for(value: Any) -> Bounds:
    """`WHOLE` for any value that could fit in an event."""
    if _is_within(value, WHOLE, MAX_BODY_BYTES, item_cost=2):
        return WHOLE
    return next(bounds for bounds in STEPS if _is_within(value, bounds, _WORK_BUDGET, _ITEM_WORK) or not bounds.items)


def _is_within(value: Any, bounds: Bounds, budget: int, item_cost: int) -> bool:
    """Adds up the cost level by level, and stops as soon as it is past the budget."""
    longest, most_items, level = bounds.characters + bounds.margin, bounds.items, [value]
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for item in level:
            if isinstance(item, str):
                budget -= len(item) if len(item) < longest else longest
            elif isinstance(item, CONTAINERS):
                budget -= item_cost * min(len(item), most_items)
                if budget >= 0:
                    below += islice(item, most_items)
                    below += islice(item.values(), most_items) if isinstance(item, dict) else ()
            if budget < 0:
                return False
        if not below:
            break
        level = below
    return True
