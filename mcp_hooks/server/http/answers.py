"""Answers a legacy POST with plain JSON if the answer is all that there is to say, and otherwise with a stream.

The SDK offers only one or the other for the whole server, and a stream makes a short call much dearer.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream
from sse_starlette import EventSourceResponse
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from mcp_hooks.protocol.sdk_internals import AnswerEvent

_PATIENCE_SECONDS = 1
"""A slower request gets a stream, whose headers and pings keep clients and proxies from giving up."""

Event = dict[str, str]


class AnswerOrStream:
    """Takes the place of the SDK's `EventSourceResponse`. `data_sender_callable` puts the events into `content`."""

    def __init__(
        self,
        content: MemoryObjectReceiveStream[Event],
        data_sender_callable: Callable[[], Coroutine[Any, Any, None]],
        headers: Mapping[str, str],
    ) -> None:
        self._events = content
        self._send_events = data_sender_callable
        self._headers = headers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        first = None
        async with anyio.create_task_group() as group:
            group.start_soon(self._send_events)
            prefers_stream = Headers(scope=scope).get("accept", "").startswith("text/event-stream")
            if scope["method"] == "POST" and not prefers_stream:
                with suppress(TimeoutError, anyio.EndOfStream):
                    async with asyncio.timeout(_PATIENCE_SECONDS):
                        first = await self._events.receive()
            if isinstance(first, AnswerEvent):
                headers = {**self._headers, "Content-Type": "application/json"}
                await Response(first["data"], headers=headers)(scope, receive, send)
            else:
                await EventSourceResponse(self._from(first), headers=self._headers)(scope, receive, send)
                group.cancel_scope.cancel()

    async def _from(self, first: Event | None) -> AsyncIterator[Event]:
        if first:
            yield first
        async for event in self._events:
            yield event
