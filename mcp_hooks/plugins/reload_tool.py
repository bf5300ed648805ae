"""The tool `reload_plugins`."""

from collections.abc import Callable
from typing import Any

from typing_extensions import TypedDict

from mcp_hooks._util.errors import HooksError
from mcp_hooks.events.callers import calling, current_caller
from mcp_hooks.plugins.loader import Loader
from mcp_hooks.tools.specs import CHANGES, ToolSpec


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
