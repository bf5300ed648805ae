"""The MCP Events extension: poll, push and webhook over the event log."""

import asyncio
from typing import Any, TypeVar, cast

from mcp import MCPError
from mcp.server import Server
from mcp.server.context import CallNext, HandlerResult
from mcp.shared.inbound import MCP_NAME_HEADER, decode_header_value
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from mcp_types import HEADER_MISMATCH, INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND
from pydantic import ValidationError

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError, StoreError, explain, suggest
from mcp_hooks._util.json import Json
from mcp_hooks.auth.identity import caller_of, is_authenticated
from mcp_hooks.config import LiveConfig
from mcp_hooks.delivery import control
from mcp_hooks.events.catalogue import Catalogue
from mcp_hooks.events.filters import event_names, is_glob
from mcp_hooks.operations import event_webhooks
from mcp_hooks.operations.access import DEFAULT_PAGE, page_size
from mcp_hooks.operations.feed import Feed
from mcp_hooks.operations.subscriptions import MAX_PER_CALLER, TooManySubscriptions
from mcp_hooks.protocol import eras
from mcp_hooks.protocol.eras import Context
from mcp_hooks.protocol.sdk_internals import request_channel
from mcp_hooks.server import events_requests as requests
from mcp_hooks.signatures import STANDARD
from mcp_hooks.store.cursors import Cursor
from mcp_hooks.subscriptions.subscription import PausedByOperator

IDENTIFIER = "io.modelcontextprotocol/events"

C = TypeVar("C", bound=requests.Choice)


