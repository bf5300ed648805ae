"""Serves one client over stdin and stdout."""

import asyncio
import os
import stat
import sys
import threading
from contextlib import suppress

import anyio

from mcp_hooks import process
from mcp_hooks.events.models import SessionStart
from mcp_hooks.gateway.lines import Lines, Writer, open_reader, open_writer
from mcp_hooks.logs import Throttle
from mcp_hooks.server.assembly import Assembly


def _take_wire() -> tuple[int, int]:
    """Move the protocol to private descriptors. A stray print then reaches stderr, and a stray read gets nothing."""
    wire = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return wire


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


def _read_in_thread(descriptor: int) -> asyncio.StreamReader:
    """For what the event loop cannot watch: a file, a terminal, or anything on Windows."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()

    def pump() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError):
                while chunk := os.read(descriptor, 65536):
                    loop.call_soon_threadsafe(reader.feed_data, chunk)
            loop.call_soon_threadsafe(reader.feed_eof)

    threading.Thread(target=pump, daemon=True).start()
    return reader


class _BlockingWriter:
    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "wb")
        self.write = self._file.write

    async def drain(self) -> None:
        self._file.flush()


async def serve(assembly: Assembly) -> None:
    incoming, outgoing = _take_wire()
    reader = (await open_reader(incoming))[0] if _is_pipe(incoming) else _read_in_thread(incoming)
    writer: Writer = await open_writer(outgoing) if _is_pipe(outgoing) else _BlockingWriter(outgoing)
    throttle = Throttle()

    def on_noise(line: bytes) -> None:
        if line.strip():
            throttle.warn("client_noise", "", "A line on stdin is not JSON-RPC, and is ignored.")

    lines, server, scope = Lines(reader, writer, on_noise), assembly.server, anyio.CancelScope()
    process.on_stop(scope.cancel)
    async with assembly.running(SessionStart(transport="stdio")):
        with scope:
            await server.run(lines, lines, server.create_initialization_options())
            assembly.attachment.end_reason = "stdin_closed"
