"""The write buffer of a connection: lines that the other end has yet to read."""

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
_STALLED_SECONDS = 1
_REPORT_SECONDS = 5


@dataclass(eq=False, slots=True)
class Outgoing:
    """One line, and how much of it has been written."""

    data: bytes
    written: int = 0


class Outbox:
    """Writes lines in order, at once if there is room. Callers must apply backpressure: see `is_behind`, `is_full`.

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
        self._flushing: asyncio.Task[None] | None = None

    @property
    def is_behind(self) -> bool:
        """Whether so much is buffered that no new work should start."""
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
        if self._flushing is None:
            self._progress_at = time.monotonic()
            self._write_what_fits()
            if self._lines:
                self._flushing = asyncio.create_task(self._flush())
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
        """Drop the buffered lines. The writer is not used again, so its descriptor may then be closed."""
        self._discard()
        if flushing := self._flushing:
            flushing.cancel()
            await asyncio.wait([flushing])

    def _discard(self) -> None:
        self.closed, self._bytes = True, 0
        self._lines.clear()
        self.changed.ring()

    def _write_what_fits(self) -> None:
        while self._lines:
            line = self._lines[0]
            try:
                taken = self._writer.write(memoryview(line.data)[line.written :])
            except OSError:  # The other end is gone, which the reader will find too.
                self._discard()
                return
            if not taken:
                return
            self._progress_at = time.monotonic()
            self._bytes -= taken
            line.written += taken
            self.changed.ring()
            if line.written < len(line.data):
                return
            self._lines.popleft()
            line.data = b""  # Free the bytes, since a request keeps its `Outgoing` until it is answered.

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
