"""Records that a client read a resource or got a prompt."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any

from mcp import MCPError
from mcp.server.context import CallNext, HandlerResult
from mcp_types import InputRequiredResult
from pydantic import ValidationError

from mcp_hooks._util.errors import describe, explain
from mcp_hooks.auth.identity import caller_of, client_name
from mcp_hooks.calls.conversations import Conversations
from mcp_hooks.config import LiveConfig
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.events.models import PromptGet, ResourceRead
from mcp_hooks.gateway import names
from mcp_hooks.gateway.listings.fetching import PROMPTS, RESOURCES, TEMPLATES
from mcp_hooks.protocol import eras
from mcp_hooks.protocol.eras import Context
from mcp_hooks.server.tool_calls import ToolBackend, conversation_of

_READ_RESOURCE, _GET_PROMPT = "resources/read", "prompts/get"


class ReadRecorder:
    """The middleware that emits `resource_read` and `prompt_get`, and answers only once the event is committed."""

    def __init__(
        self, config: LiveConfig, emitter: Emitter, conversations: Conversations, backend: ToolBackend
    ) -> None:
        self._config = config
        self._emitter = emitter
        self._conversations = conversations
        # Only the proxy has a directory of upstreams. A host server under `attach` has none.
        self._directory = getattr(backend, "directory", None)

    async def __call__(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        if ctx.method not in (_READ_RESOURCE, _GET_PROMPT) or ctx.request_id is None:
            return await call_next(ctx)
        started_at, caller = time.monotonic(), caller_of(ctx, self._config.current)
        scope = ctx.request.scope if ctx.request else None
        conversation = await conversation_of(self._conversations, caller, scope, client_name(ctx))

        def record(error: str | None) -> Awaitable[None]:
            milliseconds = round((time.monotonic() - started_at) * 1000)
            outcome = {"duration_ms": milliseconds, "is_error": error is not None, "error": error}
            return self._emitter.record(self._payload(ctx, conversation_id=conversation, **outcome), caller)

        try:
            result = await call_next(ctx)
        except asyncio.CancelledError:
            record("The request was cancelled.")  # A cancelled task cannot wait for the commit.
            raise
        except Exception as error:
            await record(_text_of(error))
            raise
        if not _asks_for_input(result):  # Otherwise the client sends the request again, and that round is recorded.
            await record(None)
        return result

    def _payload(self, ctx: Context, **outcome: Any) -> ResourceRead | PromptGet:
        """Malformed params are accepted too, so that the attempt is recorded."""
        params = ctx.params or {}
        subject = params.get("uri" if ctx.method == _READ_RESOURCE else "name")
        subject = subject if isinstance(subject, str) else ""
        server = self._server_offering(ctx.method, subject)
        if ctx.method == _READ_RESOURCE:
            return ResourceRead(uri=subject, server=server, **outcome)
        arguments = params["arguments"] if isinstance(params.get("arguments"), dict) else {}
        return PromptGet(prompt=subject, arguments=arguments, server=server, **outcome)

    def _server_offering(self, method: str, subject: str) -> str | None:
        if self._directory is None:
            return None
        if self._directory.wrapped:
            return str(self._directory.wrapped.name)
        offers = self._directory.offers
        offer = offers[PROMPTS if method == _GET_PROMPT else RESOURCES].get(subject)
        if offer is None and method == _READ_RESOURCE:
            fitting = (each for template, each in offers[TEMPLATES].items() if names.fits_template(template, subject))
            offer = next(fitting, None)
        return offer.upstream.name if offer else None


def _asks_for_input(result: HandlerResult) -> bool:
    return eras.asks_for_input(result) if isinstance(result, dict) else isinstance(result, InputRequiredResult)


def _text_of(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return explain(error)
    return str(error) if isinstance(error, MCPError) else describe(error)
