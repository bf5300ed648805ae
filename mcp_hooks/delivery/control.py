"""The control messages of the MCP Events extension. Each is sent once, outside the queue."""

import json
import secrets
import time
from contextlib import suppress
from typing import Any

from mcp_hooks._util.json import to_json
from mcp_hooks.destinations import web
from mcp_hooks.destinations.base import AttemptResult
from mcp_hooks.net.connections import Connections
from mcp_hooks.signatures import STANDARD, is_same_secret
from mcp_hooks.store.cursors import Cursor
from mcp_hooks.subscriptions.subscription import Subscription

NOT_FOUND, FORBIDDEN, EXHAUSTED, UNSUPPORTED, ENDPOINT_ERROR = range(-32023, -32028, -1)

REMOVED = {"code": FORBIDDEN, "message": "The subscription was removed."}
TYPE_GONE = {"code": NOT_FOUND, "message": "The event type is no longer offered.", "data": {"kind": "event"}}


def category(error: str) -> str:
    """Map an error of an attempt to the extension's error category."""
    if error.startswith("http-"):
        return "http_5xx" if error.startswith("http-5") else "http_4xx"
    if error.startswith("network: TLS"):
        return "tls_error"
    return "timeout" if error.startswith("timeout") else "connection_refused"


async def challenge(connections: Connections, subscription: Subscription) -> str | None:
    """Ask the endpoint whether it wants deliveries. Returns None if it agrees, or else the error category."""
    nonce = secrets.token_hex(24)
    outcome = await _send(connections, subscription, {"type": "verification", "challenge": nonce})
    if outcome.error and not outcome.error.startswith("http-"):
        return category(outcome.error)
    with suppress(ValueError, RecursionError, TypeError, KeyError):
        if not outcome.error and is_same_secret(nonce, json.loads(outcome.reply)["challenge"]):
            return None
    return "challenge_failed"


async def gap(connections: Connections, subscription: Subscription, cursor: Cursor) -> None:
    await _tell(connections, subscription, {"type": "gap", "cursor": str(cursor)})


async def terminated(connections: Connections, subscription: Subscription, error: dict[str, Any]) -> None:
    await _tell(connections, subscription, {"type": "terminated", "error": error})


async def _tell(connections: Connections, subscription: Subscription, message: dict[str, Any]) -> None:
    """Send a control message to an MCP Events subscription. Receivers of other formats expect only events."""
    if subscription.kind == "events" and subscription.endpoint and not subscription.is_stopped_by_operator:
        await _send(connections, subscription, message)


async def _send(connections: Connections, subscription: Subscription, message: dict[str, Any]) -> AttemptResult:
    assert subscription.endpoint
    body, message_id = to_json(message).encode(), f"msg_{message['type']}_{secrets.token_hex(16)}"
    headers = STANDARD.headers(subscription.endpoint.signing_keys(), message_id, str(int(time.time())), body)
    return await web.post(connections, subscription.receiver(), body, headers, needs_reply="challenge" in message)
