"""Serves the MCP sessions of relays. Each has a runtime of its own, and so its own project, caller and conversation."""

import asyncio
import os
import socket
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from mcp_hooks._util import liveness, startup
from mcp_hooks._util.projects import project_of
from mcp_hooks._util.tasks import Tasks
from mcp_hooks.config import Config
from mcp_hooks.daemon.answers import caller_of
from mcp_hooks.daemon.messages import HANDOVER, Request
from mcp_hooks.events.callers import LOCAL
from mcp_hooks.plugins.sources import find_plugins
from mcp_hooks.protocol.pipes import PipeWriter
from mcp_hooks.runtime import Guest, Runtime

if TYPE_CHECKING:
    from mcp_hooks.protocol.peer import Peer


class _Session(NamedTuple):
    """One relay's runtime, what the relay said of itself, and the connection to its client."""

    runtime: Runtime
    request: Request
    client: "Peer"


def can_host(host: Runtime, request: Request) -> bool:
    """Upstream servers and plugins would miss the client's folder and variables here."""
    config = host.config.current
    has_own_programs = config.servers or any(find_plugins(config.plugins_dir))
    return not (has_own_programs or host.lacks_database or config.settings.http.is_reserved(request.agent_id))


class Sessions:
    """The host's runtime delivers for all of them. After an edit of the config they move on to the next process."""

    def __init__(self) -> None:
        self._count = 0
        """Those that still wait for the SDK to load count too."""
        self._running: list[_Session] = []
        self._importing: asyncio.Future[None] | None = None
        self._leaving = asyncio.Event()

    def __bool__(self) -> bool:
        return self._count > 0

    def hand_over(self) -> None:
        self._leaving.set()

    async def follow_edit(self, config: Config) -> None:
        """The calls that a session finishes here, such as one that waits for a person, are judged by the new rules."""
        for runtime, request, client in list(self._running):
            if client.serving:
                without_programs = replace(config, servers={}, plugins_dir=runtime.config.current.plugins_dir)
                await runtime.config.replace(_as_seen_by(request, without_programs))

    def end_waits(self) -> None:
        for session in self._running:
            session.runtime.end_waits()

    async def serve(
        self, host: Runtime, request: Request, reader: asyncio.StreamReader, to_relay: socket.socket
    ) -> None:
        self._count += 1
        try:
            await self._serve(host, request, reader, to_relay)
        finally:
            self._count -= 1

    async def _serve(
        self, host: Runtime, request: Request, reader: asyncio.StreamReader, to_relay: socket.socket
    ) -> None:
        # Hooks go on while the SDK loads.
        self._importing = self._importing or asyncio.ensure_future(asyncio.to_thread(_import_server))
        await asyncio.shield(self._importing)
        from mcp_hooks.server import stdio
        from mcp_hooks.server.proxy_server import ProxyServer

        assert request.session_id and request.cwd and request.relay_pid
        guest = Guest(host, request.cwd, liveness.name_of(request.relay_pid))
        runtime = Runtime(_as_seen_by(request, host.config.current), guest, request.session_id)
        server = ProxyServer(runtime, {}, http=False, wrap=False)
        server.hooked.is_resumed, server.hooked.end_reason = request.is_resumed, "stdin_closed"
        descriptor, tasks = os.dup(to_relay.fileno()), Tasks()
        client = stdio.Client(reader, PipeWriter(descriptor), server)

        def note_other_line(line: bytes) -> None:
            if line == HANDOVER:
                server.hooked.end_reason = None

        async def ask_to_move() -> None:
            await self._leaving.wait()
            client.outbox.put(HANDOVER)

        client.on_other_line = note_other_line
        self._running.append(session := _Session(runtime, request, client))
        try:
            tasks.start(ask_to_move())
            await client.serve()
        finally:
            self._running.remove(session)
            await tasks.cancel()
            os.close(descriptor)


def _import_server() -> None:
    startup.import_sdk()
    from mcp_hooks.server import proxy_server, stdio  # noqa: F401


def _as_seen_by(request: Request, config: Config) -> Config:
    caller = caller_of(request, config)
    command_line = replace(config.command_line, project=project_of(request.cwd or ""))
    agent_id = None if caller.name == LOCAL else caller.name
    return replace(config, command_line=command_line, agent_id=agent_id, roles=caller.roles)
