"""Runs the upstream servers, and follows edits of their entries."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

import anyio

from mcp_hooks._util.tasks import BackgroundJobs, background_jobs
from mcp_hooks.config.models.config_file import ServerEntry
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.events.models import ServerDisconnected
from mcp_hooks.gateway.connection.link import Hello
from mcp_hooks.gateway.directory import Directory
from mcp_hooks.gateway.upstream import Upstream
from mcp_hooks.operations.logins import Logins


@dataclass
class _Job:
    """The task that runs one upstream."""

    scope: anyio.CancelScope = field(init=False)
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Supervisor:
    """Starts each upstream of the directory. After an edit, it restarts only those whose entries changed."""

    def __init__(
        self, directory: Directory, emitter: Emitter, hello: Callable[[], Awaitable[Hello]], logins: Logins
    ) -> None:
        self._directory = directory
        self._emitter = emitter
        self._hello = hello
        self._logins = logins
        self._jobs: BackgroundJobs | None = None
        self._running: dict[Upstream, _Job] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._directory.start_clock()
        async with background_jobs() as self._jobs:
            for upstream in self._directory.upstreams:
                self._start(upstream, None)
            yield

    def follow_edit(self, servers: Mapping[str, ServerEntry]) -> None:
        assert self._jobs
        before = {upstream.name: upstream for upstream in self._directory.upstreams}
        self._directory.set_servers(servers)
        for upstream in self._directory.upstreams:
            if upstream not in self._running:
                self._start(upstream, before.get(upstream.name))
        for upstream in before.values():
            if upstream not in self._directory.upstreams:
                if upstream.listed:
                    change = "edited" if upstream.name in servers else "removed"
                    reason = f"Its entry in the config was {change}."
                    self._emitter.record(ServerDisconnected(server=upstream.name, reason=reason))
                self._jobs.start(f"retire the server {upstream.name}", partial(self._retire, upstream))

    def _start(self, upstream: Upstream, predecessor: Upstream | None) -> None:
        assert self._jobs
        # An idle predecessor ends first, because it may hold a port or a lock that its successor needs.
        ends_first = self._running[predecessor] if predecessor and predecessor.is_idle else None
        job = self._running[upstream] = _Job()

        async def run() -> None:
            try:
                if ends_first:
                    await ends_first.ended.wait()
                await upstream.run(self._hello, self._logins)
            finally:
                job.ended.set()

        job.scope = self._jobs.start(f"run the server {upstream.name}", run)

    async def _retire(self, upstream: Upstream) -> None:
        """Stop a replaced or removed upstream, once the calls that were routed to it have finished."""
        while not upstream.is_idle:
            await asyncio.sleep(0.1)
        self._running.pop(upstream).scope.cancel()
