"""JSON as this program reads and writes it: compact, always valid, and with characters outside ASCII as they are."""

import asyncio
import json
import math
import re
from typing import Any

Json = dict[str, Any]

_strict = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
_lenient = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_STRING_OR_NON_NUMBER = re.compile(r'"(?:[^"\\]++|\\.)*+"|Infinity|NaN')
_AS_JSON = {"Infinity": "1e999", "NaN": "null"}

LARGE_BYTES = 512 * 1024


def to_json(value: Any) -> str:
    """Python reads `1e999` as infinity and would write that as `Infinity`, which is not JSON. This writes `1e999`."""
    try:
        return _strict(value)
    except ValueError:
        return _STRING_OR_NON_NUMBER.sub(lambda token: _AS_JSON.get(token[0], token[0]), _lenient(value))


def decode(data: bytes) -> Any:
    """Bad UTF-8 is replaced. Raises ValueError or RecursionError."""
    return json.loads(data.decode(errors="replace"))


def encode_message(message: Any) -> bytes:
    """For the wire. Half a surrogate pair becomes the escape that it arrived as."""
    return to_json(message).encode(errors="backslashreplace")


def encode_event(data: Any) -> bytes:
    """For the log. Half a surrogate pair has no UTF-8 form, and becomes a question mark."""
    return to_json(data).encode(errors="replace")


def has_only_finite_numbers(value: Any) -> bool:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, list):
            pending += item
        elif isinstance(item, float) and not math.isfinite(item):
            return False
    return True


async def decode_in_thread(data: bytes) -> Any:
    """Raises ValueError or RecursionError."""
    # The C parser holds the GIL, and can release it only while Python code runs. These hooks provide such code.
    hooks = {"object_hook": lambda fields: fields, "parse_int": _to_int, "parse_float": _to_float}
    return await asyncio.to_thread(json.loads, data.decode(errors="replace"), **hooks)  # type: ignore[arg-type]


def _to_int(text: str) -> int:
    return int(text)


def _to_float(text: str) -> float:
    return float(text)
