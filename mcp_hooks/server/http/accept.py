"""Answers a client in a media type that it accepts. The SDK serves only those that accept both JSON and streams."""

import json
import re
from collections.abc import Awaitable, Callable

from mcp_types import INTERNAL_ERROR, INVALID_REQUEST
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcp_hooks._util.json import Json, encode_message
from mcp_hooks.protocol import unreadable
from mcp_hooks.protocol.eras import ENDLESS_METHODS
from mcp_hooks.protocol.unreadable import EDGE_BYTES
from mcp_hooks.server.http import bodies

JSON, STREAM = "application/json", "text/event-stream"

_REFUSED = re.compile(r";\s*q=0(\.0*)?\s*(;|$)")
_CANNOT_ASK = "The client accepts only application/json, so it cannot be asked anything during a request."


def accepts(header: str, media_type: str) -> bool:
    """Whether an Accept header allows a type. The most specific range decides, and an empty header allows all."""
    ranges = {entry.partition(";")[0].strip(): entry for entry in header.lower().split(",")}
    for name in (media_type, media_type.partition("/")[0] + "/*", "*/*"):
        if name in ranges:
            return not _REFUSED.search(ranges[name])
    return not header.strip()


class Negotiation:
    """An ASGI layer that tells the SDK that the client accepts both types, and converts the answer if it does not."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        accept = ",".join(Headers(scope=scope).getlist("accept"))
        takes_json, takes_stream = accepts(accept, JSON), accepts(accept, STREAM)
        if scope["method"] == "POST" and takes_json and not (takes_stream and accept):
            # A client that names no type is unlikely to parse a stream, so it gets JSON where JSON will do.
            start, receive = await _peek(receive)
            request = unreadable.envelope(start[:EDGE_BYTES], start[-EDGE_BYTES:])
            if request.get("method") not in ENDLESS_METHODS:
                send = _StreamAsJson(send, request.get("id"), lambda answer: self._post(scope, answer))
                takes_stream = True
        elif takes_stream and not takes_json:
            send = _JsonAsStream(send)
        both = f"{STREAM}, {JSON}" if accept.startswith(STREAM) else f"{JSON}, {STREAM}"  # `answers` heeds the order.
        MutableHeaders(scope=scope)["accept"] = both if takes_stream else JSON
        await self._app(scope, receive, send)

    async def _post(self, scope: Scope, answer: Json) -> None:
        """Hand the SDK an answer as if the client of this request had posted it."""

        async def receive() -> Message:
            return {"type": "http.request", "body": encode_message(answer)}

        async def discard(message: Message) -> None:
            """Nobody waits for the SDK's acknowledgement."""

        await self._app(dict(scope), receive, discard)


async def _peek(receive: Receive) -> tuple[bytes, Receive]:
    """Return the start of the body, and a `receive` that still gives the whole body."""
    first = await receive()
    while first.get("more_body") and len(first.get("body", b"")) < EDGE_BYTES:
        following = await receive()
        first = {**following, "body": first.get("body", b"") + following.get("body", b"")}
    unread = [first]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return first.get("body", b""), replay


def _is_success_of_type(message: Message, media_type: str) -> bool:
    if message["type"] != "http.response.start" or message["status"] != 200:
        return False
    return Headers(raw=message["headers"]).get("content-type", "").startswith(media_type)


async def _send_whole(send: Send, start: Message, media_type: str, body: bytes) -> None:
    MutableHeaders(scope=start).update({"content-type": media_type, "content-length": str(len(body))})
    await send(start)
    await send({"type": "http.response.body", "body": body})


class _StreamAsJson:
    """A `send` that reduces a stream to its answer. It drops notifications, and refuses questions to the client."""

    def __init__(self, send: Send, request_id: object, reply: Callable[[Json], Awaitable[None]]) -> None:
        self._send = send
        self._reply = reply
        self._start: Message | None = None
        self._answer = encode_message(
            bodies.error_answer(request_id, INTERNAL_ERROR, "The session ended before the request was answered.")
        )

    async def __call__(self, message: Message) -> None:
        if _is_success_of_type(message, STREAM):
            self._start = message
        elif self._start is None:
            await self._send(message)
        else:
            # The SDK sends each event in one piece, with its JSON on one line.
            for line in message.get("body", b"").splitlines():
                if line.startswith(b"data: "):
                    await self._take(line.removeprefix(b"data: "))
            if not message.get("more_body"):
                await _send_whole(self._send, self._start, JSON, self._answer)

    async def _take(self, data: bytes) -> None:
        event = json.loads(data)
        if "method" not in event:
            self._answer = data
        elif "id" in event:
            await self._reply(bodies.error_answer(event["id"], INVALID_REQUEST, _CANNOT_ASK))


class _JsonAsStream:
    """A `send` that turns a JSON answer into a stream of one event. An HTTP error stays JSON."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._start: Message | None = None

    async def __call__(self, message: Message) -> None:
        if _is_success_of_type(message, JSON):
            self._start = message
        elif self._start is None:
            await self._send(message)
        else:
            event = b"event: message\r\ndata: %b\r\n\r\n" % message["body"] if message.get("body") else b""
            await _send_whole(self._send, self._start, STREAM, event)
