"""The arguments of our own tools that no event may show, whether the tool's server or an agent's hook records them."""

from collections.abc import Collection
from typing import Any

from mcp_hooks._util.json import Json
from mcp_hooks.redaction.redactor import Hidden, origin


def hide_urls(name: str, value: Any) -> Any:
    """A URL is hidden under a misspelt argument name too, because the call is logged before it is checked."""
    return Hidden(value, origin(str(value))) if name == "url" or "://" in str(value) else value


def hide_content(name: str, value: Any) -> Any:
    return Hidden(value) if name in ("content", "summary") else value


def shown_for(tool_names: Collection[str], arguments: Json) -> Json:
    """The arguments for events, of an MCP tool that is known only by the names that it may have."""
    if not any(name.startswith("memory_") for name in tool_names):
        return arguments
    hide = hide_urls if "memory_subscribe" in tool_names else hide_content
    return {name: hide(name, value) for name, value in arguments.items()}
