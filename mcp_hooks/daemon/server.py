"""The background process: takes hooks' requests until it is idle, outdated or told to stop."""

import asyncio
import os
import signal
import socket
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from mcp_hooks import version
from mcp_hooks._util import process
from mcp_hooks._util.errors import HooksError, StoreError, describe
from mcp_hooks._util.logs import log, log_to_stderr
from mcp_hooks._util.tasks import until_beat
from mcp_hooks.config import Config
from mcp_hooks.config.stamps import Stamps, stamps_of
from mcp_hooks.daemon import answers, messages, sessions
from mcp_hooks.daemon.address import is_same_user
from mcp_hooks.daemon.lock import DaemonLock
from mcp_hooks.daemon.messages import HookFailed, Request
from mcp_hooks.eventlog.journal import Journal
from mcp_hooks.runtime import Runtime

_IDLE_SECONDS = 600
_DUE_SOON_SECONDS = 900
_LOOK_SECONDS = 0.5
_REQUEST_SECONDS = 20
_REOPEN_SECONDS = 2


def main(config_file: str, listener: int, lock: int) -> None:
    log_to_stderr()
    process.run(Daemon(Path(config_file), DaemonLock(listener, lock)).run())


class Daemon:
    """Serves one config. After it gives way, it still finishes its calls and stores their events."""

    def __init__(self, config_file: Path, lock: DaemonLock) -> None:
        self._config_file = config_file
        self._lock = lock
        self._runtime: Runtime | None = None
        self._journals: list[Journal] = []
        self._why_not_started = ""
        self._is_told_to_stop = False
        self._stamps = stamps_of([config_file, config_file.with_name(".env")])
        self._code_stamps: Stamps = {}
        self._connections: set[asyncio.Task[None]] = set()
        self._last_request_at = time.monotonic()
        self._leaving = asyncio.Event()
        self._sessions = sessions.Sessions()

    async def run(self) -> None:
        beating = asyncio.create_task(self._beat())
        async with AsyncExitStack() as stack:
            try:
                runtime = await stack.enter_async_context(answers.open_runtime_anyway(str(self._config_file)))
                self._use(runtime)
                self._stamps = runtime.config.current.stamps
                await runtime.news.resume()
                log.info("Process %s answers hooks for %s.", os.getpid(), self._config_file)
            except Exception as error:  # The hooks that have queued are told why.
                self._why_not_started = describe(error)
                log.error("%s", self._why_not_started)
            process.on_stop(self._stop)
            asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, self._leave, "a hook took it for stuck")
            accepting = asyncio.create_task(self._accept())
            await self._wait_until_unneeded(stack)
            accepting.cancel()
            await asyncio.wait([accepting])
            self._lock.listener.close()
            while self._connections:  # After a broken edit, sessions may stay for long.
                await asyncio.wait(self._connections, timeout=_LOOK_SECONDS)
                self._leave_if_replaced()
            while self._has_unstored_events() and not self._is_told_to_stop:
                await asyncio.sleep(_LOOK_SECONDS)
        beating.cancel()

    def _use(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._journals.append(runtime.journal)
        self._code_stamps = stamps_of(filter(None, [Path(version.__file__), runtime.config.current.plugins_dir]))
        runtime.config.follow(self._follow_edit)

    async def _follow_edit(self, previous: Config, config: Config) -> None:
        """Only a good edit comes here. After a broken one the sessions stay, and keep the last good config."""
        if self._sessions:
            try:
                await self._sessions.follow_edit(config)
            finally:  # This comes last, or the process could end before it has logged the edit.
                self._leave("its config was edited")

    def _has_unstored_events(self) -> bool:
        return any(journal.has_unstored_events for journal in self._journals)

    async def _beat(self) -> None:
        while True:
            self._lock.show_life()
            await asyncio.sleep(until_beat(_LOOK_SECONDS))

    def _stop(self) -> None:
        self._is_told_to_stop = True
        self._leave("it was told to stop")
        if self._runtime:
            self._runtime.end_waits()
        self._sessions.end_waits()

    def _leave(self, because: str) -> None:
        self._give_way(because)
        self._sessions.hand_over()

    def _give_way(self, because: str) -> None:
        """From now on the next process takes the hooks and new sessions."""
        if self._lock.is_held:
            log.info("Process %s ends, because %s.", os.getpid(), because)
        self._lock.give_up()
        if self._runtime:  # The hooks that wait for an event then ask the next process.
            self._runtime.operations.inbox.closing = True
        self._leaving.set()

    async def _wait_until_unneeded(self, stack: AsyncExitStack) -> None:
        while not self._leaving.is_set():
            self._lock.trim_log()
            lacks_database = self._runtime is not None and self._runtime.lacks_database
            with suppress(TimeoutError):
                await asyncio.wait_for(self._leaving.wait(), _REOPEN_SECONDS if lacks_database else _LOOK_SECONDS)
                return
            if self._runtime is None:
                self._leave("it could not start")
            elif not self._lock.is_reachable() or not self._config_file.exists():
                self._leave("its socket or its config is gone")
            elif lacks_database:
                await self._try_database(stack, self._runtime)
            elif self._is_idle(self._runtime):
                self._leave("it is idle")
            self._leave_if_replaced()

    def _leave_if_replaced(self) -> None:
        if self._sessions and stamps_of(self._code_stamps) != self._code_stamps:
            self._leave("it was upgraded, or got a plugin")  # Its sessions would otherwise keep it for ever.
        self._leave_if_database_changed()

    async def _try_database(self, stack: AsyncExitStack, stand_in: Runtime) -> None:
        """The stand-in stays open, and hands its events to the new runtime through the spill."""
        try:
            runtime = await stack.enter_async_context(answers.open_runtime(stand_in.config.current))
            runtime.agent_calls.take_over(stand_in.agent_calls)
            self._use(runtime)
            log.info("The database is open now.")
        except StoreError:
            if self._is_idle(stand_in):
                self._leave("it is idle")
        except Exception as error:  # The next process tells the hooks.
            self._leave(f"of this: {describe(error)}")

    def _is_idle(self, runtime: Runtime) -> bool:
        if self._connections or time.monotonic() - self._last_request_at < _idle_seconds():
            return False
        return not (self._has_unstored_events() or runtime.is_needed_within(_DUE_SOON_SECONDS))

    async def _accept(self) -> None:
        self._lock.listener.setblocking(False)
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(self._lock.listener)
            except OSError as error:
                log.warning("A hook's connection has to wait: %s", error)
                await asyncio.sleep(_LOOK_SECONDS)
                continue
            task = asyncio.create_task(self._serve(connection))
            self._connections.add(task)
            task.add_done_callback(self._connections.discard)

    async def _serve(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=connection)
        try:
            if not is_same_user(connection):
                return
            async with asyncio.timeout(_REQUEST_SECONDS):
                length = int.from_bytes(await reader.readexactly(messages.LENGTH_BYTES))
                request = Request.decode(await reader.readexactly(length))
            self._give_way_if_outdated()
            if self._lock.is_held and request.session_id:
                host = self._runtime if self._runtime and sessions.can_host(self._runtime, request) else None
                writer.write(messages.TAKEN + messages.encode_reply(messages.HOSTED if host else b""))
                if host:
                    await self._sessions.serve(host, request, reader, writer.get_extra_info("socket"))
            elif self._lock.is_held:
                writer.write(messages.TAKEN)
                reply = messages.encode_reply(await self._answer(request, reader))
                if not writer.is_closing():
                    writer.write(reply)
        except (EOFError, OSError, ValueError, TypeError) as error:
            log.debug("A hook's request could not be read: %s", error)
        except HooksError as error:
            log.warning("A relay's session ended: %s", error)
        finally:
            self._last_request_at = time.monotonic()
            writer.close()

    def _give_way_if_outdated(self) -> None:
        # A new process makes every edit count from this very call, also an edit that breaks the config.
        if stamps_of(self._stamps) != self._stamps:
            self._give_way("its config was edited")
        self._leave_if_database_changed()

    def _leave_if_database_changed(self) -> None:
        if self._runtime and not self._runtime.lacks_database and self._runtime.database.needs_restart():
            self._leave("its database was deleted, replaced or upgraded")

    async def _answer(self, request: Request, reader: asyncio.StreamReader) -> bytes | HookFailed:
        if self._runtime is None:
            return HookFailed(self._why_not_started)
        hook_gone = asyncio.create_task(_wait_for_end(reader))

        def cancel_when_hook_goes() -> None:
            hook_gone.add_done_callback(lambda _: answering.cancel())

        answering = asyncio.create_task(answers.answer(self._runtime, request, cancel_when_hook_goes))
        try:
            return await answering
        except asyncio.CancelledError:
            return HookFailed("The call was cancelled.")
        except Exception as error:
            cause = self._runtime.config.redact(describe(error))
            log.warning("A hook was not answered: %s", cause)
            return HookFailed(cause)
        finally:
            hook_gone.cancel()


async def _wait_for_end(reader: asyncio.StreamReader) -> None:
    with suppress(OSError):
        await reader.read(1)


def _idle_seconds() -> float:
    try:
        return float(os.environ.get("MCP_HOOKS_IDLE_SECONDS", _IDLE_SECONDS))
    except ValueError:
        return _IDLE_SECONDS
