"""Serves one client over stdin and stdout."""

import asyncio
import os
import secrets
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import anyio

from mcp_hooks._util import process
from mcp_hooks._util.logs import Throttle
from mcp_hooks.config import LiveConfig
from mcp_hooks.events.models import SessionStart
from mcp_hooks.protocol.either_era import EitherEra
from mcp_hooks.protocol.eras import ENDLESS_METHODS
from mcp_hooks.protocol.lines import Lines
from mcp_hooks.protocol.outbox import Outbox
from mcp_hooks.protocol.peer import Peer
from mcp_hooks.protocol.pipes import PipeWriter, Writer, open_reader
from mcp_hooks.server.proxy_server import ProxyServer

_LAST_ANSWERS_SECONDS = 1  # A client that closes stdin sends SIGTERM about 2 s later.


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


class _Stdin(asyncio.StreamReader):
    """Reads stdin, and reports its end even while nothing reads, as during a handshake that waits for an upstream."""

    def __init__(self, on_end: Callable[[], None]) -> None:
        super().__init__()
        self._on_end = on_end

    def feed_eof(self) -> None:
        super().feed_eof()
        self._on_end()


class _ThreadedInput(asyncio.ReadTransport):
    """Reads in a thread from input that the event loop cannot watch: a file, a terminal, or anything on Windows."""

    def __init__(self, descriptor: int, reader: asyncio.StreamReader) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._reader = reader
        self._loop = asyncio.get_running_loop()
        self._wanted = threading.Event()

    def start(self) -> None:
        self._reader.set_transport(self)
        self.resume_reading()
        threading.Thread(target=self._pump, daemon=True).start()

    def pause_reading(self) -> None:
        self._wanted.clear()

    def resume_reading(self) -> None:
        self._wanted.set()

    def _pump(self) -> None:
        fed = threading.Semaphore(0)
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError):
                while self._wanted.wait() and (chunk := os.read(self._descriptor, 65536)):
                    self._loop.call_soon_threadsafe(self._reader.feed_data, chunk)
                    self._loop.call_soon_threadsafe(fed.release)
                    fed.acquire()  # The reader can ask for a pause only once it has been fed.
            self._loop.call_soon_threadsafe(self._reader.feed_eof)


class _BlockingWriter:
    """Writes to a stdout that the event loop cannot watch: a file, a terminal, or anything on Windows."""

    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "wb")

    def write(self, data: memoryview) -> int:
        self._file.write(data)
        self._file.flush()
        return len(data)

    async def wait_for_room(self) -> None:
        pass


class Client(Peer):
    """The one client, at the other end of stdin and stdout, or of a relay."""

    def __init__(self, reader: asyncio.StreamReader, writer: Writer, server: ProxyServer) -> None:
        self.outbox = Outbox(writer, self._note_stall)
        self.on_other_line: Callable[[bytes], None] = self._note_noise
        """Is given each line that is not JSON-RPC."""
        lines = Lines(
            reader, self.outbox, lambda line: self.on_other_line(line), server.hooked.tool_calls.record_rejected
        )
        # A relay's client talks to one server after another, and its answer to one must not fit another's question.
        super().__init__(lines, "The client", first_id=secrets.randbelow(2**30) + 1)
        self.scope = anyio.CancelScope()
        """Cancelling it ends the session in order."""
        self._server = server
        self._directory = server.proxy.directory
        self._throttle = Throttle()

    async def serve(self) -> None:
        eras = EitherEra(self._server.server, self, self._server.hooked.tool_calls.record_rejected)
        async with self._server.running(SessionStart(transport="stdio")):
            with self.scope:
                await self.run(eras.on_request, eras.on_notify)
            with anyio.move_on_after(_LAST_ANSWERS_SECONDS):
                await self.outbox.wait_until_empty()
            await self.outbox.close()

    async def at_end_of_input(self) -> None:
        """Wait briefly after stdin ends, so that requests that were piped in still get their answers."""
        with anyio.move_on_after(_LAST_ANSWERS_SECONDS) as patience:
            while any(method not in ENDLESS_METHODS for method, _, _ in self.serving.values()):
                if self._directory.starting or self._limiter.is_working_through_queue:
                    patience.deadline = anyio.current_time() + _LAST_ANSWERS_SECONDS
                await asyncio.sleep(0.02)

    def _note_stall(self) -> None:
        self._throttle.warn("client_stalled", "", "The client has stopped reading stdout. Its requests will wait.")

    def _note_noise(self, line: bytes) -> None:
        if line.strip():
            self._throttle.warn("client_noise", "", "A line on stdin is not JSON-RPC, and is ignored.")


async def serve(server: ProxyServer, config: LiveConfig) -> None:
    def on_end() -> None:
        # This runs outside any task, where anyio cannot tell the time if sniffio is installed.
        server.hooked.end_reason = "stdin_closed"
        seconds = config.current.settings.startup_seconds + _LAST_ANSWERS_SECONDS
        asyncio.get_running_loop().call_later(seconds, client.scope.cancel)

    (incoming, outgoing), reader = _take_wire(), _Stdin(on_end)
    client = Client(reader, PipeWriter(outgoing) if _is_pipe(outgoing) else _BlockingWriter(outgoing), server)
    if _is_pipe(incoming):
        await open_reader(incoming, reader)
    else:
        _ThreadedInput(incoming, reader).start()
    process.on_stop(client.scope.cancel)
    await client.serve()
