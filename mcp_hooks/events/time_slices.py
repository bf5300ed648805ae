"""Runs costly matching on the event loop without making calls wait for it."""

import asyncio
import time
from collections.abc import Sequence

from mcp_hooks._util.globs import Steps, T
from mcp_hooks.events.event import Event
from mcp_hooks.events.filters import BUDGET, Filter

_SLICE_SECONDS = 0.0005
_SHARE_OF_TIME = 0.1


class Pacer:
    """Gives computations short slices in turn. Together they get a tenth of the time, however many there are."""

    def __init__(self) -> None:
        self._next_slice_at = 0.0

    async def run(self, steps: Steps[T]) -> T:
        while True:
            now = time.monotonic()
            turn = max(now, self._next_slice_at)
            self._next_slice_at = turn + _SLICE_SECONDS / _SHARE_OF_TIME
            await asyncio.sleep(turn - now)
            slice_end = time.monotonic() + _SLICE_SECONDS
            try:
                next(steps)
                while time.monotonic() < slice_end:
                    next(steps)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                overrun = max(0, time.monotonic() - slice_end)
                self._next_slice_at += overrun / _SHARE_OF_TIME

    async def select(self, wanted: Filter, events: Sequence[Event]) -> list[Event]:
        """The events whose data the filter wants. Cheap work does not wait for a turn."""

        def steps() -> Steps[list[Event]]:
            chosen = []
            for event in events:
                yield
                if (yield from wanted.data_steps(event.data)):
                    chosen.append(event)
            return chosen

        if sum(wanted.data_cost(len(event.text)) for event in events) <= BUDGET:
            return [event for event in events if wanted.wants_data(event.data)]
        return await self.run(steps())
