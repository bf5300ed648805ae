"""The SDK's `Dispatcher` for one end of a pipe, on plain dicts and asyncio tasks.

The SDK's dispatcher passes each message through several streams and cancel scopes, a third of the cost of a call.
"""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import anyio
from anyio.abc import TaskStatus
from mcp import MCPError
from mcp.shared.dispatcher import CallOptions, OnNotify, OnNotifyIntercept, OnRequest, coerce_request_id
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError
from mcp.shared.jsonrpc_dispatcher import (
    cancelled_request_id_from_params,
    handler_exception_to_error_data,
    progress_token_from_params,
)
from mcp.shared.transport_context import TransportContext
from mcp_types import CONNECTION_CLOSED, INTERNAL_ERROR, REQUEST_TIMEOUT, ProgressToken, RequestId

from mcp_hooks._util.json import Json
from mcp_hooks._util.logs import log
from mcp_hooks._util.tasks import Tasks
from mcp_hooks.protocol.lines import Batch, Lines
from mcp_hooks.protocol.request_limiter import RequestLimiter, Ticket

Params = Mapping[str, Any] | None

_CLOSED = {"code": CONNECTION_CLOSED, "message": "Connection closed"}
_NOT_READING = "has stopped reading its input, and too much already waits for it. This request was not sent."


def _message(method: str, params: Params) -> Json:
    return {"method": method} if params is None else {"method": method, "params": params}


class _Inbound:
    """Implements the SDK's `DispatchContext`: a handler's view of the message that it serves."""

    transport = TransportContext(kind="jsonrpc", can_send_request=True)
    can_send_request = True
    message_metadata = None

    def __init__(self, peer: "Peer", message: Json) -> None:
        self.request_id: RequestId | None = message.get("id")
        self.ended = False
        self._params = message.get("params")
        self._peer = peer

    @property
    def progress_token(self) -> ProgressToken | None:
        return progress_token_from_params(self._params)

    @cached_property
    def cancel_requested(self) -> anyio.Event:
        return anyio.Event()

    async def send_raw_request(self, method: str, params: Params, opts: CallOptions | None = None) -> Json:
        return await self._peer.send_raw_request(method, params, opts)

    async def notify(self, method: str, params: Params, opts: CallOptions | None = None) -> None:
        if not self.ended:
            await self._peer.notify(method, params)

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        if self.progress_token is not None:
            params = {"progressToken": self.progress_token, "progress": progress, "total": total, "message": message}
            await self.notify(
                "notifications/progress", {key: value for key, value in params.items() if value is not None}
            )


@dataclass(frozen=True)
class _Handlers:
    """The callbacks that serve incoming messages, and the tasks in which they run."""

    on_request: OnRequest
    on_notify: OnNotify
    on_notify_intercept: OnNotifyIntercept | None
    tasks: Tasks


