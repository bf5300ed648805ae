"""Serves the MCP sessions of relays. Each has a runtime of its own, and so its own project, caller and conversation."""

import asyncio
import os
import socket
import uuid
from dataclasses import replace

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


def can_host(host: Runtime, request: Request) -> bool:
    """Upstream servers and plugins would miss the client's folder and variables here."""
    config = host.config.current
    has_own_programs = config.servers or any(find_plugins(config.plugins_dir))
    return not (has_own_programs or host.lacks_database or config.settings.http.is_reserved(request.agent_id))


class Sessions:
    """The host's runtime delivers for all of them. After an edit of the config they move on to the next process."""

    def __init__(self) -> None:
        self._runtimes: set[Runtime] = set()
        self._importing: asyncio.Future[None] | None = None
        self._leaving = asyncio.Event()

    def __bool__(self) -> bool:
        return bool(self._runtimes)

    def hand_over(self) -> None:
        self._leaving.set()

    def end_waits(self) -> None:
        for runtime in self._runtimes:
            runtime.end_waits()

    async def serve(
        self, host: Runtime, request: Request, reader: asyncio.StreamReader, to_relay: socket.socket
    ) -> None:
        # Hooks go on while the SDK loads.
        self._importing = self._importing or asyncio.ensure_future(asyncio.to_thread(_import_server))
        await asyncio.shield(self._importing)
        from mcp_hooks.server import stdio
        from mcp_hooks.server.proxy_server import ProxyServer

        assert request.session_id and request.cwd and request.relay_pid
        guest = Guest(
            host, str(uuid.UUID(request.session_id, version=4)), request.cwd, liveness.name_of(request.relay_pid)
        )
        runtime = Runtime(_as_seen_by(request, host.config.current), guest)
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
        self._runtimes.add(runtime)
        try:
            tasks.start(ask_to_move())
            await client.serve()
        finally:
            self._runtimes.discard(runtime)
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
