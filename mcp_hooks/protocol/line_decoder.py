"""Decodes a pipe's lines. A large one is decoded in a thread, while the small requests behind it go ahead.

Decoded in order, a call behind 10 MB would wait more than twice as long.
"""

import asyncio
from typing import Any, NamedTuple

from mcp_hooks._util.json import LARGE_BYTES, decode, decode_in_thread
from mcp_hooks.protocol.pipes import read_line

RawLine = tuple[bytes, bytes | None]


class Line(NamedTuple):
    """A line and what it holds. At the end of the stream, `text` is empty."""

    text: bytes
    end: bytes | None
    """For a line over the limit, `text` holds only its first bytes, and `end` its last bytes."""
    message: Any
    is_json: bool


class LineDecoder:
    """Decodes lines. With `may_overtake`, only requests pass a large line, as a cancellation must stay behind it."""

    def __init__(self, reader: asyncio.StreamReader, limit: int, *, may_overtake: bool) -> None:
        self._reader = reader
        self._limit = limit
        self._may_overtake = may_overtake
        self._decoding: asyncio.Task[Line] | None = None
        self._reading: asyncio.Task[RawLine] | None = None
        """The read of the line after a large one, until that line is taken."""

    async def next(self) -> Line:
        if self._decoding is None:
            reading, self._reading = self._reading, None
            text, end = await (reading or read_line(self._reader, self._limit))
            if len(text) < LARGE_BYTES:
                return _decode(text, end)
            self._decoding = asyncio.create_task(_decode_large(text))
        try:
            if self._may_overtake and (request := await self._request_behind(self._decoding)):
                return request
            line = await self._decoding
        except asyncio.CancelledError:
            for task in filter(None, (self._decoding, self._reading)):
                task.cancel()
            raise
        self._decoding = None
        return line

    async def _request_behind(self, decoding: "asyncio.Task[Line]") -> Line | None:
        self._reading = self._reading or asyncio.create_task(read_line(self._reader, self._limit))
        await asyncio.wait([decoding, self._reading], return_when=asyncio.FIRST_COMPLETED)
        if decoding.done() or len(self._reading.result()[0]) >= LARGE_BYTES:
            return None
        line = _decode(*self._reading.result())
        if not (isinstance(line.message, dict) and line.message.keys() >= {"id", "method"}):
            return None
        self._reading = None
        return line


def _decode(text: bytes, end: bytes | None) -> Line:
    try:
        return Line(text, end, None if end else decode(text), True)
    except (ValueError, RecursionError):
        return Line(text, end, None, False)


async def _decode_large(text: bytes) -> Line:
    try:
        return Line(text, None, await decode_in_thread(text), True)
    except (ValueError, RecursionError):
        return Line(text, None, None, False)