class EventsExtension:
    """The middleware that advertises the extension and answers its `events/*` methods."""

    def __init__(
        self,
        server: Server[Any],
        config: LiveConfig,
        catalogue: Catalogue,
        feed: Feed,
        webhooks: event_webhooks.EventWebhooks,
    ) -> None:
        self._config = config
        self._catalogue = catalogue
        self._feed = feed
        self._webhooks = webhooks
        self._server = server
        self._methods = {
            "events/list": self._list,
            "events/poll": self._poll,
            "events/stream": self._stream,
            "events/subscribe": self._subscribe,
            "events/unsubscribe": self._unsubscribe,
        }

    async def __call__(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        if ctx.method == "server/discover" and ctx.request_id is not None:
            result = cast(Json, await call_next(ctx))
            offered = result["capabilities"]
            # ChatGPT looks for a top-level `events`, which the SDK's models would strip.
            ours = {"extensions": offered.get("extensions", {}) | {IDENTIFIER: {}}, "events": {}}
            return result | {"capabilities": offered | ours}
        if ctx.method not in self._methods or ctx.request_id is None:
            return await call_next(ctx)
        if not eras.is_modern(ctx):
            raise MCPError(METHOD_NOT_FOUND, "MCP Events needs protocol 2026-07-28. Use the tool memory_events_poll.")
        try:
            return eras.for_client(ctx, await self._methods[ctx.method](ctx), self._server.server_info_stamp)
        except (HooksError, ValidationError) as error:
            raise _on_the_wire(error) from None

    def _read(self, ctx: Context, model: type[C], *, must_exist: bool = True) -> C:
        request = model.model_validate(ctx.params or {})
        header = ctx.request.headers.get(MCP_NAME_HEADER) if ctx.request else None
        if header is not None and decode_header_value(header) != request.name:
            raise MCPError(HEADER_MISMATCH, "The Mcp-Name header is not the event's name.")
        catalogue, name = self._catalogue, request.name
        if is_glob(name) or event_names(name) != [name] or (must_exist and not catalogue.is_declared(name)):
            raise MCPError(
                control.NOT_FOUND, f"Unknown event '{name[:100]}'.{suggest(name, catalogue.types)}", {"kind": "event"}
            )
        if must_exist:
            catalogue.check_match([name], request.options().match)
        return request

    async def _list(self, ctx: Context) -> Json:
        modes = ["poll", "push", *(["webhook"] if is_authenticated(ctx) else [])]
        arguments = requests.Arguments.model_json_schema()
        return {
            "events": [
                {
                    "name": name,
                    "description": known.description,
                    "delivery": modes,
                    "inputSchema": arguments,
                    "payloadSchema": known.schema(),
                }
                for name, known in self._catalogue.types.items()
            ]
        }

    async def _poll(self, ctx: Context) -> Json:
        request = self._read(ctx, requests.Poll)
        batch = await self._feed.read(
            caller_of(ctx, self._config.current),
            request.options().to_filter(),
            request.position(),
            since=request.since(),
            limit=page_size(request.max_events),
        )
        return {
            "events": [event.occurrence() for event in batch.events],
            "cursor": str(batch.cursor),
            "truncated": batch.truncated,
            "hasMore": batch.has_more,
            "nextPollMs": 1000,
        }

    async def _stream(self, ctx: Context) -> Json:
        """Stream events.

        A batch is read only after the previous batch was sent, so a stalled client costs one batch.
        """
        request, feed, channel = self._read(ctx, requests.Stream), self._feed, request_channel(ctx)
        caller, wanted, heartbeat = (
            caller_of(ctx, self._config.current),
            request.options().to_filter(),
            request.granted_heartbeat_ms(),
        )
        meta = {"_meta": {SUBSCRIPTION_ID_META_KEY: ctx.request_id}}

        async def notify(kind: str, **params: Any) -> None:
            await channel.notify(f"notifications/events/{kind}", params | meta)

        batch, opening = (
            await feed.read(caller, wanted, request.position(), since=request.since(), limit=DEFAULT_PAGE),
            True,
        )
        while True:
            if opening or batch.truncated:
                await notify("active", cursor=str(batch.start), truncated=batch.truncated, heartbeatMs=heartbeat)
            elif not batch.events:
                await notify("heartbeat", cursor=str(batch.cursor))
            for event in batch.events:
                await notify("event", **event.occurrence(), cursor=str(Cursor(batch.cursor.log_id, event.seq)))
            cursor, opening = batch.cursor, False
            while True:
                if not self._catalogue.is_declared(request.name):
                    await notify("terminated", error=control.TYPE_GONE)
                    return meta
                if feed.closing:
                    return meta
                try:
                    batch = await feed.read(caller, wanted, cursor, limit=DEFAULT_PAGE, wait=heartbeat / 1000)
                    break
                except StoreError:
                    await notify(
                        "error", error={"code": INTERNAL_ERROR, "message": "The event log cannot be read just now."}
                    )
                    await asyncio.sleep(1)

    async def _subscribe(self, ctx: Context) -> Json:
        request = self._read(ctx, requests.Webhook)
        _check_webhook(ctx, request)
        expires_at = request.expires_at()
        granted = await self._webhooks.subscribe(
            caller_of(ctx, self._config.current),
            request.delivery.url,
            _key(request.delivery.secret),
            request.options(),
            cursor=request.position(),
            since=request.since(),
            expires_at=expires_at,
        )
        result: Json = {
            "id": granted.id,
            "refreshBefore": expires_at and times.zulu(expires_at),
            "cursor": str(granted.cursor),
            "truncated": granted.truncated,
        }
        if was := granted.earlier:
            moments = {"lastDeliveryAt": was.last_success_at, "failedSince": was.failing_since}
            status = {"active": not was.paused, "lastError": was.last_error and control.category(was.last_error)}
            result["deliveryStatus"] = status | {name: times.zulu(moment) for name, moment in moments.items() if moment}
        if granted.held_advice:
            result |= {"deliveryStatus": {"active": False, "lastError": None}, "note": granted.held_advice}
        return result

    async def _unsubscribe(self, ctx: Context) -> Json:
        request = self._read(ctx, requests.Webhook, must_exist=False)
        _check_webhook(ctx, request)
        if not await self._webhooks.unsubscribe(
            caller_of(ctx, self._config.current), request.delivery.url, request.options()
        ):
            raise MCPError(
                control.NOT_FOUND,
                "You have no subscription with that name, arguments and URL.",
                {"kind": "subscription"},
            )
        return {}


def _check_webhook(ctx: Context, request: requests.Webhook) -> None:
    if not is_authenticated(ctx):
        raise MCPError(
            control.FORBIDDEN, "Webhook mode needs an authenticated caller: use stdio, or set http.tokens or http.oidc."
        )
    if (mode := request.delivery.mode) != "webhook":
        raise MCPError(
            control.UNSUPPORTED, "delivery.mode must be webhook.", {"feature": "deliveryMode", "value": mode}
        )


def _key(secret: str) -> bytes:
    try:
        key = STANDARD.key(secret)
    except ValueError:
        key = b""
    if not 24 <= len(key) <= 64:
        raise HooksError("delivery.secret must be 'whsec_' followed by the base64 of 24 to 64 bytes.")
    return key


def _on_the_wire(error: HooksError | ValidationError) -> MCPError:
    match error:
        case ValidationError():
            return MCPError(INVALID_PARAMS, explain(error))
        case event_webhooks.ChallengeFailed():
            return MCPError(control.ENDPOINT_ERROR, str(error), {"reason": error.reason})
        case event_webhooks.TooManyChallenges():
            wait = event_webhooks.FAILURE_WINDOW_SECONDS * 1000
            return MCPError(control.EXHAUSTED, str(error), {"limit": "verification", "retryAfterMs": wait})
        case PausedByOperator():
            return MCPError(control.FORBIDDEN, str(error))
        case TooManySubscriptions():
            return MCPError(control.EXHAUSTED, str(error), {"limit": "subscriptions", "max": MAX_PER_CALLER})
    return MCPError(INTERNAL_ERROR if isinstance(error, StoreError) else INVALID_PARAMS, str(error))
