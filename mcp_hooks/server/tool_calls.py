"""Turns a `tools/call` request into a `Call`, hands it to the lifecycle, and turns its outcome into the answer."""

from collections.abc import Callable, Mapping, MutableMapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Protocol

from mcp import MCPError
from mcp.server.context import CallNext
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS
from mcp_types.methods import validate_client_request
from pydantic import ValidationError

from mcp_hooks._util.errors import describe, explain
from mcp_hooks._util.json import Json
from mcp_hooks._util.logs import log
from mcp_hooks.agents.hooks.handoffs import HookHandoffs
from mcp_hooks.approvals.requests import Approvals
from mcp_hooks.auth.identity import caller_from, caller_of, client_name
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.calls.continuations import Continuations, split_state
from mcp_hooks.calls.conversations import Conversations
from mcp_hooks.calls.lifecycle import Lifecycle
from mcp_hooks.calls.outcomes import AskedForInput, Denied, GateResult, Ran, Refusal, Returned, StillWaiting, Threw
from mcp_hooks.config import LiveConfig
from mcp_hooks.events.callers import Caller, InConversation, current_caller, current_conversation
from mcp_hooks.operations.tool_changes import ToolChanges
from mcp_hooks.protocol.eras import Context, session_id_in
from mcp_hooks.protocol.tool_messages import NO_ID, error_result, outcome_of, request_fault
from mcp_hooks.rules.gate import Gate
from mcp_hooks.server.client_approval import McpWaitingClient
from mcp_hooks.tools.specs import AskInAnswer, current_ask_user
from mcp_hooks.tools.toolbox import LocalRoute, Toolbox

_RECORDED_KEY = "mcp_hooks.call_recorded"
_NOWHERE = Route(source="unknown")


class ToolBackend(Protocol):
    """Has the tools that are not mcp-hooks' own: the proxy, or the host server under `attach`."""

    def join(self, gate: Gate, tool_changes: ToolChanges) -> None:
        """Called once before any request, so that the backend can read the gate's rules and add its own checks."""

    async def watch(self) -> None:
        """Look for changed tools, for as long as the database is open."""

    async def announce_tools(self) -> None:
        """Tell the clients to list the tools again."""

    async def resolve(self, ctx: Context, name: str, is_hidden: Callable[[str], bool]) -> Route:
        """Find where a call goes. Raises MCPError if it goes nowhere, and suggests no hidden tool instead."""

    def route_of_listed(self, tool: Json) -> Route:
        """Where a call would go for this entry of the listing."""

    def reserve(self, route: Route) -> AbstractContextManager[None]:
        """Keeps the route usable until the call has ended."""

    async def execute(self, call: Call, ctx: Context, call_next: CallNext) -> Ran:
        """Run exactly this call. Nothing of what runs may be read from `ctx`."""


