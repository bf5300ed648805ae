"""JSON-RPC messages as lines over pipes.

The SDK's own stdio transports go through a thread for each line, cannot be interrupted, and do not limit its length.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from mcp_types import INVALID_REQUEST, PARSE_ERROR, RequestId

from mcp_hooks._util.json import Json, encode_message
from mcp_hooks.protocol import unreadable
from mcp_hooks.protocol.eras import ENDLESS_METHODS
from mcp_hooks.protocol.line_decoder import LineDecoder
from mcp_hooks.protocol.outbox import Outbox, Outgoing
from mcp_hooks.protocol.unreadable import EDGE_BYTES

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
TOO_LARGE = "The message is larger than the limit of 32 MiB."

_MAX_BATCH = 1000
_BAD_BATCH_SIZE = "A batch must have from 1 to 1,000 messages. None of this one ran."
_TOO_LARGE_FOR_BATCH = "This request was served, but its answer takes the batch's answers past the limit of 32 MiB."
_STREAM_IN_BATCH = "A stream never ends, so it cannot be part of a batch. Send it by itself."
_MALFORMED = "The message is not valid JSON-RPC."
_METHOD_KEY = b',"method":'

OnRejected = Callable[[Json, str], Awaitable[None]]
"""A callback that receives the params of a `tools/call` that a transport refused, and the reason."""


def encode(message: Json) -> bytes:
    """Every message that is sent is encoded here, as a whole line."""
    return encode_message({"jsonrpc": "2.0"} | message) + b"\n"


def _failure(request_id: RequestId | None, code: int, reason: str) -> Json:
    return {"id": request_id, "error": {"code": code, "message": reason}}


class Batch:
    """The well-formed messages of a JSON-RPC batch. It collects their answers, and sends them as one array."""

    def __init__(self, outbox: Outbox) -> None:
        self.messages: list[Json] = []
        self._outbox = outbox
        self._answers: list[bytes] = []
        self._size = 0

    @property
    def has_answers(self) -> bool:
        return bool(self._answers)

    def add_answer(self, answer: Json) -> None:
        line = encode(answer)
        if self._size + len(line) > MAX_MESSAGE_BYTES:
            line = encode(_failure(answer["id"], INVALID_REQUEST, _TOO_LARGE_FOR_BATCH))
        self._size += len(line)
        self._answers.append(line.rstrip())

    def send_answers(self) -> None:
        if self._answers:  # JSON-RPC answers a batch of notifications with nothing, not with an empty array.
            self._outbox.put(b"[" + b",".join(self._answers) + b"]\n")


class Lines:
    """Reads and writes JSON-RPC messages, one to a line. `on_noise` is given the lines that are not JSON-RPC.

    With `to_upstream`, the other end is a server. It may print anything, so an array is a batch only if it has a
    message in it, and messages for the server are dropped once it has stopped reading.
    """

    def __init__(
        self,
        reader: asyncio.StreamReader,
        outbox: Outbox,
        on_noise: Callable[[bytes], None],
        on_rejected_call: OnRejected | None = None,
        *,
        to_upstream: bool = False,
    ) -> None:
        self.outbox = outbox
        self._on_noise = on_noise
        self._on_rejected_call = on_rejected_call
        self._to_upstream = to_upstream
        self._decoder = LineDecoder(reader, MAX_MESSAGE_BYTES, may_overtake=not to_upstream)

    async def receive(self) -> tuple[Json | Batch, int] | None:
        """The next well-formed message or batch and its size, or None at the end. A bad request is answered here."""
        while True:
            line, end, message, is_json = await self._decoder.next()
            if not line:
                return None
            if _is_well_formed(message):
                return message, len(line)
            code = INVALID_REQUEST if is_json or end else PARSE_ERROR
            received: Json | Batch | None
            if isinstance(message, list) and (not self._to_upstream or any(map(_is_well_formed, message))):
                received = await self._open_batch(message)
            else:
                received = await self._reject(line, end or line[-EDGE_BYTES:], code, TOO_LARGE if end else _MALFORMED)
            if received:
                return received, len(line)

    async def _open_batch(self, members: list[Any]) -> Batch | None:
        if not 1 <= len(members) <= _MAX_BATCH:
            for member in members[:_MAX_BATCH]:
                await self.note_rejected(member, _BAD_BATCH_SIZE)
            await self.send(_failure(None, INVALID_REQUEST, _BAD_BATCH_SIZE))
            return None
        batch = Batch(self.outbox)
        for member in members:
            if not _is_well_formed(member):
                await self.note_rejected(member, _MALFORMED)
                fields = member if isinstance(member, dict) else {}
                failure = _failure(fields["id"] if _has_id(fields) else None, INVALID_REQUEST, _MALFORMED)
                if _has_id(fields) and _is_response(fields):
                    batch.messages.append(failure)
                else:
                    batch.add_answer(failure)
            elif member.get("method") in ENDLESS_METHODS and "id" in member:
                batch.add_answer(_failure(member["id"], INVALID_REQUEST, _STREAM_IN_BATCH))
            else:
                batch.messages.append(member)
        return batch

    async def note_rejected(self, message: Any, reason: str) -> None:
        """Report a message that will not be served, if it was meant as a tool call."""
        if self._on_rejected_call and (params := unreadable.tool_call_params(message)) is not None:
            await self._on_rejected_call(params, reason)

    async def _reject(self, start: bytes, end: bytes, code: int, reason: str) -> Json | None:
        """Answer a malformed request with an error.

        For a malformed response, return an error for the waiting request.
        """
        if self._on_rejected_call and (params := unreadable.attempted_tool_call(start, end)) is not None:
            await self._on_rejected_call(params, reason)
        head = unreadable.envelope(start, end)
        if not self._to_upstream and unreadable.is_batch(start):
            await self.send(_failure(None, code, reason))
        elif not _has_id(head) or not head.keys() & {"method", "result", "error", "params"}:
            self._on_noise(start)
        elif _is_response(head):
            return _failure(head["id"], code, reason)
        else:
            await self.send(_failure(head["id"], code, reason))
        return None

    def write(self, message: Json) -> None:
        self.outbox.put(encode(message))

    async def send(self, message: Json) -> None:
        """Write a message when there is room. A message for an upstream that has stopped reading is dropped."""
        if await self.wait_for_room():
            self.write(message)

    async def wait_for_room(self) -> bool:
        """Wait for room in the outbox. Returns False if it is full because an upstream has stopped reading."""
        if self._to_upstream:
            return await self.outbox.wait_for_room()
        await self.outbox.wait_while_behind()
        return True

    def write_request(self, request_id: int, method: str, params: object) -> Outgoing:
        # The method goes last, so that `withdraw_request` can still change it when the rest is half written.
        message = {"id": request_id, "params": params, "method": method}
        if not params:
            del message["params"]
        return self.outbox.put(encode(message))

    def withdraw_request(self, request: Outgoing) -> bool:
        """Keep a request from running. Returns False if too much of it has been written for that."""
        if not request.written:
            self.outbox.withdraw(request)
            return True
        method_at = request.data.rfind(_METHOD_KEY)
        if request.written > method_at:
            return False
        # Half a line would crash some servers, so the request is completed as a harmless `ping`.
        self.outbox.replace_end(request, method_at, _METHOD_KEY + b'"ping"}\n')
        return True


def _has_id(fields: Json) -> bool:
    return type(fields.get("id")) in (int, str)


def _is_response(fields: Json) -> bool:
    return bool(fields.keys() & {"result", "error"}) and not fields.keys() & {"method", "params"}


def _is_well_formed(message: Any) -> bool:
    match message:
        case {"jsonrpc": "2.0", "method": str()}:
            return type(message.get("id", 0)) in (int, str) and isinstance(message.get("params"), dict | None)
        case {"jsonrpc": "2.0", "id": int() | str(), "result": result}:
            return isinstance(result, dict)
        case {"jsonrpc": "2.0", "id": int() | str(), "error": {"code": int(), "message": str()}}:
            return True
    return False
