"""The two ends of a pipe, as bytes: reading bounded lines, and writing as much as the other end has room for."""

import asyncio
import os
import sys
import time
from typing import Protocol

from mcp_hooks._util.tasks import resolve
from mcp_hooks.protocol.unreadable import EDGE_BYTES

_CHUNK = 256 * 1024
_UNREAD_SECONDS = 0.1
_POLL_SECONDS = 0.01


class Writer(Protocol):
    """The writing end of a pipe or a file. It has no buffer, so whatever it did not take can still be withdrawn."""

    def write(self, data: memoryview) -> int:
        """Return how many bytes were taken, which may be none. Raises OSError if the other end is gone."""

    async def wait_for_room(self) -> None: ...


class PipeWriter:
    """Writes to a pipe or a socket without blocking."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor

    def write(self, data: memoryview) -> int:
        try:
            return os.write(self._descriptor, data)
        except BlockingIOError:
            return 0

    async def wait_for_room(self) -> None:
        loop = asyncio.get_running_loop()
        has_room = loop.create_future()
        loop.add_writer(self._descriptor, resolve, has_room)
        try:
            await has_room
        finally:
            loop.remove_writer(self._descriptor)


class CautiousPipeWriter(PipeWriter):
    """Adds nothing to a pipe whose reader has stopped.

    A pipe holds hundreds of small calls, and a call that is in the pipe can no longer be withdrawn.
    """

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._seen_empty_at = time.monotonic()

    def write(self, data: memoryview) -> int:
        return super().write(data) if self._is_being_read() else 0

    async def wait_for_room(self) -> None:
        if self._is_being_read():
            await super().wait_for_room()
        else:
            await asyncio.sleep(_POLL_SECONDS)  # No event says that a pipe has become empty.

    def _is_being_read(self) -> bool:
        if not _has_unread_bytes(self._descriptor):
            self._seen_empty_at = time.monotonic()
        return time.monotonic() - self._seen_empty_at < _UNREAD_SECONDS


if sys.platform == "linux":
    import fcntl
    import termios

    def _has_unread_bytes(descriptor: int) -> bool:
        return any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))

else:

    def _has_unread_bytes(descriptor: int) -> bool:
        """Only Linux is known to tell a pipe's writer how many bytes are unread."""
        return False


async def open_reader(
    descriptor: int, into: asyncio.StreamReader | None = None
) -> tuple[asyncio.StreamReader, asyncio.BaseTransport]:
    reader = into or asyncio.StreamReader(_CHUNK)
    pipe = os.fdopen(descriptor, "rb", 0)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), pipe
    )
    return reader, transport


async def read_line(reader: asyncio.StreamReader, limit: int) -> tuple[bytes, bytes | None]:
    """Read one line, and return `(line, None)`.

    For a line over the limit, return its first and last bytes instead. At the end of the stream, the line is empty.
    """
    parts: list[bytes] = []
    size = 0
    while True:
        try:
            part, ended = await reader.readuntil(), True
        except asyncio.LimitOverrunError as overrun:
            part, ended = await reader.readexactly(overrun.consumed), False
        except asyncio.IncompleteReadError as end:
            part, ended = end.partial, True
        except ConnectionError:
            part, ended = b"", True
        if ended and not parts and len(part) <= limit:
            return part, None
        parts.append(part)
        size += len(part)
        if size > limit + 1:
            parts = [parts[0][:EDGE_BYTES], b"".join(parts[-2:])[-EDGE_BYTES:]]
        if ended:
            return (parts[0], parts[1]) if size > limit + 1 else (b"".join(parts), None)
