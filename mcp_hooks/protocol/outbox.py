"""The lines that wait for the other end of a connection to read them."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from mcp_hooks._util.tasks import Bell
from mcp_hooks.protocol.pipes import Writer

_BEHIND_BYTES = 1024 * 1024
_FULL_BYTES = 32 * 1024 * 1024
_FULL_LINES = 1000
_BURST_SECONDS = 0.0003
_WRITE_BYTES = 64 * 1024
_STALLED_SECONDS = 1
_REPORT_SECONDS = 5


@dataclass(eq=False, slots=True)
class Outgoing:
    """One line, and how much of it has been written."""

    data: bytes
    written: int = 0


class Outbox:
    """Writes lines in order, at once if there is room. Those who add lines keep it bounded, by its properties.

    A line that closely follows a write waits for the event loop's next turn, and shares a write with those behind it.
    `on_stall` is called when lines wait and the other end has stopped reading.
    """

    def __init__(self, writer: Writer, on_stall: Callable[[], None]) -> None:
        self.closed = False
        self.changed = Bell()
        """Rings when fewer bytes wait."""
        self._writer = writer
        self._on_stall = on_stall
        self._lines: deque[Outgoing] = deque()
        self._bytes = 0
        self._progress_at = -math.inf
        self._is_gathering = False
        self._flushing: asyncio.Task[None] | None = None

    @property
    def is_behind(self) -> bool:
        """Whether so much waits that no work should start which would add to it."""
        return self._bytes >= _BEHIND_BYTES or len(self._lines) >= _FULL_LINES

    @property
    def is_full(self) -> bool:
        return self._bytes >= _FULL_BYTES or len(self._lines) >= _FULL_LINES

    def put(self, data: bytes) -> Outgoing:
        line = Outgoing(data)
        if self.closed:
            return line
        self._lines.append(line)
        self._bytes += len(data)
        if self._flushing is None and not self._is_gathering:
            if time.monotonic() - self._progress_at < _BURST_SECONDS:
                self._is_gathering = True
                asyncio.get_running_loop().call_soon(self._start_writing)
            else:
                self._start_writing()
        return line

    def withdraw(self, line: Outgoing) -> None:
        """Take back a line of which nothing has been written."""
        if not self.closed:
            self._lines.remove(line)
            self._bytes -= len(line.data)
            self.changed.ring()

    def replace_end(self, line: Outgoing, start: int, end: bytes) -> None:
        """Rewrite a line from `start` on, which must not have been written yet."""
        if not self.closed:
            self._bytes += start + len(end) - len(line.data)
            line.data = line.data[:start] + end

    async def wait_for_room(self) -> bool:
        """Wait while the outbox is full. Returns False if it stays full because the other end does not read."""
        while self.is_full:
            patience = self._progress_at + _STALLED_SECONDS - time.monotonic()
            if patience <= 0:
                self._on_stall()
                return False
            await self.changed.wait(self.changed.rings, patience)
        return True

    async def wait_while_behind(self) -> None:
        while self.is_behind:
            await self.changed.wait(self.changed.rings)

    async def wait_until_empty(self) -> None:
        while self._lines:
            await self.changed.wait(self.changed.rings)

    async def close(self) -> None:
        """Drop what waits. The writer is not used again, so its descriptor may then be closed."""
        if self._is_gathering:
            self._write_what_fits()
        self._discard()
        if flushing := self._flushing:
            flushing.cancel()
            await asyncio.wait([flushing])

    def _discard(self) -> None:
        self.closed, self._bytes = True, 0
        self._lines.clear()
        self.changed.ring()

    def _start_writing(self) -> None:
        self._is_gathering = False
        self._progress_at = time.monotonic()
        self._write_what_fits()
        if self._lines:
            self._flushing = asyncio.create_task(self._flush())

    def _write_what_fits(self) -> None:
        while self._lines:
            data = self._next_write()
            try:
                taken = self._writer.write(data)
            except OSError:  # The other end is gone, which the reader will find too.
                self._discard()
                return
            if not taken:
                return
            self._note_written(taken)
            if taken < len(data):
                return

    def _next_write(self) -> memoryview:
        """All the lines that wait, if they are small enough to be worth a copy, or else the first."""
        first = self._lines[0]
        is_joined = len(self._lines) > 1 and not first.written and self._bytes <= _WRITE_BYTES
        data = b"".join([line.data for line in self._lines]) if is_joined else first.data
        return memoryview(data)[first.written :]

    def _note_written(self, count: int) -> None:
        self._progress_at = time.monotonic()
        self._bytes -= count
        self.changed.ring()
        while count:
            line = self._lines[0]
            share = min(count, len(line.data) - line.written)
            line.written += share
            count -= share
            if line.written == len(line.data):
                self._lines.popleft()
                line.data = b""  # A request keeps its `Outgoing` until it is answered.

    async def _flush(self) -> None:
        try:
            while self._lines:
                try:
                    async with asyncio.timeout(_REPORT_SECONDS):
                        await self._write_more()
                except TimeoutError:
                    self._on_stall()
        finally:
            self._flushing = None

    async def _write_more(self) -> None:
        before = self._progress_at
        while self._lines and self._progress_at == before:
            await self._writer.wait_for_room()
            self._write_what_fits()
