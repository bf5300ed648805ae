"""JSON-RPC as lines over pipes, as the streams that the SDK's dispatcher reads and writes.

The SDK's own stdio transports go through a thread or several tasks for each line, cannot be interrupted, and have no
limit on a line's length.
"""

import asyncio
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, Self

import anyio
from mcp.shared.message import SessionMessage
from mcp_types import (
    INVALID_REQUEST,
    PARSE_ERROR,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
)
from pydantic_core import from_json

from mcp_hooks.events.limits import to_json

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
TOO_LARGE = "The message is larger than the limit of 32 MiB."

_CHUNK = 256 * 1024
_EDGE = 4096
_ID_AT_END = re.compile(rb'"id"\s*:\s*(-?\d{1,18}|"[^"\\]*")\s*(?:,\s*"\w+"\s*:\s*"[^"]*"\s*)*}\s*$')


class Writer(Protocol):
    def write(self, data: bytes) -> object: ...
    async def drain(self) -> None: ...


async def open_reader(
    descriptor: int, into: asyncio.StreamReader | None = None
) -> tuple[asyncio.StreamReader, asyncio.BaseTransport]:
    reader = into or asyncio.StreamReader(_CHUNK)
    pipe = os.fdopen(descriptor, "rb", 0)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), pipe
    )
    return reader, transport


async def open_writer(descriptor: int) -> asyncio.StreamWriter:
    loop = asyncio.get_running_loop()
    pipe = os.fdopen(descriptor, "wb", 0)
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), pipe
    )
    return asyncio.StreamWriter(transport, protocol, None, loop)


async def read_line(reader: asyncio.StreamReader, limit: int) -> tuple[bytes, bytes | None]:
    """A line, and None. Of a line over the limit, its start and its end. Nothing at the end of the stream."""
    parts: list[bytes] = []
    size = 0
    while True:
        try:
            part, ended = await reader.readuntil(), True
        except asyncio.LimitOverrunError as overrun:
            part, ended = await reader.readexactly(overrun.consumed), False
        except asyncio.IncompleteReadError as end:
            part, ended = end.partial, True
        except ConnectionError:
            part, ended = b"", True
        parts.append(part)
        size += len(part)
        if size > limit + 1:
            parts = [parts[0][:_EDGE], b"".join(parts[-2:])[-_EDGE:]]
        if ended:
            return (parts[0], parts[1]) if size > limit + 1 else (b"".join(parts), None)


class Lines:
    """Both the read stream and the write stream of one connection. `on_noise` gets lines that are not JSON-RPC."""

    def __init__(self, reader: asyncio.StreamReader, writer: Writer, on_noise: Callable[[bytes], None]) -> None:
        self._reader = reader
        self._writer = writer
        self._on_noise = on_noise

    async def receive(self) -> SessionMessage:
        while True:
            line, end = await read_line(self._reader, MAX_MESSAGE_BYTES)
            if not line:
                raise anyio.EndOfStream
            if end is None:
                try:
                    return SessionMessage(_parse(line))
                except (ValueError, RecursionError) as error:
                    code = PARSE_ERROR if isinstance(error, json.JSONDecodeError | RecursionError) else INVALID_REQUEST
                    fault = ErrorData(code=code, message="The message is not valid JSON-RPC.")
            else:
                fault = ErrorData(code=INVALID_REQUEST, message=TOO_LARGE)
            head = _head(line[:_EDGE], end or line[-_EDGE:])
            if type(head.get("id")) not in (int, str) or not head.keys() & {"method", "result", "error", "params"}:
                self._on_noise(line)
                continue
            refusal = SessionMessage(JSONRPCError(jsonrpc="2.0", id=head["id"], error=fault))
            if not head.keys() & {"method", "params"}:
                return refusal  # It was an answer, so whoever waits for it gets the error.
            with suppress(anyio.BrokenResourceError):
                await self.send(refusal)

    async def send(self, item: SessionMessage, /) -> None:
        message = item.message
        fields = {name: value for name, value in vars(message).items() if value is not None or name == "id"}
        if isinstance(message, JSONRPCError):
            fields["error"] = {name: value for name, value in vars(message.error).items() if value is not None}
        try:
            # Half a surrogate pair becomes the JSON escape that it arrived as.
            self._writer.write(to_json(fields).encode(errors="backslashreplace") + b"\n")
            await self._writer.drain()
        except (OSError, RuntimeError) as error:
            raise anyio.BrokenResourceError from error

    async def aclose(self) -> None:
        """The pipes belong to whoever opened them."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


def _parse(line: bytes) -> JSONRPCMessage:
    fields = json.loads(line.decode(errors="replace"))
    if not isinstance(fields, dict):
        raise ValueError("not an object")
    if "method" in fields:
        return (JSONRPCRequest if "id" in fields else JSONRPCNotification).model_validate(fields)
    return (JSONRPCResponse if "result" in fields else JSONRPCError).model_validate(fields)


def _head(start: bytes, end: bytes) -> dict[str, Any]:
    """What can be told of a message that cannot be read whole. Some senders write the id last."""
    for length in (len(start), 150):  # The shorter gets past deep nesting.
        with suppress(ValueError):
            head = from_json(start[:length].decode(errors="ignore"), allow_partial="trailing-strings")
            if isinstance(head, dict):
                if "id" not in head and (found := _ID_AT_END.search(end)):
                    head["id"] = json.loads(found[1])
                return head if "jsonrpc" in head or b'"jsonrpc"' in end else {}
    return {}
