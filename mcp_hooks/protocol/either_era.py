"""Passes a connection's messages to an SDK server. The first request that is not a probe fixes the era."""

from typing import Any

from mcp import MCPError
from mcp.server import Server
from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner
from mcp.shared.dispatcher import DispatchContext, Outbound
from mcp.shared.inbound import InboundLadderRejection, InboundModernRoute, classify_inbound_request
from mcp_types import INVALID_REQUEST, PROTOCOL_VERSION_META_KEY, UNSUPPORTED_PROTOCOL_VERSION
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from mcp_hooks._util.json import Json
from mcp_hooks.protocol.eras import meta_of
from mcp_hooks.protocol.lines import OnRejected
from mcp_hooks.protocol.lookalikes import TOOL_CALL, request_method_like
from mcp_hooks.protocol.peer import Params
from mcp_hooks.protocol.tool_messages import NO_ID


class EitherEra:
    """One connection to an SDK server. A tool call of the wrong era is refused before the server's middleware,
    so it is reported to `on_rejected_call` instead."""

    def __init__(self, server: Server[Any], client: Outbound, on_rejected_call: OnRejected) -> None:
        self._server = server
        self._on_rejected_call = on_rejected_call
        self._legacy = ServerRunner(server, Connection.for_loop(client), None)
        self._modern: bool | None = None
        self._latest_modern: tuple[InboundModernRoute, ServerRunner[Any]] | None = None
        """A modern client repeats its envelope in each request, and the same envelope need not be validated again."""

    async def on_request(self, inbound: DispatchContext[Any], method: str, params: Params) -> Json:
        try:
            runner = self._runner_for(method, params)
        except MCPError as refusal:
            await self._note_rejected(method, params, str(refusal))
            raise
        return await runner.on_request(inbound, method, params)

    async def on_notify(self, inbound: DispatchContext[Any], method: str, params: Params) -> None:
        """A modern client's only notification is a cancellation, which does not come this far."""
        if self._modern is False:
            await self._legacy.on_notify(inbound, method, params)
        else:
            await self._note_rejected(method, params, NO_ID)

    def _runner_for(self, method: str, params: Params) -> ServerRunner[Any]:
        enveloped = method != "initialize" and PROTOCOL_VERSION_META_KEY in meta_of(params)
        if self._modern is False and enveloped:
            raise MCPError(INVALID_REQUEST, "This connection began with a handshake, and cannot change its era.")
        if not self._modern and not enveloped:
            self._choose_era(method, modern=False)
            return self._legacy
        if method == "initialize":
            versions = {"supported": list(MODERN_PROTOCOL_VERSIONS), "requested": (params or {}).get("protocolVersion")}
            raise MCPError(UNSUPPORTED_PROTOCOL_VERSION, "This connection is modern, and has no handshake.", versions)
        route = classify_inbound_request({"method": method, "params": params})
        if isinstance(route, InboundLadderRejection):
            raise MCPError(route.code, route.message, route.data)
        self._choose_era(method, modern=True)
        if self._latest_modern is None or self._latest_modern[0] != route:
            connection = Connection.from_envelope(route.protocol_version, route.client_info, route.client_capabilities)
            self._latest_modern = route, ServerRunner(self._server, connection, None)
        return self._latest_modern[1]

    def _choose_era(self, method: str, *, modern: bool) -> None:
        """A client may probe with `server/discover` or `ping`, and then go on in either era."""
        if method not in ("server/discover", "ping"):
            self._modern = modern

    async def _note_rejected(self, method: str, params: Params, reason: str) -> None:
        if request_method_like(method) == TOOL_CALL:
            await self._on_rejected_call(dict(params or {}), reason)
