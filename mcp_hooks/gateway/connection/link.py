"""One connection to an upstream server, in whichever era it speaks."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx2
from mcp import MCPError
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions, Outbound
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import (
    CLIENT_CAPABILITIES_META_KEY,
    CLIENT_INFO_META_KEY,
    METHOD_NOT_FOUND,
    PROTOCOL_VERSION_META_KEY,
    SERVER_INFO_META_KEY,
    UNSUPPORTED_PROTOCOL_VERSION,
)
from mcp_types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.json import Json
from mcp_hooks.gateway.connection.remote import RequestFailed, SessionRefusedError
from mcp_hooks.protocol.eras import OUR_INFO, meta_of

_PROBE_SECONDS = 3  # Some legacy servers never answer a method that they do not know.
_PING_SECONDS = 5
_PING_TRIES = 3

SUSPECT_ERRORS = (ConnectionClosedError, SessionRefusedError)
"""After these errors of an HTTP request, a ping tells whether the whole connection is dead."""


@dataclass(frozen=True)
class Hello:
    """What mcp-hooks says about itself in a handshake. The defaults suit an upstream that many clients share."""

    modern: bool = True
    version: str = LATEST_HANDSHAKE_VERSION
    info: Json = field(default_factory=lambda: OUR_INFO)
    capabilities: Json = field(
        default_factory=lambda: {"sampling": {}, "elicitation": {"form": {}, "url": {}}, "roots": {}}
    )


class Link:
    """One open connection to an upstream. It hides which era the upstream speaks."""

    def __init__(self, dispatcher: Outbound, scope: anyio.CancelScope, *, over_http: bool) -> None:
        self._dispatcher = dispatcher
        self.over_http = over_http
        self.modern = False
        self.probing = False
        """True while the `server/discover` probe is unanswered. Some legacy servers crash on that probe."""
        self.greeting: Json = {}
        """The upstream's answer to `initialize` or `server/discover`."""
        self.scope = scope
        """Cancelling this scope drops the connection."""
        self.expired = asyncio.Event()
        """Set once an HTTP server has said that it no longer knows this connection's session."""
        self.open_requests = 0
        self._hello = Hello()
        self._version: str | None = None

    @property
    def capabilities(self) -> Json:
        capabilities = self.greeting.get("capabilities")
        return capabilities if isinstance(capabilities, dict) else {}

    @property
    def server_info(self) -> Json:
        return self.greeting.get("serverInfo") or meta_of(self.greeting).get(SERVER_INFO_META_KEY) or OUR_INFO

    async def greet(self, hello: Hello, protocol: str) -> None:
        self._hello = hello
        if protocol == "modern":
            return await self._discover(None)
        if protocol == "auto" and hello.modern:
            self.probing = True
            try:
                return await self._discover(_PROBE_SECONDS)
            except ConnectionClosedError:
                raise
            except (MCPError, HooksError):
                self.probing = False
        try:
            return await self._initialize()
        except MCPError as error:
            # The upstream speaks only the modern era, or it started slowly and took the timed-out probe as the choice
            # of era.
            if protocol == "legacy" or error.code not in (UNSUPPORTED_PROTOCOL_VERSION, METHOD_NOT_FOUND):
                raise
        return await self._discover(None)

    async def request(
        self,
        method: str,
        params: Json | None = None,
        *,
        envelope: Mapping[str, Any] | None = None,
        input_schema: Any = None,
        timeout: float | None = None,
    ) -> Json:
        """Send a request.

        `envelope` tells a modern upstream who is asking. `input_schema` is the called tool's schema.
        """
        if self.modern:
            ours = {CLIENT_INFO_META_KEY: self._hello.info, CLIENT_CAPABILITIES_META_KEY: self._hello.capabilities}
            meta = meta_of(params) | ours | dict(envelope or {}) | {PROTOCOL_VERSION_META_KEY: self._version}
            params = (params or {}) | {"_meta": meta}
        options = self._options(method, params or {}, input_schema)
        if timeout is not None:
            options["timeout"] = timeout
        if method in ("initialize", "server/discover"):
            options["cancel_on_abandon"] = False
        self.open_requests += 1
        try:
            return await self._dispatcher.send_raw_request(method, params, options)
        except RequestFailed as failure:
            if isinstance(failure.error, SessionNotFoundError):
                self.expired.set()
            raise failure.error from failure.error.__cause__
        finally:
            self.open_requests -= 1

    async def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        await self._dispatcher.notify(method, params, self._options(method, {}, None))

    async def is_alive(self) -> bool:
        """Check the connection. It is dead only if the server cannot be reached, or has forgotten the session.

        Silence or any other error comes from a server that is busy, limits its rate, or does not know `ping`.
        """
        for _ in range(_PING_TRIES):
            try:
                with anyio.move_on_after(_PING_SECONDS):
                    await self.request("server/discover" if self.modern else "ping")
            except (SessionNotFoundError, SessionRefusedError):
                self.expired.set()
                return False
            except ConnectionClosedError as error:
                if not self.over_http or isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                    return False
                await asyncio.sleep(0.05)  # Only one pooled socket may have broken, so the next try takes another.
                continue
            except MCPError:
                pass
            break
        return not self.scope.cancel_called

    def drop(self) -> None:
        """End a dead connection. An expired one is closed by `Upstream`, which first lets open requests finish."""
        if not self.expired.is_set():
            self.scope.cancel()

    async def _discover(self, timeout: float | None) -> None:
        self.modern, self._version = True, LATEST_MODERN_VERSION
        greeting = await self.request("server/discover", timeout=timeout)
        if LATEST_MODERN_VERSION not in str(greeting.get("supportedVersions")):
            raise HooksError(f"It does not speak protocol {LATEST_MODERN_VERSION}.")
        self.greeting, self.probing = greeting, False

    async def _initialize(self) -> None:
        self.modern, self._version, hello = False, None, self._hello
        params = {"protocolVersion": hello.version, "capabilities": hello.capabilities, "clientInfo": hello.info}
        self.greeting = await self.request("initialize", params)
        self._version = str(self.greeting.get("protocolVersion", hello.version))
        await self.notify("notifications/initialized")

    def _options(self, method: str, params: Json, input_schema: Any) -> CallOptions:
        if not (self.over_http and self._version):
            return {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: self._version}
        if self.modern:
            headers[inbound.MCP_METHOD_HEADER] = method
            if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method, "taskId")), str):
                headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(input_schema), params.get("arguments") or {})
        return {"headers": headers}