class Peer:
    """One end of a JSON-RPC connection over lines. It sends requests, and serves those of the other end."""

    def __init__(self, lines: Lines, name: str, first_id: int = 1) -> None:
        """`name` identifies the other end in error messages, at the start of a sentence."""
        self._lines = lines
        self._name = name
        self._limiter = RequestLimiter(lines.outbox)
        self._ids = itertools.count(first_id)
        self._awaited: dict[RequestId, asyncio.Future[Json | None]] = {}
        self._closed = False
        self.serving: dict[RequestId | None, tuple[str, _Inbound, asyncio.Task[None]]] = {}
        """The requests that are not answered yet, with their methods."""

    async def send_raw_request(self, method: str, params: Params, opts: CallOptions | None = None) -> Json:
        opts = opts or {}
        if (seconds := opts.get("timeout")) is not None:
            return await self._send_with_timeout(method, params, opts, seconds)
        request_id = next(self._ids)
        waiting = self._awaited[request_id] = asyncio.get_running_loop().create_future()
        request = answer = None
        try:
            if self._lines.outbox.is_behind and not await self._lines.wait_for_room():
                raise MCPError(INTERNAL_ERROR, f"{self._name} {_NOT_READING}")
            if not self._closed:
                request = self._lines.write_request(request_id, method, params)
                answer = None if self._lines.outbox.closed else await waiting
        except asyncio.CancelledError:
            was_sent = request is not None and not self._lines.withdraw_request(request)
            if was_sent and opts.get("cancel_on_abandon", True):
                self._lines.write(_message("notifications/cancelled", {"requestId": request_id}))
            raise
        finally:
            del self._awaited[request_id]
        if answer is None:
            raise ConnectionClosedError(CONNECTION_CLOSED, "Connection closed")
        if "result" not in answer:
            raise MCPError(answer["error"]["code"], answer["error"]["message"], answer["error"].get("data"))
        result: Json = answer["result"]
        return result

    async def _send_with_timeout(self, method: str, params: Params, opts: CallOptions, seconds: float) -> Json:
        untimed = opts.copy()
        del untimed["timeout"]
        try:
            async with asyncio.timeout(seconds):
                return await self.send_raw_request(method, params, untimed)
        except TimeoutError:
            raise RequestTimeoutError(REQUEST_TIMEOUT, f"Request {method!r} timed out") from None

    async def notify(self, method: str, params: Params, opts: CallOptions | None = None) -> None:
        await self._lines.send(_message(method, params))

    async def run(
        self,
        on_request: OnRequest,
        on_notify: OnNotify,
        on_notify_intercept: OnNotifyIntercept | None = None,
        *,
        task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        task_status.started()
        handlers = _Handlers(on_request, on_notify, on_notify_intercept, Tasks())
        try:
            while arrival := await self._lines.receive():
                received, size = arrival
                if isinstance(received, Batch):
                    await self._take_batch(handlers, received, size)
                else:
                    await self._take(handlers, received, size, self._lines.write)
                await self._limiter.wait_for_room()
            await self.at_end_of_input()
        finally:
            self._closed = True
            for request_id in self._awaited:
                self._resolve(request_id, None)
            with anyio.CancelScope(shield=True):
                await handlers.tasks.cancel()

    async def at_end_of_input(self) -> None:
        """Runs before the requests that are still open are cancelled."""

    async def _take(
        self, handlers: _Handlers, message: Json, size: int, reply: Callable[[Json], None]
    ) -> "asyncio.Task[None] | None":
        """Act on one message, alone or of a batch. For a request, return the task that will give `reply` its answer."""
        method, params = message.get("method"), message.get("params")
        if method is None:
            self._resolve(coerce_request_id(message["id"]), message)
        elif "id" in message:
            inbound = _Inbound(self, message)
            task = handlers.tasks.start(self._serve(handlers.on_request, inbound, message, Ticket(size), reply))
            self.serving[message["id"]] = method, inbound, task
            # Messages that a client sends right after `initialize` must wait until the handshake is done.
            if method == "initialize":
                await asyncio.wait([task])
            return task
        elif method == "notifications/cancelled":
            self._cancel(cancelled_request_id_from_params(params))
        elif not (handlers.on_notify_intercept and handlers.on_notify_intercept(method, params)):
            handlers.tasks.start(self._serve_notification(handlers.on_notify, message, Ticket(size)))
        return None

    async def _take_batch(self, handlers: _Handlers, batch: Batch, size: int) -> None:
        requests = []
        for message in batch.messages:
            if task := await self._take(handlers, message, size // len(batch.messages), batch.add_answer):
                requests.append(task)
        if requests:
            # A callback, unlike a task, still sends the answers when the connection's tasks are cancelled.
            asyncio.gather(*requests, return_exceptions=True).add_done_callback(lambda _: batch.send_answers())
        elif batch.has_answers and await self._lines.wait_for_room():
            batch.send_answers()

    def _resolve(self, request_id: RequestId, answer: Json | None) -> None:
        if (waiting := self._awaited.get(request_id)) and not waiting.done():
            waiting.set_result(answer)

    def _cancel(self, request_id: RequestId | None) -> None:
        if request_id in self.serving:
            _, inbound, task = self.serving.pop(request_id)
            inbound.ended = True
            inbound.cancel_requested.set()
            task.cancel()

    async def _admit(self, message: Json, ticket: Ticket) -> None:
        try:
            await self._limiter.enter(ticket)
        except MCPError as refusal:
            await self._lines.note_rejected(message, str(refusal))
            raise

    async def _serve_notification(self, on_notify: OnNotify, message: Json, ticket: Ticket) -> None:
        try:
            with suppress(MCPError):  # A notification cannot be answered, not even with a refusal.
                await self._admit(message, ticket)
                await on_notify(_Inbound(self, message), message["method"], message.get("params"))
        finally:
            self._limiter.leave(ticket)

    async def _serve(
        self, on_request: OnRequest, inbound: _Inbound, message: Json, ticket: Ticket, reply: Callable[[Json], None]
    ) -> None:
        method = message["method"]
        answer: Json = {"error": _CLOSED}
        try:
            await self._admit(message, ticket)
            answer = {"result": await on_request(inbound, method, message.get("params"))}
        except Exception as error:
            if (known := handler_exception_to_error_data(error)) is None:
                log.exception("The request %s failed unexpectedly.", method)
            fault = vars(known) if known else {"code": INTERNAL_ERROR, "message": "Internal server error"}
            answer = {"error": {key: value for key, value in fault.items() if value is not None}}
        finally:
            self._limiter.leave(ticket)
            if not inbound.ended:  # A request that its sender cancelled is never answered.
                inbound.ended = True
                reply({"id": inbound.request_id} | answer)
                self.serving.pop(inbound.request_id, None)
