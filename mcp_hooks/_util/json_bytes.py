"""JSON through pydantic-core, which is several times as quick as the standard library.

The standard library still has the last word: whatever pydantic-core refuses or might get wrong is handed to it.
"""

import json
import re
from typing import Any

import pydantic_core

from mcp_hooks._util.json_text import to_json

# For numbers below 0.0001, pydantic-core writes 0.00001 and 1e-7 where the standard library writes 1e-05 and 1e-07.
_SHORT_EXPONENT = re.compile(rb"e-\d(?:[,\]}]|\Z)")


def decode(data: bytes) -> Any:
    """As `json.loads`, with bad UTF-8 replaced. Raises ValueError or RecursionError."""
    try:
        return pydantic_core.from_json(data, cache_strings="keys")
    except ValueError:  # This parser takes neither half a surrogate pair nor deep nesting.
        return json.loads(data.decode(errors="replace"))


def encode_message(message: Any) -> bytes:
    """For the wire. Half a surrogate pair becomes the escape that it arrived as."""
    return _encode_quickly(message) or to_json(message).encode(errors="backslashreplace")


def encode_event(data: Any) -> bytes:
    """Exactly the text of `to_json`. Half a surrogate pair has no UTF-8 form, and becomes a question mark."""
    encoded = _encode_quickly(data)
    if encoded is None or encoded.find(b"0.0000") >= 0 or _SHORT_EXPONENT.search(encoded):
        return to_json(data).encode(errors="replace")
    return encoded


def has_only_finite_numbers(value: Any) -> bool:
    if _encode_quickly(value) is not None:
        return True
    try:
        json.dumps(value, allow_nan=False)
    except ValueError:
        return False
    return True


def _encode_quickly(value: Any) -> bytes | None:
    """None for half a surrogate pair, for deep nesting, and for a value that may hold infinity or NaN."""
    try:
        encoded = pydantic_core.to_json(value, inf_nan_mode="constants")
    except ValueError:
        return None
    return encoded if encoded.find(b"Infinity") < 0 and encoded.find(b"NaN") < 0 else None
