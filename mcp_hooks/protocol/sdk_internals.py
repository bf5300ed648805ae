"""Every use of the SDK's private parts. `tests/protocol/test_sdk_internals.py` fails when one of them changes."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from mcp.server import MCPServer, Server, _malformed, _streamable_http_modern, stdio, streamable_http
from mcp.server.connection import Connection
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared._per_request_error import PerRequestError as PerRequestError
from mcp.shared.dispatcher import Outbound
from mcp.shared.inbound import ERROR_CODE_HTTP_STATUS
from mcp_types import JSONRPCError, JSONRPCMessage, JSONRPCResponse
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_hooks._util.json import Json
from mcp_hooks.protocol.eras import Context


def request_channel(ctx: Context) -> Outbound:
    """Carries raw messages on a request's own stream. The session's public methods take only typed messages."""
    return ctx.session._request_outbound


def connection_of(ctx: Context) -> Connection:
    """The connection that a request came on. The SDK has no public handle on a connection's life."""
    return ctx.session._connection


def low_level_server(server: MCPServer[Any] | Server[Any]) -> Server[Any]:
    return server._lowlevel_server if isinstance(server, MCPServer) else server


def tool_definition(server: MCPServer[Any], name: str) -> Json | None:
    """One tool as the server would list it, or None if it has no such tool. The public way builds the whole list."""
    tool = server._tool_manager.get_tool(name)
    if tool is None:
        return None
    annotations = tool.annotations.model_dump(by_alias=True, exclude_none=True) if tool.annotations else {}
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.parameters,
        "annotations": annotations,
    }


def has_session(manager: StreamableHTTPSessionManager, session_id: str) -> bool:
    transport = manager._server_instances.get(session_id)
    return transport is not None and not transport.is_terminated


async def end_session(manager: StreamableHTTPSessionManager, session_id: str) -> None:
    """End a legacy session, if it still exists. Its id gets 404 from then on."""
    if transport := manager._server_instances.get(session_id):
        await manager._discard_session(session_id, transport)


class AnswerEvent(dict[str, str]):
    """The event of a legacy stream that holds the answer to its request, and so is its last."""


def replace_legacy_streams(response: Callable[..., ASGIApp]) -> None:
    """Have the SDK make this in place of `EventSourceResponse`. The patch affects the whole process."""
    setattr(streamable_http, "EventSourceResponse", response)  # noqa: B010


def replace_http_json(read: Callable[[bytes], Any], write: Callable[[JSONRPCMessage], bytes]) -> None:
    """Make the SDK's HTTP server transports of both eras read and write JSON with these functions.

    The SDK has no setting for this. The patch affects the whole process, so `attach` must not apply it to a host.
    """

    def legacy_event(transport: object, event: streamable_http.EventMessage) -> dict[str, str]:
        event_id = {"id": event.event_id} if event.event_id else {}
        kind = AnswerEvent if isinstance(event.message, JSONRPCResponse | JSONRPCError) else dict
        return kind(event="message", data=write(event.message).decode(), **event_id)

    def modern_event(message: JSONRPCMessage) -> bytes:
        return b"event: message\r\ndata: %b\r\n\r\n" % write(message)

    async def modern_answer(
        message: JSONRPCMessage, scope: Scope, receive: Receive, send: Send, *, handler_error: bool = False
    ) -> None:
        status = 200
        if isinstance(message, JSONRPCError) and not handler_error:
            status = ERROR_CODE_HTTP_STATUS.get(message.error.code, 200)
        await Response(write(message), status, media_type="application/json")(scope, receive, send)

    parser = SimpleNamespace(from_json=read)
    for owner, name, replacement in [
        (streamable_http, "pydantic_core", parser),
        (_streamable_http_modern, "pydantic_core", parser),
        (_malformed, "pydantic_core", parser),
        (streamable_http.StreamableHTTPServerTransport, "_create_event_data", legacy_event),
        (_streamable_http_modern, "_sse_event", modern_event),
        (_streamable_http_modern, "_write", modern_answer),
    ]:
        setattr(owner, name, replacement)


class LifespanStarter(NamedTuple):
    """What the call stack reveals about the transport that is entering a server's lifespan."""

    session_manager: StreamableHTTPSessionManager | None
    in_http_request: bool
    """True for SSE, whose endpoint runs the server for the length of a request."""
    in_process_client: bool
    owns_stdio: bool
    """Whether the SDK's stdio transport has taken this process's stdin or stdout."""


def lifespan_starter() -> LifespanStarter:
    """Call it while a lifespan is being entered. The SDK tells a lifespan nothing, so this reads the call stack."""
    manager, modules, frame = None, set(), inspect.currentframe()
    while frame:
        module = frame.f_globals.get("__name__", "")
        modules.add(module)
        if module == StreamableHTTPSessionManager.__module__:
            manager = frame.f_locals.get("self")
        frame = frame.f_back
    return LifespanStarter(
        session_manager=manager,
        in_http_request=any(module.startswith("starlette.") for module in modules),
        in_process_client=not modules.isdisjoint({"mcp.client.client", "mcp.client._memory"}),
        owns_stdio=bool(stdio._claims),
    )
