"""Extracts what it can from a message that is too large, too deep or too malformed to be served."""

import json
import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from mcp_hooks._util.json import Json
from mcp_hooks.protocol.lookalikes import TOOL_CALL, request_method_like

EDGE_BYTES = 4096
"""How much of such a message's start, and of its end, is looked at."""

_ID_AT_END = re.compile(rb'"id"\s*:\s*(-?\d{1,18}|"[^"\\]*")\s*(?:,\s*"\w+"\s*:\s*"[^"]*"\s*)*}\s*$')
_BATCH = re.compile(rb"\s*\[\s*{")
_TOOL_CALL = re.compile(rb'"method"\s*:\s*"tools\\?/call"')


def envelope(start: bytes, end: bytes) -> Json:
    """The message's first fields, and its id, which some senders write last. Empty if it is not JSON-RPC."""
    head = _first_fields(start)
    if "id" not in head and (found := _ID_AT_END.search(end)):
        head["id"] = found[1][1:-1].decode(errors="replace") if found[1].startswith(b'"') else int(found[1])
    return head if "jsonrpc" in head or b'"jsonrpc"' in end else {}


def attempted_tool_call(start: bytes, end: bytes) -> Json | None:
    """The params of the `tools/call` that the message was meant to be, or None if it was something else."""
    message: Any
    try:
        message, is_whole = json.loads(start.decode(errors="replace")), True
    except (ValueError, RecursionError):
        message, is_whole = _first_fields(start), False
        if "method" not in message and _TOOL_CALL.search(end):
            message["method"] = TOOL_CALL
    params = tool_call_params(message)
    if params is None:
        return None
    # Truncation may have split a secret, which redaction would then miss, so keep only a complete tool name.
    return params if is_whole else {"name": params.get("name") if list(params)[-1:] != ["name"] else None}


def tool_call_params(message: Any) -> Json | None:
    """The params of a decoded message, however malformed, if it was meant as a `tools/call`."""
    if not isinstance(message, dict) or request_method_like(str(message.get("method"))) != TOOL_CALL:
        return None
    return message["params"] if isinstance(message.get("params"), dict) else {}


def is_batch(start: bytes) -> bool:
    return _BATCH.match(start) is not None


def _first_fields(start: bytes) -> Json:
    for length in (EDGE_BYTES, 150):  # The shorter length gets past deep nesting.
        with suppress(ValueError):
            head = from_json(start[:length].decode(errors="ignore"), allow_partial="trailing-strings")
            return head if isinstance(head, dict) else {}
    return {}
