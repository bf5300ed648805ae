"""Puts together what `serve` and `wrap` run: an SDK server, the hooks around it, and the proxy inside."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from mcp.server import Server

from mcp_hooks.config.models import ServerEntry
from mcp_hooks.events.models import SessionStart
from mcp_hooks.gateway.eras import Context
from mcp_hooks.gateway.listings import TOOLS
from mcp_hooks.gateway.proxy import Proxy
from mcp_hooks.hooks import Hooks
from mcp_hooks.server.attachment import Attachment
from mcp_hooks.server.call import Target
from mcp_hooks.version import __version__


class Assembly:
    def __init__(self, hooks: Hooks, servers: Mapping[str, ServerEntry], *, http: bool, wrap: bool) -> None:
        self.hooks = hooks
        self.proxy = Proxy(hooks, servers, shared=http, wrap=wrap)
        self.server: Server[Any] = Server("mcp-hooks", version=__version__, get_tool_input_schema=self._input_schema)
        self.server.middleware.clear()  # Tracing spans for each message cost time, and nothing here exports them.
        self.attachment = Attachment(self.server, hooks, self._locate, add_tools=not wrap)
        self.proxy.directory.own_tools = self.attachment.toolbox
        self.server.middleware.append(self.proxy)

    @asynccontextmanager
    async def running(self, start: SessionStart) -> AsyncIterator[None]:
        """The children start first and stop last."""
        async with self.proxy.running(), self.attachment.session(start):
            yield

    async def _locate(self, ctx: Context, name: str) -> Target:
        directory = self.proxy.directory
        route = await directory.find(TOOLS, name) if self.proxy.introduce(ctx) else None
        if route:
            return Target("proxied", route.upstream.name, f"{route.upstream.name}_{route.original}")
        if directory.wrapped:  # It may have tools that it does not list.
            return Target("unknown", directory.wrapped.name, f"{directory.wrapped.name}_{name}")
        return Target("unknown", missing=directory.unknown(TOOLS, name))

    def _input_schema(self, name: str) -> Mapping[str, Any] | None:
        route = self.proxy.directory.routes[TOOLS].get(name)
        return route.item["inputSchema"] if route else None
