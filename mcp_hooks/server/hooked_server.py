"""Adds the lifecycle hooks and the subscription tools to a server of the official SDK, for `serve` and for `attach`."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Literal, cast

import anyio
from mcp.server import Server
from mcp.server.context import CallNext, HandlerResult

from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.json import Json
from mcp_hooks._util.logs import log
from mcp_hooks._util.tasks import background_jobs
from mcp_hooks.auth.identity import caller_from, caller_of
from mcp_hooks.config import Config
from mcp_hooks.events.models import SessionEnd, SessionStart
from mcp_hooks.protocol import eras
from mcp_hooks.protocol.eras import Context
from mcp_hooks.protocol.lookalikes import TOOL_CALL, request_method_like
from mcp_hooks.runtime import Runtime
from mcp_hooks.server.events_extension import EventsExtension
from mcp_hooks.server.reads import ReadRecorder
from mcp_hooks.server.tool_calls import ToolBackend, ToolCallHandler
from mcp_hooks.tools.events import event_tools
from mcp_hooks.tools.subscriptions import SubscriptionTools
from mcp_hooks.tools.toolbox import Toolbox

Prepare = Callable[[], Awaitable[object]]


class HookedServer:
    """The middleware that takes every tool call of an SDK server, and adds our tools to its listing."""

    def __init__(self, server: Server[Any], runtime: Runtime, backend: ToolBackend, *, add_tools: bool = True) -> None:
        self.toolbox = Toolbox()
        self.tool_calls = ToolCallHandler(
            config=runtime.config,
            gate=runtime.gate,
            approvals=runtime.operations.approvals,
            is_local=lambda: not runtime.is_exposed,
            lifecycle=runtime.lifecycle,
            continuations=runtime.continuations,
            conversations=runtime.conversations,
            handoffs=runtime.handoffs,
            toolbox=self.toolbox,
            backend=backend,
        )
        self.end_reason: Literal["shutdown", "stdin_closed"] | None = "shutdown"
        """None for a relay's session that goes on in another process."""
        self.is_resumed = False
        """Whether it is a relay's session that began in another process."""
        self._server = server
        self._runtime = runtime
        self._backend = backend
        backend.join(runtime.gate, runtime.operations.tool_changes)
        runtime.config.follow(self._follow_edit)
        server.middleware.append(self)
        if add_tools:
            catalogue, operations = runtime.catalogue, runtime.operations
            subscription_tools = SubscriptionTools(catalogue, operations.subscriptions, operations.deliveries)
            self.toolbox.add([*subscription_tools.specs(), *event_tools(operations)], "builtin")
            server.middleware.append(
                EventsExtension(server, runtime.config, catalogue, operations.feed, operations.event_webhooks)
            )
        server.middleware.append(ReadRecorder(runtime.config, runtime.emitter, runtime.conversations, backend))

    @asynccontextmanager
    async def session(self, start: SessionStart, prepare: Prepare | None = None) -> AsyncIterator[None]:
        """Runs the runtime between `session_start` and `session_end`. `prepare` runs just before `session_start`."""
        runtime = self._runtime
        if start.transport == "stdio":
            runtime.factory.session["cwd"] = self.tool_calls.cwd = (
                runtime.guest.cwd if runtime.guest else str(Path.cwd())
            )
            runtime.factory.project = runtime.config.current.command_line.project
        # Under `attach` the host does its own listening and authentication, and the start names no port of ours.
        async with (
            runtime.open(deliver=not runtime.guest, serves_http=start.port is not None),
            background_jobs() as jobs,
        ):
            jobs.start("look for changed tools", self._backend.watch)
            if prepare:
                await prepare()
            if not self.is_resumed:
                runtime.emitter.record(start)
            try:
                yield
            finally:
                if self.end_reason:
                    runtime.emitter.record(SessionEnd(transport=start.transport, reason=self.end_reason))
                    await self._end_own_conversation()

    async def _end_own_conversation(self) -> None:
        """On stdio the process is the conversation, and its subscriptions end with it."""
        runtime = self._runtime
        caller = caller_from({}, None, runtime.config.current)
        whose = caller.name, runtime.conversations.of_process(caller)
        if runtime.guest or self.is_resumed or runtime.operations.inbox.may_have_subscriptions(*whose):
            with anyio.move_on_after(1, shield=True), suppress(StoreError):
                await runtime.operations.inbox.end(*whose)

    async def __call__(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        if ctx.method == TOOL_CALL or request_method_like(ctx.method) == TOOL_CALL:
            result = await self.tool_calls.handle(ctx, call_next)
            needs_envelope = ("resultType" in result) != eras.is_modern(ctx)
            return eras.for_client(ctx, result, self._server.server_info_stamp) if needs_envelope else result
        if ctx.method == "tools/list" and ctx.request_id is not None:
            page = cast(Json, await call_next(ctx))
            return self._without_hidden_tools(ctx, self._with_our_tools(ctx, page) if self.toolbox else page)
        return await call_next(ctx)

    async def _follow_edit(self, previous: Config, config: Config) -> None:
        if _what_decides_listings(previous) != _what_decides_listings(config):
            await self._backend.announce_tools()

    def _without_hidden_tools(self, ctx: Context, page: Json) -> Json:
        if not any(rule.written.action == "hide" for rule in self._runtime.gate.rules.rules):
            return page
        caller = caller_of(ctx, self._runtime.config.current)
        tools = [tool for tool in page["tools"] if not self.tool_calls.hides(tool, caller)]
        # The listing now depends on who asks, so no shared cache may keep it.
        scope = {"cacheScope": "private"} if "cacheScope" in page else {}
        return page | scope | {"tools": tools}

    def _with_our_tools(self, ctx: Context, page: Json) -> Json:
        """Add mcp-hooks' own tools to the end of the listing's last page."""
        tools = [tool for tool in page["tools"] if tool["name"] not in self.toolbox]
        if len(tools) < len(page["tools"]):
            log.warning("A tool of the server has the name of one of mcp-hooks' own, and is not offered.")
        if not page.get("nextCursor"):
            tools += [eras.tool_for_client(ctx, tool.definition) for tool in self.toolbox.values()]
        return page | {"tools": tools}


def _what_decides_listings(config: Config) -> tuple[object, ...]:
    token_roles = {name: token.roles for name, token in config.settings.http.tokens.items() if token.roles}
    return config.settings.permissions, config.roles, token_roles
