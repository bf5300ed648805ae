"""What differs between the legacy era (a handshake) and the modern one (an envelope on every request)."""

from collections.abc import Mapping
from typing import Any

from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp_types import INVALID_PARAMS, SERVER_INFO_META_KEY
from mcp_types.methods import CACHEABLE_METHODS
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.datastructures import Headers

from mcp_hooks._util.json import Json
from mcp_hooks.version import __version__

Context = ServerRequestContext[Any, Any]

OUR_INFO = {"name": "mcp-hooks", "version": __version__}
"""How mcp-hooks introduces itself, as a server and as a client."""
RESOURCE_NOT_FOUND = -32002
"""The legacy era's error code for an unknown resource. The modern era uses INVALID_PARAMS."""

ENDLESS_METHODS = ("subscriptions/listen", "events/stream")
"""The modern era's requests that stay open as streams."""

_TASKS = "io.modelcontextprotocol/tasks"
_ENVELOPE = {
    f"io.modelcontextprotocol/{key}"
    for key in ("protocolVersion", "clientInfo", "clientCapabilities", "logLevel", "serverInfo", "subscriptionId")
}


def is_modern(ctx: Context) -> bool:
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS


def session_id_in(scope: Mapping[str, Any]) -> str | None:
    """The session that an HTTP request is part of. The modern era has none, whatever a client sends."""
    headers = Headers(raw=scope["headers"])
    return None if headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS else headers.get("mcp-session-id")


def meta_of(message: Mapping[str, Any] | None) -> Json:
    meta = message.get("_meta") if message else None
    return meta if isinstance(meta, dict) else {}


def without_envelope(message: Mapping[str, Any] | None) -> Json:
    """A copy of params or a result, less the `_meta` keys that describe one hop."""
    copy = dict(message or {})
    if not _ENVELOPE.isdisjoint(meta := meta_of(message)):
        copy["_meta"] = {key: value for key, value in meta.items() if key not in _ENVELOPE}
        if not copy["_meta"]:
            del copy["_meta"]
    return copy


def without_tasks(capabilities: Json) -> Json:
    """Remove task support from a client's capabilities, because a task's id does not say which upstream owns it."""
    kept = {name: value for name, value in capabilities.items() if name != "tasks"}
    if isinstance(extensions := kept.get("extensions"), dict):
        kept["extensions"] = {name: value for name, value in extensions.items() if name != _TASKS}
    return kept


def no_such_resource(uri: str, *, modern: bool) -> MCPError:
    return MCPError(INVALID_PARAMS if modern else RESOURCE_NOT_FOUND, f"Unknown resource: {uri[:200]}", {"uri": uri})


def asks_for_input(result: Mapping[str, Any]) -> bool:
    return result.get("resultType") == "input_required"


def for_client(ctx: Context, result: Json, server_info: Json) -> Json:
    """Convert a result of either era to the form that this client's era expects."""
    if is_modern(ctx):
        cacheable = ctx.method in CACHEABLE_METHODS and not asks_for_input(result)
        defaults = {"resultType": "complete"} | ({"ttlMs": 0, "cacheScope": "private"} if cacheable else {})
        return defaults | result | {"_meta": meta_of(result) | {SERVER_INFO_META_KEY: server_info}}
    if "resultType" not in result:
        return result
    result = {k: v for k, v in without_envelope(result).items() if k not in ("resultType", "ttlMs", "cacheScope")}
    if not isinstance(result.get("structuredContent", {}), dict):
        result["structuredContent"] = {"result": result["structuredContent"]}
    return result


def tool_for_client(ctx: Context, tool: Json) -> Json:
    """Drop a non-object output schema for a legacy client, which would otherwise refuse the whole listing."""
    if is_modern(ctx) or "outputSchema" not in tool or tool["outputSchema"].get("type") == "object":
        return tool
    return {key: value for key, value in tool.items() if key != "outputSchema"}
