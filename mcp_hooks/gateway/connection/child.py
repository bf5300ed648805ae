"""Runs an upstream server as a child process. The process and its descendants end with the connection."""

import asyncio
import os
import signal
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import BinaryIO

import anyio

from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.logs import Throttle, log
from mcp_hooks._util.tasks import BackgroundJobs, background_jobs
from mcp_hooks.config.models.config_file import ServerEntry
from mcp_hooks.protocol.lines import Lines
from mcp_hooks.protocol.outbox import Outbox
from mcp_hooks.protocol.peer import Peer
from mcp_hooks.protocol.pipes import CautiousPipeWriter, open_reader, read_line

_GRACE_SECONDS = 1
_LONGEST_LOG_LINE = 64 * 1024
# The watchdog's stdin is a pipe that closes when this process ends, even by kill -9. The watchdog then ends
# the child's process group.
_WATCHDOG = 'read -r _; kill -s KILL -- "-$0" 2>/dev/null'


class Child:
    """An upstream server that runs as a child process, and is spoken to over its stdin and stdout."""

    def __init__(
        self, name: str, entry: ServerEntry, environment: Mapping[str, str], redact: Callable[[str], str]
    ) -> None:
        self._name = name
        self._entry = entry
        self._environment = environment
        self._redact = redact
        self._stderr: deque[str] = deque(maxlen=50)
        self._stderr_ended = asyncio.Event()
        self._exit_code: int | None = None
        self._throttle = Throttle()

    def failure_details(self) -> str:
        """What is known of how the process ended."""
        code = self._exit_code
        ending = "" if code is None else f" It exited with code {code}." if code >= 0 else f" Signal {-code} ended it."
        # Redacted as one text, because a private key spans lines.
        stderr = "\n".join(self._redact("\n".join(self._stderr)).splitlines()[-10:])[-2000:]
        return ending + (f" Its stderr ends:\n{stderr}" if stderr else "")

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Peer]:
        async with background_jobs() as jobs:
            stack = AsyncExitStack()
            try:
                with anyio.CancelScope(shield=True):
                    lines = await self._start(stack, jobs)
                yield Peer(lines, f"The server '{self._name}'")
            finally:
                with anyio.CancelScope(shield=True):
                    await stack.aclose()

    async def _start(self, stack: AsyncExitStack, jobs: BackgroundJobs) -> Lines:
        entry = self._entry
        (its_stdin, to_child), (from_child, its_stdout), (errors, its_stderr) = os.pipe(), os.pipe(), os.pipe()
        stdin = os.fdopen(to_child, "wb", 0)
        outbox = Outbox(CautiousPipeWriter(to_child), self._note_stall)
        (reader, stdout), (error_reader, stderr) = await open_reader(from_child), await open_reader(errors)
        for close in (stdin.close, stdout.close, stderr.close):
            stack.callback(close)
        try:
            process = await asyncio.create_subprocess_exec(
                entry.command or "",
                *entry.args,
                stdin=its_stdin,
                stdout=its_stdout,
                stderr=its_stderr,
                env=self._environment,
                cwd=entry.cwd,
                start_new_session=True,
            )
        except OSError as error:
            where = f" in {entry.cwd}" if entry.cwd else ""
            raise HooksError(f"The command '{entry.command}' cannot be started{where}: {error.strerror}.") from None
        finally:
            for descriptor in (its_stdin, its_stdout, its_stderr):
                os.close(descriptor)
        jobs.start(f"relay the stderr of {self._name}", partial(self._relay_stderr, error_reader))
        stack.push_async_callback(self._wait_for_last_stderr)
        await stack.enter_async_context(_watchdog(process.pid))
        stack.push_async_callback(self._stop, process, stdin)
        stack.push_async_callback(outbox.close)
        jobs.start(f"wait for {self._name} to end", partial(self._end_with, process, stdout))
        return Lines(reader, outbox, self._note_noise, to_upstream=True)

    async def _end_with(self, process: asyncio.subprocess.Process, stdout: asyncio.BaseTransport) -> None:
        """Close stdout once the child has exited, because a grandchild could otherwise keep the pipe open."""
        await process.wait()
        _signal_group(process.pid, signal.SIGKILL)
        await asyncio.sleep(0.2)
        stdout.close()

    async def _stop(self, process: asyncio.subprocess.Process, stdin: BinaryIO) -> None:
        stdin.close()
        for number in (signal.SIGTERM, signal.SIGKILL):
            with anyio.move_on_after(_GRACE_SECONDS):
                await process.wait()
            if number == signal.SIGTERM:
                self._exit_code = process.returncode
            _signal_group(process.pid, number)
        await process.wait()

    async def _relay_stderr(self, reader: asyncio.StreamReader) -> None:
        in_private_key = False
        while line := (await read_line(reader, _LONGEST_LOG_LINE))[0]:
            text = line.decode(errors="replace").rstrip()
            self._stderr.append(text)
            if not in_private_key:
                log.info("[%s] %s", self._name, self._redact(text))
            if "PRIVATE KEY" in text:
                in_private_key = "-----BEGIN" in text and "-----END" not in text
            await asyncio.sleep(0)  # Lines that are already buffered would otherwise keep every call waiting.
        self._stderr_ended.set()

    async def _wait_for_last_stderr(self) -> None:
        with anyio.move_on_after(0.2):
            await self._stderr_ended.wait()

    def _note_stall(self) -> None:
        message = f"Server '{self._name}' has stopped reading its input. Calls to it wait, and fail once too many do."
        self._throttle.warn("upstream_stalled", "", message)

    def _note_noise(self, line: bytes) -> None:
        if text := self._redact(line[:4096].decode(errors="replace").strip())[:200]:
            self._throttle.warn("upstream_noise", "", f"Server '{self._name}' wrote to stdout what is not MCP: {text}")


@asynccontextmanager
async def _watchdog(group: int) -> AsyncIterator[None]:
    quiet = asyncio.subprocess.DEVNULL
    watchdog = await asyncio.create_subprocess_exec(
        "/bin/sh",
        "-c",
        _WATCHDOG,
        str(group),
        stdin=asyncio.subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        env={},
        start_new_session=True,
    )
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            watchdog.kill()
        await watchdog.communicate(b"")


def _signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
