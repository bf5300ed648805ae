"""An upstream server behind a URL. An HTTP error fails only the request that got it."""

import json
import logging
import math
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp import MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.dispatcher import Dispatcher
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp_types import CONNECTION_CLOSED, INTERNAL_ERROR, METHOD_NOT_FOUND, ErrorData

from mcp_hooks._util.errors import HooksError
from mcp_hooks.config.models.config_file import ServerEntry
from mcp_hooks.gateway.oauth.errors import LoginError
from mcp_hooks.gateway.oauth.login import Login
from mcp_hooks.protocol.lines import MAX_MESSAGE_BYTES, TOO_LARGE
from mcp_hooks.protocol.sdk_internals import PerRequestError

_SSE_ENDPOINT_SECONDS = 10
_NOT_STREAMABLE = (400, 404, 405, 406, 415, 501)
# Many servers answer 400 for a session that they do not know, and only the text tells that from another bad request.
_UNKNOWN_SESSION = re.compile(r"session|not initiali[sz]ed|no transport", re.IGNORECASE)


class RequestFailed(PerRequestError):
    """Carries one request's error through the SDK's transport, which stays open for the other requests."""

    def __init__(self, error: MCPError) -> None:
        super().__init__(error.message)
        self.error = error


class SessionRefusedError(MCPError):
    """The server seems to have forgotten the session. Unlike a 404, this does not prove that nothing ran."""


class NoTokenError(MCPError):
    """The request did not run, because it had no OAuth token that the server accepts."""


class Remote:
    """A server that is reached over Streamable HTTP, or over the older SSE."""

    def __init__(self, name: str, entry: ServerEntry, login: Login | None, *, sse: bool) -> None:
        self.sse = sse
        self._url = entry.url or ""
        self._client = _Client(name, entry, login, sse=sse)
        for logger in ("mcp.client.sse", "mcp.client.streamable_http"):
            # These loggers' tracebacks would repeat what the supervisor reports.
            logging.getLogger(logger).setLevel(logging.CRITICAL)

    @property
    def may_speak_only_sse(self) -> bool:
        """Whether the last POST was refused with a status that suggests a server which speaks only SSE."""
        return not self.sse and self._client.refusal in _NOT_STREAMABLE

    def failure_details(self) -> str:
        status = self._client.refusal
        return f" It last answered HTTP {status}.{self._client.advice(status)}" if status else ""

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Dispatcher[Any]]:
        if not self.sse:
            async with (
                self._client as client,
                streamable_http_client(
                    self._url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
                ) as streams,
            ):
                yield JSONRPCDispatcher(*streams)
            return
        with anyio.move_on_after(_SSE_ENDPOINT_SECONDS) as opening:
            async with sse_client(
                self._url, httpx_client_factory=lambda *_, **__: self._client, max_sse_event_size=MAX_MESSAGE_BYTES
            ) as streams:
                opening.deadline = math.inf
                yield JSONRPCDispatcher(*streams)
        if opening.cancelled_caught:
            raise HooksError(f"Its event stream named no endpoint within {_SSE_ENDPOINT_SECONDS} s.")


class _Client(httpx2.AsyncClient):
    """Turns a failed POST into an error of that request. The SDK would hide the status, or end an SSE connection."""

    def __init__(self, name: str, entry: ServerEntry, login: Login | None, *, sse: bool) -> None:
        # No read timeout and no cap on connections: how long a call may take is the client's business.
        super().__init__(
            headers=entry.headers,
            timeout=httpx2.Timeout(30, read=None),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=4),
            event_hooks={"response": [_refuse_if_too_large]},
        )
        self.refusal: int | None = None
        """The status of the last POST, if that was an error."""
        self._name = name
        self._login = login
        self._has_headers = bool(entry.headers)
        self._sse = sse

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            return await (self._post if request.method == "POST" else self._send_with_token)(request, options)
        except (NoTokenError, SessionNotFoundError) as error:  # The SDK's OAuth raises the second for a 404.
            self.refusal = None
            if request.method == "POST" and not _awaits_answer(request):
                return httpx2.Response(202, request=request)
            raise RequestFailed(error) from None

    def advice(self, status: int) -> str:
        if status == 401 and self._login and not self._has_headers:
            return f" Check its `headers`. {self._login.hint}"
        return " Check its `headers`." if status in (401, 403) else ""

    async def _send_with_token(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        """Send a request, with the login's token if any. After a refusal, it is repeated if a token has appeared."""
        if self._login is None:
            return await super().send(request, **options)
        try:
            if (auth := self._login.auth()) is None:
                response = await super().send(request, **options)
                if not self._login.is_asked_for(response):
                    return response
                await response.aclose()
                auth = await self._login.auth_after_refusal(response)
            options["auth"] = auth
            return await super().send(request, **options)
        except LoginError as error:
            if request.method != "POST" and not self._sse:
                # The stream of notifications and the end of a session are optional, so they ask nobody to log in.
                return httpx2.Response(401, request=request)
            raise NoTokenError(INTERNAL_ERROR, await self._login.explain(error)) from None

    async def _post(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        try:
            response = await self._send_with_token(request, options)
        except httpx2.RequestError as cause:
            if not self._sse:
                raise
            error = ConnectionClosedError(CONNECTION_CLOSED, f"HTTP request failed: {type(cause).__name__}")
            error.__cause__ = cause
            raise RequestFailed(error) from None
        self.refusal = response.status_code if response.is_error else None
        if not response.is_error:
            return response
        try:
            await response.aread()
        finally:
            await response.aclose()
        if _awaits_answer(request):
            raise RequestFailed(self._error_for(request, response))
        # Nothing waits for the answer to a notification or a response, so its refusal must not end the connection.
        return httpx2.Response(202, request=request)

    def _error_for(self, request: httpx2.Request, response: httpx2.Response) -> MCPError:
        status = response.status_code
        error = ErrorData(
            code=METHOD_NOT_FOUND if status == 404 else INTERNAL_ERROR,
            message=f"The server '{self._name}' answered HTTP {status}.{self.advice(status)}",
        )
        lacks_method = False
        with suppress(ValueError, LookupError, TypeError):
            error = ErrorData.model_validate(response.json()["error"])
            lacks_method = error.code == METHOD_NOT_FOUND
        if (self._sse or "mcp-session-id" in request.headers) and not lacks_method:
            if status == 404:
                return SessionNotFoundError(INTERNAL_ERROR, f"The server '{self._name}' has forgotten its session.")
            if status == 400 and _UNKNOWN_SESSION.search(response.text):
                return SessionRefusedError.from_error_data(error)
        return MCPError.from_error_data(error)


def _awaits_answer(request: httpx2.Request) -> bool:
    return bool({"id", "method"} <= json.loads(request.content).keys())


async def _refuse_if_too_large(response: httpx2.Response) -> None:
    if int(response.headers.get("content-length", 0)) > MAX_MESSAGE_BYTES:
        raise httpx2.DecodingError(TOO_LARGE)
