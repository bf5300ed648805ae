"""Keeps an event within the size that receivers can rely on."""

from itertools import islice
from typing import Any

from mcp_hooks._util.event_size import CUT, MAX_BODY_BYTES
from mcp_hooks._util.json_bytes import encode_event
from mcp_hooks.redaction.bounds import STEPS

_MAX_DATA_BYTES = MAX_BODY_BYTES - 1024  # The rest is room for any format's envelope.
_LEAST_FIELDS = 64


def fit(data: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Return the data and its JSON. Data that is too large is truncated, and marked as such."""
    encoded = encode_event(data)
    for characters, items in STEPS:
        if len(encoded) <= _MAX_DATA_BYTES:
            break
        stamps = {name: data[name] for name in ("session_id", "cwd", "project", "agent_id") if name in data}
        fields = islice(data.items(), max(items, _LEAST_FIELDS))
        data = {name[:characters]: _shrink(value, characters, items) for name, value in fields}
        data |= stamps | {"truncated": True}
        encoded = encode_event(data)
    return data, encoded.decode()


def _shrink(value: Any, characters: int, items: int) -> Any:
    if isinstance(value, str):
        return value if len(value) <= characters else value[:characters] + CUT
    if isinstance(value, dict):
        return {key[:characters]: _shrink(item, characters, items) for key, item in islice(value.items(), items)}
    if isinstance(value, list):
        return [_shrink(item, characters, items) for item in value[:items]]
    return value
