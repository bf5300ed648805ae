"""A program on this machine, so that a subscriber needs no server."""

import asyncio
import os
import signal
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mcp_hooks._util.logs import printable
from mcp_hooks.destinations.base import AttemptResult, DeliveryDefaults, Destination
from mcp_hooks.destinations.receiver import Receiver
from mcp_hooks.net.connections import Connections
from mcp_hooks.store.tables.deliveries import Delivery

_REDACTED_BYTES = 16_384
_SHOWN_CHARACTERS = 500


class Command(Destination):
    """Runs a program for each event, without a shell. The envelope comes on stdin, and exit code 0 acknowledges it."""

    # Its deliveries are ordered, so a long schedule would hold up every later event behind one that fails.
    defaults = DeliveryDefaults(timeout=30, schedule=(1, 5, 30))
    is_for_config_only = True

    async def deliver(
        self, receiver: Receiver, batch: Sequence[Delivery], connections: Connections
    ) -> list[AttemptResult]:
        [delivery] = batch
        project = delivery.event.project
        folder = project if project and Path(project).is_dir() else receiver.endpoint.folder
        result, start = AttemptResult(time.time()), time.monotonic()
        if not receiver.may_send():
            result.error = "command: the process was held up for too long before it could start the command"
            return [result]
        # With files for pipes, nothing waits on a program that does not read, or on a child that it leaves behind.
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
            stdin.write(f"{self.body(delivery)}\n".encode(errors="replace"))
            stdin.seek(0)
            try:
                process = await asyncio.create_subprocess_exec(
                    *receiver.endpoint.command,
                    stdin=stdin,
                    stdout=asyncio.subprocess.DEVNULL,
                    stderr=stderr,
                    cwd=folder,
                    env=connections.outbound.environment,
                    start_new_session=True,
                )
                result.error = await _failure_of(process, receiver.timeout)
            except OSError as error:
                result.error = f"command: it cannot be started: {error.strerror}"
            if result.error and (size := stderr.seek(0, os.SEEK_END)):
                stderr.seek(max(0, size - _REDACTED_BYTES))
                said = connections.outbound.redact(stderr.read().decode(errors="replace"))
                result.error += f"; its stderr ends: {printable(' '.join(said.split())[-_SHOWN_CHARACTERS:])}"
        result.seconds = time.monotonic() - start
        return [result]


async def _failure_of(process: asyncio.subprocess.Process, seconds: float) -> str | None:
    try:
        code = await asyncio.wait_for(process.wait(), seconds)
    except TimeoutError:
        return f"timeout after {seconds:g} s"
    finally:
        if process.returncode is None:  # It is late, or this process is stopping.
            with suppress(ProcessLookupError):
                if os.name == "posix":
                    os.killpg(process.pid, signal.SIGKILL)
                else:
                    process.kill()
            await process.wait()
    return f"command: exit code {code}" if code else None
