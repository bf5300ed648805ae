"""Tells a host server's clients that their listing of tools has changed, under `attach`."""

from contextlib import suppress

import anyio
from mcp import MCPError
from mcp.server.context import CallNext, HandlerResult
from mcp.server.subscriptions import SUBSCRIPTION_ID_META_KEY
from mcp.shared.dispatcher import Outbound

from mcp_hooks._util.json import Json
from mcp_hooks.protocol.eras import Context, is_modern
from mcp_hooks.protocol.sdk_internals import connection_of, request_channel

_SEND_SECONDS = 1


class HostClients:
    """The middleware that notes the legacy clients that have listed tools, and the modern ones that listen."""

    def __init__(self) -> None:
        self._channels: dict[object, tuple[Outbound, Json | None]] = {}
        """For each connection or listening request, the way to its client and a notification's params."""

    async def __call__(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        if ctx.method == "tools/list" and not is_modern(ctx):
            connection = connection_of(ctx)
            if connection not in self._channels:
                self._channels[connection] = connection, None
                connection.exit_stack.callback(self._channels.pop, connection)
        if not _listens_for_tools(ctx):
            return await call_next(ctx)
        key = object()
        self._channels[key] = request_channel(ctx), {"_meta": {SUBSCRIPTION_ID_META_KEY: ctx.request_id}}
        try:
            return await call_next(ctx)
        finally:
            del self._channels[key]

    async def announce_tools(self) -> None:
        async with anyio.create_task_group() as group:
            for channel, params in self._channels.values():
                group.start_soon(_announce, channel, params)


def _listens_for_tools(ctx: Context) -> bool:
    wanted = (ctx.params or {}).get("notifications") if ctx.method == "subscriptions/listen" else None
    return isinstance(wanted, dict) and wanted.get("toolsListChanged") is True


async def _announce(channel: Outbound, params: Json | None) -> None:
    """A client that has left, or has stopped reading, must not hold up a config edit."""
    with anyio.move_on_after(_SEND_SECONDS), suppress(MCPError, anyio.BrokenResourceError, anyio.ClosedResourceError):
        await channel.notify("notifications/tools/list_changed", params)
