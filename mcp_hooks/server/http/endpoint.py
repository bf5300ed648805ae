"""`/mcp`: checks the token, and hands the request to the SDK."""

import time
from contextlib import nullcontext

import anyio
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.shared.inbound import MCP_METHOD_HEADER
from mcp_types import INVALID_REQUEST
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcp_hooks._util.json import LARGE_BYTES, encode_message
from mcp_hooks.auth.authenticator import Authenticator
from mcp_hooks.auth.identity import CREDENTIAL_KEY
from mcp_hooks.auth.rejections import BadToken, Rejected
from mcp_hooks.auth.tokens import OurToken
from mcp_hooks.config.settings import ANONYMOUS
from mcp_hooks.protocol import unreadable
from mcp_hooks.protocol.eras import ENDLESS_METHODS
from mcp_hooks.protocol.lines import MAX_MESSAGE_BYTES, TOO_LARGE
from mcp_hooks.protocol.lookalikes import TOOL_CALL
from mcp_hooks.protocol.tool_messages import NO_ID
from mcp_hooks.protocol.unreadable import EDGE_BYTES
from mcp_hooks.server.http import bodies
from mcp_hooks.server.tool_calls import ToolCallHandler

# With these statuses the SDK may have turned a tool call away before any middleware saw it.
_REJECTIONS = {
    202: NO_ID,
    400: "The HTTP request is not a valid MCP request.",
    404: "The session is unknown, or has ended.",
    406: "The Accept header must allow application/json or text/event-stream. A stream needs the latter.",
    413: TOO_LARGE,
    415: "The Content-Type must be application/json.",
}
_KEPT_BYTES = 64 * 1024


class McpEndpoint:
    """The ASGI app of `/mcp`. When a token expires or is withdrawn, that token's open streams end."""

    def __init__(self, transport: ASGIApp, authenticator: Authenticator, tool_calls: ToolCallHandler) -> None:
        self._transport = transport
        self._authenticator = authenticator
        self._tool_calls = tool_calls
        self._streams: dict[anyio.CancelScope, OurToken | None] = {}
        """The token of each open stream."""
        self.open = True
        self.posts = 0
        """How many POSTs are not answered to their end."""
        authenticator.on_withdrawal(self._end_withdrawn_streams)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        try:
            token = await self._authenticator.admit(request)
        except Rejected as rejected:
            return await self._authenticator.refusal(request, rejected)(scope, receive, send)
        if token:
            scope["user"] = AuthenticatedUser(token)  # The SDK also ties a legacy session to its user.
        scope[CREDENTIAL_KEY] = token.credential if token else ANONYMOUS
        if not self.open:
            return await _refusal(503, "The server is shutting down.")(scope, receive, send)
        exchange = _Exchange(scope, receive, send, self._tool_calls)
        is_post = scope["method"] == "POST"
        self.posts += is_post
        try:
            if is_post and request.headers.get(MCP_METHOD_HEADER) not in ENDLESS_METHODS:
                return await self._serve_post(request, exchange)
            return await self._serve_stream(request, token, exchange)
        finally:
            self.posts -= is_post

    async def _serve_post(self, request: HTTPConnection, exchange: "_Exchange") -> None:
        is_large = LARGE_BYTES <= int(request.headers.get("content-length", 0)) <= MAX_MESSAGE_BYTES
        async with bodies.read_ahead(await exchange.read_body()) if is_large else nullcontext():
            await self._transport(request.scope, exchange.receive, exchange.send)

    async def _serve_stream(self, request: HTTPConnection, token: OurToken | None, exchange: "_Exchange") -> None:
        seconds_left = token.expires_at - time.time() if token and token.expires_at else None
        with anyio.move_on_after(seconds_left) as stream:
            self._streams[stream] = token
            try:
                await self._transport(request.scope, exchange.receive, exchange.send)
            finally:
                del self._streams[stream]
        if stream.cancel_called:
            await exchange.end_early(self._authenticator.refusal(request, BadToken("expired")))

    def _end_withdrawn_streams(self) -> None:
        for stream, token in self._streams.items():
            if not self._authenticator.still_accepts(token):
                stream.cancel()


class _Exchange:
    """One request and its response on their way to and from the SDK. It records a tool call that the SDK refuses."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, tool_calls: ToolCallHandler) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self._tool_calls = tool_calls
        self._body_start = self._body_end = b""
        self._chunks: list[bytes] = []
        """The whole body, until the response begins."""
        self._read_early: Message | None = None
        self._has_begun = self._has_ended = False

    async def read_body(self) -> bytes:
        """Read the whole body now. The SDK still gets it from `receive`."""
        while (message := await self.receive()).get("more_body"):
            pass
        body = b"".join(self._chunks)
        self._read_early = {**message, "body": body} if message["type"] == "http.request" else message
        return body

    async def receive(self) -> Message:
        if message := self._read_early:
            self._read_early = None
            return message
        message = await self._receive()
        if chunk := message.get("body"):
            self._chunks.append(chunk)
            self._body_start += chunk[: _KEPT_BYTES - len(self._body_start)]
            self._body_end = (self._body_end + chunk[-EDGE_BYTES:])[-EDGE_BYTES:]
        return message

    async def send(self, message: Message) -> None:
        if self._has_ended:
            return
        if message["type"] == "http.response.start":
            self._has_begun = True
            status = message["status"]
            is_too_deep = status == 400 and bodies.is_too_deep(b"".join(self._chunks))
            self._chunks.clear()
            if reason := bodies.TOO_DEEP if is_too_deep else _REJECTIONS.get(status):
                await self._record_if_tool_call(reason)
                if is_too_deep or status in (406, 413):  # The SDK's own answer does not say what would be accepted.
                    self._has_ended = True
                    request_id = unreadable.envelope(self._body_start, self._body_end).get("id")
                    await _refusal(status, reason, request_id)(self._scope, self._receive, self._send)
                    return
        else:
            self._has_ended = not message.get("more_body")
        await self._send(message)

    async def end_early(self, refusal: Response) -> None:
        if not self._has_begun:
            await refusal(self._scope, self._receive, self._send)
        elif not self._has_ended:
            await self._send({"type": "http.response.body"})

    async def _record_if_tool_call(self, reason: str) -> None:
        params = unreadable.attempted_tool_call(self._body_start, self._body_end)
        # A body that is declared too large is never read, but a modern client names the method in a header.
        if not self._body_start and HTTPConnection(self._scope).headers.get(MCP_METHOD_HEADER) == TOOL_CALL:
            params = {}
        if params is not None:
            await self._tool_calls.record_rejected(params, reason, self._scope)


def _refusal(status: int, message: str, request_id: object = None) -> Response:
    answer = bodies.error_answer(request_id, INVALID_REQUEST, message)
    return Response(encode_message(answer), status, media_type="application/json")
