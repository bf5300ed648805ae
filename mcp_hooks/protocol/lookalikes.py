"""Detects names that differ for mcp-hooks, but that an upstream server may treat as the same.

Go's JSON decoder matches keys in any letter case, with Unicode folding, and C libraries stop reading at a NUL. If such
a name passed, we would check one thing and the server would do another.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from mcp_types.methods import SPEC_CLIENT_METHODS

from mcp_hooks._util.tool_names import folded

TOOL_CALL = "tools/call"


_DECIDING_KEYS = {
    folded(key): key for key in ("name", "arguments", "uri", "ref", "requestState", "inputResponses", "task", "_meta")
}
_REQUEST_METHODS = {folded(method): method for method in SPEC_CLIENT_METHODS}


def lookalike_key(params: Mapping[str, Any]) -> str | None:
    """Return an error message if a key of `params` could be mistaken for a key that decides what runs."""
    for key in params:
        if (real := _DECIDING_KEYS.get(folded(key), key)) != key:
            return f"The key {key[:50]!r} is refused, because a server could take it for '{real}'."
    return None


def request_method_like(method: str) -> str | None:
    """Return the MCP request method that `method` is or could be mistaken for, or None."""
    return _REQUEST_METHODS.get(folded(method))


def lookalike_among(name: str, known: Iterable[str]) -> str | None:
    wanted = folded(name)
    return next((each for each in known if folded(each) == wanted), None)