class ToolCallHandler:
    """The only way from a request to a tool. Whatever is meant as a tool call leaves events, even if malformed."""

    def __init__(
        self,
        *,
        config: LiveConfig,
        gate: Gate,
        approvals: Approvals,
        lifecycle: Lifecycle,
        continuations: Continuations,
        conversations: Conversations,
        handoffs: HookHandoffs,
        toolbox: Toolbox,
        backend: ToolBackend,
        is_local: Callable[[], bool],
    ) -> None:
        self._is_local = is_local
        self._config = config
        self._gate = gate
        self._approvals = approvals
        self._lifecycle = lifecycle
        self._continuations = continuations
        self._conversations = conversations
        self._handoffs = handoffs
        self._toolbox = toolbox
        self._backend = backend
        self.cwd: str | None = None
        """The folder that the client started this process in. Over HTTP there is none."""
        self.running = 0
        """How many calls have not been answered yet."""
        self.closing = False
        """Set when the server is stopping, after which no new call runs."""

    async def handle(self, ctx: Context, call_next: CallNext) -> Json:
        caller = caller_of(ctx, self._config.current)
        token = current_caller.set(caller)
        self.running += 1
        try:
            is_first_report = _mark_as_recorded(ctx.request.scope) if ctx.request else True
            if ctx.request_id is None and not is_first_report:
                return {}
            return await self._handle(ctx, caller, call_next)
        finally:
            self.running -= 1
            current_caller.reset(token)

    async def record_rejected(self, params: Json, reason: str, scope: MutableMapping[str, Any] | None = None) -> None:
        """Record a call that a transport refused. `scope` is the ASGI scope of an HTTP request."""
        if scope is None or _mark_as_recorded(scope):
            caller = caller_from(scope or {}, None, self._config.current)
            conversation = await conversation_of(self._conversations, caller, scope, None)
            await self._lifecycle.reject(self._call_from(params, caller, conversation, _NOWHERE), reason)

    def hides(self, tool: Json, caller: Caller) -> bool:
        """Whether the rules keep this entry of the listing from the caller."""
        name = tool["name"]
        route = self._toolbox.route_to(name) or self._backend.route_of_listed(tool)
        return self._gate.rules.hides(self._call_from({"name": name}, caller, "", route))

    async def _handle(self, ctx: Context, caller: Caller, call_next: CallNext) -> Json:
        params = ctx.params or {}
        conversation = await conversation_of(
            self._conversations, caller, ctx.request.scope if ctx.request else None, client_name(ctx)
        )
        try:
            route = await self._route_for(ctx, caller)
        except MCPError as refusal:
            call = self._call_from(params, caller, conversation, _NOWHERE, ctx.request_id)
            await self._lifecycle.reject(call, str(refusal), refusal.code)
            if ctx.request_id is None:
                return {}
            raise
        with nullcontext() if isinstance(route, LocalRoute) else self._backend.reserve(route):
            call = await self._continued(self._call_from(params, caller, conversation, route, ctx.request_id), params)
            may_ask = self._may_ask_client(ctx)
            call = await self._handoffs.adopt(call, trusts_client=may_ask)
            client = McpWaitingClient(ctx, self._approvals, may_ask=may_ask)
            call = await client.take_answer(call)
            execute = partial(self._execute, ctx, call_next, client)
            outcome, gate_result = await self._lifecycle.run(call, execute, client)
        return await self._answer(call, gate_result, outcome)

    def _may_ask_client(self, ctx: Context) -> bool:
        """Never over HTTP, where whoever holds the token could answer for the person."""
        return self._config.current.settings.approvals.ask_in_client and ctx.request is None and self._is_local()

    async def _route_for(self, ctx: Context, caller: Caller) -> Route:
        """Raises MCPError for a request that cannot run, before any person is asked about it."""
        params = ctx.params or {}
        if fault := NO_ID if ctx.request_id is None else request_fault(ctx.method, params):
            raise MCPError(INVALID_PARAMS, fault)
        if self.closing:
            raise MCPError(INTERNAL_ERROR, "The server is shutting down. The call did not run.")
        if local := self._toolbox.route_to(params["name"]):
            return local
        try:
            validate_client_request(ctx.method, ctx.protocol_version, params)
        except ValidationError as error:
            raise MCPError(INVALID_PARAMS, f"The request is not a valid tools/call: {explain(error)}") from None
        return await self._backend.resolve(ctx, params["name"], lambda name: self.hides({"name": name}, caller))

    def _call_from(
        self,
        params: Mapping[str, Any],
        caller: Caller,
        conversation: str,
        route: Route,
        request_id: str | int | None = None,
    ) -> Call:
        """Build a `Call` from the params. Malformed params are accepted too, so that the attempt can be recorded."""
        other_fields = dict(params)
        name, arguments = other_fields.pop("name", None), other_fields.pop("arguments", None)
        name = name if isinstance(name, str) else ""
        arguments = dict(arguments) if isinstance(arguments, dict) else {}
        arguments.pop("_evokore_approval_token", None)
        if "requestState" in other_fields:
            _, other_fields["requestState"] = split_state(other_fields["requestState"])
            if other_fields["requestState"] is None:
                del other_fields["requestState"]
        # A malformed call of one of our tools has no route, but its private arguments must be hidden all the same.
        own_tool = self._toolbox.get(name) if route is _NOWHERE or isinstance(route, LocalRoute) else None
        return Call(
            tool=name,
            arguments=arguments,
            shown_arguments=own_tool.shown(arguments) if own_tool else arguments,
            caller=caller,
            conversation=conversation,
            route=route,
            cwd=self.cwd,
            other_fields=other_fields,
            request_id=request_id,
        )

    async def _continued(self, call: Call, params: Mapping[str, Any]) -> Call:
        ticket, tool_state = split_state(params.get("requestState"))
        if ticket is None:
            return call
        return await self._continuations.resume(call, ticket, tool_state, _keys(params.get("inputResponses")))

    async def _execute(self, ctx: Context, call_next: CallNext, client: McpWaitingClient, call: Call) -> Ran:
        if isinstance(call.route, LocalRoute):
            seconds = self._config.current.settings.approvals.wait_seconds
            token = current_ask_user.set(partial(client.ask_for_tool, call, seconds))
            agent = call.handoff.agent if call.handoff else None
            where = current_conversation.set(InConversation(call.conversation, agent))
            try:
                return outcome_of(call, await call.route.tool.call(call.arguments))
            except AskInAnswer as question:
                return AskedForInput(question.result)
            except Exception as error:
                log.debug("The tool %s failed.", call.tool, exc_info=True)
                return Threw(describe(error), error_result(f"{call.tool} failed: {describe(error)}"))
            finally:
                current_ask_user.reset(token)
                current_conversation.reset(where)
        try:
            return await self._backend.execute(call, ctx, call_next)
        except MCPError as error:
            return Threw(str(error), error, error.code)

    async def _answer(self, call: Call, gate_result: GateResult, outcome: Ran | Refusal) -> Json:
        match outcome:
            case Returned(result=result) | Threw(answer=dict() as result):
                return result
            case Threw(answer=Exception() as error):
                raise error
            case AskedForInput(result=result):
                questions = _keys(result.get("inputRequests"))
                state = await self._continuations.suspend(call, gate_result, result.get("requestState"), questions)
                return result | {"requestState": state}
            case Denied(message=message) | StillWaiting(message=message) | Threw(error=message):
                return error_result(message)


def _mark_as_recorded(scope: MutableMapping[str, Any]) -> bool:
    """Both the HTTP endpoint and the middleware may learn of one malformed call. Only the first records it."""
    is_first = _RECORDED_KEY not in scope
    scope[_RECORDED_KEY] = True
    return is_first


def _keys(value: Any) -> list[str]:
    return list(value) if isinstance(value, dict) else []


async def conversation_of(
    conversations: Conversations, caller: Caller, scope: Mapping[str, Any] | None, client: str | None
) -> str:
    """`scope` is the ASGI scope of an HTTP request, and `client` the name that the client gives itself."""
    if scope is None:
        return conversations.of_process(caller)
    if session_id := session_id_in(scope):
        return conversations.of_session(caller, session_id)
    return await conversations.without_session(caller, client)
