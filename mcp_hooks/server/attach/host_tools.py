"""Runs the tools of a host server, under `attach`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from mcp import MCPError
from mcp.server import MCPServer, Server
from mcp.server.context import CallNext
from mcp.server.mcpserver.exceptions import UnexpectedToolError
from mcp_types import INTERNAL_ERROR, ListToolsResult
from pydantic import BaseModel

from mcp_hooks._util.errors import describe
from mcp_hooks._util.json import Json
from mcp_hooks._util.logs import log
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.calls.outcomes import Ran, Threw
from mcp_hooks.operations.tool_changes import ToolChanges
from mcp_hooks.protocol import sdk_internals
from mcp_hooks.protocol.eras import Context
from mcp_hooks.protocol.tool_messages import outcome_of
from mcp_hooks.rules.gate import Gate
from mcp_hooks.server.attach.host_clients import HostClients

_MAX_PAGES = 1000
_thrown: ContextVar[list[BaseException]] = ContextVar("thrown_by_host")


class HostTools:
    """The `ToolBackend` for a server that runs its own tools."""

    def __init__(self, server: MCPServer[Any] | Server[Any]) -> None:
        self._server = server
        if isinstance(server, MCPServer):
            _report_exceptions(server)
        self._clients = HostClients()
        sdk_internals.low_level_server(server).middleware.append(self._clients)

    def join(self, gate: Gate, tool_changes: ToolChanges) -> None:
        self._gate = gate

    async def watch(self) -> None:
        """A host's tools are the operator's own code, so their changes are not looked for."""

    async def announce_tools(self) -> None:
        await self._clients.announce_tools()

    def route_of_listed(self, tool: Json) -> Route:
        return Route(source="native", definition=tool)

    async def resolve(self, ctx: Context, name: str, is_hidden: Callable[[str], bool]) -> Route:
        if not isinstance(self._server, MCPServer):  # A low-level server has one handler for every name.
            listed = await _listed_definition(self._server, ctx, name) if self._rules_read_annotations() else {}
            return Route(source="native", definition=listed)
        definition = sdk_internals.tool_definition(self._server, name)
        return Route(source="native", definition=definition) if definition else Route(source="unknown")

    def _rules_read_annotations(self) -> bool:
        return any(field.startswith("annotations") for rule in self._gate.rules.rules for field in rule.written.match)

    def reserve(self, route: Route) -> AbstractContextManager[None]:
        return nullcontext()

    async def execute(self, call: Call, ctx: Context, call_next: CallNext) -> Ran:
        thrown: list[BaseException] = []
        _thrown.set(thrown)
        answer = await call_next(
            replace(ctx, params=call.other_fields | {"name": call.tool, "arguments": call.arguments})
        )
        if isinstance(answer, BaseModel):
            answer = answer.model_dump(by_alias=True, mode="json", exclude_none=True)
        return Threw(describe(thrown[0]), answer or {}) if thrown else outcome_of(call, answer or {})


async def _listed_definition(server: Server[Any], ctx: Context, name: str) -> Json:
    """Ask the host's own handler, anew for each call, since a host may list differently by caller and over time."""
    entry = server.get_request_handler("tools/list")
    assert entry  # `attach` adds a handler to a server that has none.
    params: Json = {}
    try:
        for _ in range(_MAX_PAGES):
            request = replace(ctx, method="tools/list", params=params)
            answer = await entry.handler(request, entry.params_type.model_validate(params))
            page = ListToolsResult.model_validate(answer)
            for tool in page.tools:
                if tool.name == name:
                    return tool.model_dump(by_alias=True, mode="json", exclude_none=True)
            if not page.next_cursor:
                return {}
            params = {"cursor": page.next_cursor}
    except Exception:
        log.exception("The server's handler of tools/list failed.")
    raise MCPError(INTERNAL_ERROR, "The call did not run: the rules need the server's list of tools, which failed.")


def _report_exceptions(server: MCPServer[Any]) -> None:
    """An `MCPServer` turns its tools' exceptions into results before middleware sees them. This notes them first."""
    call_tool = server.call_tool

    async def reporting(*arguments: Any, **keywords: Any) -> Any:
        try:
            return await call_tool(*arguments, **keywords)
        except UnexpectedToolError as error:
            _thrown.get([]).append(error.__cause__ or error)
            raise

    server.call_tool = reporting  # type: ignore[method-assign]
