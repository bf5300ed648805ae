"""Serves plugins' tools and resources, and the tool `reload_plugins`."""

import base64
from collections.abc import Callable
from typing import Any, cast

from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.context import CallNext, HandlerResult
from mcp.server.mcpserver.exceptions import ResourceError, ResourceNotFoundError
from mcp_types import INTERNAL_ERROR, InputRequiredResult
from typing_extensions import TypedDict

from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.json import Json
from mcp_hooks.auth.identity import caller_of
from mcp_hooks.config import LiveConfig
from mcp_hooks.events.callers import calling, current_caller
from mcp_hooks.plugins.context import Plugin
from mcp_hooks.plugins.loader import Loader
from mcp_hooks.protocol import eras
from mcp_hooks.protocol.eras import OUR_INFO, Context
from mcp_hooks.tools.specs import CHANGES, ToolSpec
from mcp_hooks.tools.toolbox import Toolbox

_LISTINGS = {"resources/list": "resources", "resources/templates/list": "resourceTemplates"}


class Reloaded(TypedDict):
    """The result of `reload_plugins`."""

    loaded: list[str]
    errors: list[Any]


def reload_tool(loader: Loader, on_change: Callable[[], None]) -> ToolSpec:
    async def reload_plugins() -> Reloaded:
        """Load the operator's plugins again, after their files have changed."""
        if calling().has_token and not calling().admin:
            raise HooksError("reload_plugins needs an admin token.")
        # Events that a plugin emits while loading, or from its own tasks, must not belong to this caller.
        token = current_caller.set(None)
        try:
            errors = await loader.reload()
        finally:
            current_caller.reset(token)
            on_change()
        return {"loaded": [plugin.name for plugin in loader.loaded], "errors": errors}

    return ToolSpec("reload_plugins", reload_plugins, CHANGES)


class PluginHost:
    """Offers the loaded plugins' tools through the toolbox, and answers for their resources as a middleware."""

    def __init__(self, config: LiveConfig, toolbox: Toolbox) -> None:
        self._config = config
        self._toolbox = toolbox
        # An SDK server that never runs holds each plugin's resources, since it knows how to match and read them.
        self._resources: dict[Plugin, MCPServer[Any]] = {}

    def offer(self, plugin: Plugin) -> None:
        holder: MCPServer[Any] | None = MCPServer(plugin.name, log_level=None) if plugin.resources else None
        for spec in plugin.resources:
            assert holder
            holder.resource(spec.uri, name=spec.name, description=spec.description, mime_type=spec.mime_type)(
                spec.function
            )
        self._toolbox.add(plugin.tools, "plugin")
        if holder:
            self._resources[plugin] = holder

    def withdraw(self, plugin: Plugin) -> None:
        self._resources.pop(plugin, None)
        self._toolbox.remove(plugin.tools)

    async def __call__(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        if not self._resources:
            return await call_next(ctx)
        if ctx.method == "resources/read" and (contents := await self._read(ctx, str((ctx.params or {}).get("uri")))):
            return eras.for_client(ctx, {"contents": contents}, OUR_INFO)
        if (field := _LISTINGS.get(ctx.method)) is None:
            return await call_next(ctx)
        page = cast(Json, await call_next(ctx))
        ours = [
            item.model_dump(by_alias=True, mode="json", exclude_none=True)
            for holder in list(self._resources.values())
            for item in await (holder.list_resources() if field == "resources" else holder.list_resource_templates())
        ]
        return page | {field: page[field] + ours}

    async def _read(self, ctx: Context, uri: str) -> list[Json] | None:
        current_caller.set(caller_of(ctx, self._config.current))
        for holder in list(self._resources.values()):
            try:
                parts = await holder.read_resource(uri)
            except ResourceNotFoundError:
                continue
            except (ResourceError, SystemExit):
                raise MCPError(INTERNAL_ERROR, f"The plugin {holder.name} failed to read {uri[:200]}.") from None
            assert not isinstance(parts, InputRequiredResult)
            return [{"uri": uri, "mimeType": part.mime_type or "text/plain"} | _body(part.content) for part in parts]
        return None


def _body(content: str | bytes) -> Json:
    return {"text": content} if isinstance(content, str) else {"blob": base64.b64encode(content).decode()}
