"""Serves any number of clients over Streamable HTTP."""

import asyncio
from collections.abc import Callable, Sequence

import anyio
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.routing import BaseRoute, Route

from mcp_hooks._util import process
from mcp_hooks._util.logs import log
from mcp_hooks.events.models import SessionStart
from mcp_hooks.net.guard import is_loopback_host
from mcp_hooks.operations.status import StorageState
from mcp_hooks.protocol import sdk_internals
from mcp_hooks.protocol.lines import MAX_MESSAGE_BYTES
from mcp_hooks.runtime import Runtime
from mcp_hooks.server.http import bodies
from mcp_hooks.server.http.accept import Negotiation
from mcp_hooks.server.http.answers import AnswerOrStream
from mcp_hooks.server.http.endpoint import McpEndpoint
from mcp_hooks.server.http.hooks_route import HooksEndpoint
from mcp_hooks.server.http.metrics import metrics_route
from mcp_hooks.server.http.sessions import BoundedSessions
from mcp_hooks.server.http.sources_route import sources_route
from mcp_hooks.server.http.web import Site
from mcp_hooks.server.proxy_server import ProxyServer

_DRAIN_SECONDS = 25


async def serve(server: ProxyServer, runtime: Runtime, more_routes: Callable[[Site], Sequence[BaseRoute]]) -> None:
    storage = StorageState(runtime.database, runtime.journal)
    site = Site(runtime.config, storage, runtime.emitter)
    stop, tool_calls = asyncio.Event(), server.hooked.tool_calls
    if not is_loopback_host(site.host):
        runtime.mark_exposed()
    process.on_stop(stop.set)
    sdk_internals.replace_http_json(bodies.read, bodies.write)
    sdk_internals.replace_legacy_streams(AnswerOrStream)
    manager = StreamableHTTPSessionManager(server.server, max_request_body_size=MAX_MESSAGE_BYTES, max_sessions=None)
    sessions = BoundedSessions(manager)
    server.server.middleware.insert(0, sessions.keep_while_running)
    endpoint = McpEndpoint(Negotiation(sessions), site.authenticator, tool_calls)
    metrics = metrics_route(site.authenticator, runtime.stats, runtime.operations, storage)
    agent_hooks = HooksEndpoint(runtime.config, site.authenticator, runtime.agent_calls, lambda: site.healthy)
    sources = sources_route(runtime.config, runtime.operations.publishing)
    async with server.running(SessionStart(transport="http", host=site.host, port=site.port)):
        log.info("Serving MCP at %s/mcp", site.url)
        async with (
            site.serving([Route("/mcp", endpoint), agent_hooks.route(), sources, metrics, *more_routes(site)]),
            manager.run(),
        ):
            await stop.wait()
            site.healthy = False
            tool_calls.closing = True
            runtime.end_waits()
            await _until(lambda: not tool_calls.running, _DRAIN_SECONDS)
            await agent_hooks.drain()
            endpoint.open = False
            server.proxy.clients.listen.close()
            await _until(lambda: not endpoint.posts, 1)  # The last answers are still being written.


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    with anyio.move_on_after(seconds):
        while not condition():
            await asyncio.sleep(0.02)
