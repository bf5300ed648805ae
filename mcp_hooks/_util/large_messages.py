"""Reads JSON so that a message of many megabytes does not stall the other callers."""

import asyncio
import json
from typing import Any

LARGE_BYTES = 512 * 1024


async def decode_in_thread(data: bytes) -> Any:
    """Raises ValueError or RecursionError."""
    # The parser holds the interpreter's lock, and can give it up only in Python code. These hooks are such code.
    hooks = {"object_hook": lambda fields: fields, "parse_int": _to_int, "parse_float": _to_float}
    return await asyncio.to_thread(json.loads, data.decode(errors="replace"), **hooks)  # type: ignore[arg-type]


def _to_int(text: str) -> int:
    return int(text)


def _to_float(text: str) -> float:
    return float(text)
