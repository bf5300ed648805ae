"""Runs mcp-hooks inside a host server's lifespan, and works out who can reach that server."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
from mcp.server import Server
from mcp.server.context import CallNext, HandlerResult
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from mcp_hooks.events.models import SessionStart
from mcp_hooks.net.guard import is_loopback_host
from mcp_hooks.protocol import sdk_internals
from mcp_hooks.protocol.eras import Context
from mcp_hooks.server.hooked_server import HookedServer, Prepare


class HostExposure:
    """Decides whether a host's callers may be on other machines. When that cannot be told, it assumes so."""

    def __init__(self, mark_exposed: Callable[[], None]) -> None:
        self._mark_exposed = mark_exposed
        self._has_loopback_manager = False

    def note_lifespan(self) -> str:
        """Detect the transport and return its name. Call this while the lifespan is being entered."""
        starter = sdk_internals.lifespan_starter()
        if starter.session_manager:
            transport, is_local = "http", _accepts_only_loopback(starter.session_manager)
            self._has_loopback_manager |= is_local
        elif starter.in_http_request and not starter.in_process_client:
            transport, is_local = "http", False
        else:
            transport, is_local = "stdio", starter.owns_stdio or starter.in_process_client
        if not is_local:
            self._mark_exposed()
        return transport

    async def __call__(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """A remote client can send any `Host` header, so the address that a request arrived at counts too."""
        if ctx.request is not None:
            address = str((ctx.request.scope.get("server") or [""])[0])
            if not (self._has_loopback_manager and is_loopback_host(address)):
                self._mark_exposed()
        return await call_next(ctx)


def _accepts_only_loopback(manager: StreamableHTTPSessionManager) -> bool:
    """The SDK does not say where it listens, but on loopback it accepts only loopback's names."""
    security = manager.security_settings
    hosts = security.allowed_hosts if security and security.enable_dns_rebinding_protection else []
    return bool(hosts) and all(is_loopback_host(host.rpartition(":")[0] or host) for host in hosts)


class SharedLifespan:
    """Wraps a host's lifespan. Some transports enter the lifespan once per connection; all share one session."""

    def __init__(self, server: Server[Any], hooked: HookedServer, exposure: HostExposure, prepare: Prepare) -> None:
        self._hosts_lifespan = server.lifespan
        self._hooked = hooked
        self._exposure = exposure
        self._prepare = prepare
        self._users = 0
        self._lock = anyio.Lock()
        self._session: tuple[asyncio.Task[None], asyncio.Event] | None = None
        """The task that owns the session, and the event that ends it."""

    @asynccontextmanager
    async def __call__(self, server: Server[Any]) -> AsyncIterator[Any]:
        transport = self._exposure.note_lifespan()
        with anyio.CancelScope(shield=True):
            async with self._lock:
                if self._users == 0:
                    await self._start_session(transport)
                self._users += 1
        try:
            async with self._hosts_lifespan(server) as state:
                yield state
            self._hooked.end_reason = "stdin_closed" if transport == "stdio" else "shutdown"
        finally:
            with anyio.CancelScope(shield=True):
                async with self._lock:
                    self._users -= 1
                    if self._users == 0:
                        await self._end_session()

    async def _start_session(self, transport: str) -> None:
        """The session gets a task of its own: a task group must end where it began, and the first user may leave."""
        started, stop = asyncio.get_running_loop().create_future(), asyncio.Event()

        async def own_session() -> None:
            async with self._hooked.session(SessionStart(transport=transport), self._prepare):
                started.set_result(None)
                await stop.wait()

        self._hooked.end_reason = "shutdown"
        task = asyncio.create_task(own_session(), name="mcp-hooks")
        await asyncio.wait([task, started], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            task.result()  # This raises what stopped the start, such as a wrong key.
        self._session = task, stop

    async def _end_session(self) -> None:
        assert self._session
        task, stop = self._session
        stop.set()
        await task
