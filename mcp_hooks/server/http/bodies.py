"""Reads and writes the JSON of `/mcp` as stdio does.

The SDK's own reader and writer refuse half a surrogate pair, which JavaScript makes whenever it cuts a string in an
emoji, and its reader stops at 200 levels.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import pydantic_core
from mcp_types import INTERNAL_ERROR, JSONRPCError, JSONRPCMessage

from mcp_hooks._util.json import LARGE_BYTES, Json, decode_in_thread, encode_message

MAX_DEPTH = 250
TOO_DEEP = f"The message is nested deeper than the limit of {MAX_DEPTH} levels."

_read_ahead: dict[bytes, Any] = {}


class TooDeep(ValueError):
    """The body has more than `MAX_DEPTH` levels of arrays and objects."""


def read(body: bytes) -> Any:
    """Parse a request's body. Raises ValueError if the body is not JSON, or is too deep."""
    if len(body) >= LARGE_BYTES and body in _read_ahead:
        return _read_ahead[body]
    try:
        value = json.loads(body.decode())
    except RecursionError:
        raise TooDeep from None
    return _within_depth(value)


@asynccontextmanager
async def read_ahead(body: bytes) -> AsyncIterator[None]:
    """Parse a large body in a thread, so that `read`, which the SDK calls on the event loop, finds it done."""
    with suppress(ValueError, RecursionError):  # `read` finds the fault again, and the SDK answers it.
        _read_ahead[body] = await asyncio.to_thread(_within_depth, await decode_in_thread(body))
    try:
        yield
    finally:
        _read_ahead.pop(body, None)


def _within_depth(value: Any) -> Any:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [child for parent in level for child in _containers_in(parent)]
        if not level:
            return value
    raise TooDeep


def is_too_deep(body: bytes) -> bool:
    try:
        read(body)
    except ValueError as error:
        return isinstance(error, TooDeep)
    return False


def write(message: JSONRPCMessage) -> bytes:
    fields = {name: value for name, value in message if value is not None or name == "id"}
    if isinstance(message, JSONRPCError):
        fields["error"] = {name: value for name, value in message.error if value is not None}
    try:
        return encode_message(fields)
    except TypeError:  # A plugin's answer may hold values, such as dates, that only pydantic can write.
        return encode_message(pydantic_core.to_jsonable_python(fields))
    except RecursionError:
        if "method" in fields:
            raise
        return encode_message(error_answer(fields["id"], INTERNAL_ERROR, "The answer is nested too deeply to be sent."))


def error_answer(request_id: object, code: int, message: str) -> Json:
    usable_id = request_id if type(request_id) in (int, str) else None
    return {"jsonrpc": "2.0", "id": usable_id, "error": {"code": code, "message": message}}


def _containers_in(value: Any) -> list[Any]:
    if not isinstance(value, dict | list):
        return []
    children = value.values() if isinstance(value, dict) else value
    return [child for child in children if isinstance(child, dict | list)]
