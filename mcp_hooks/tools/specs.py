"""What a plugin, or mcp-hooks itself, asks the server to offer."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from mcp_hooks._util.json import Json
from mcp_hooks.operations.subscriptions import AskUser

# A hint that is left out means: it writes, may destroy, is not idempotent, and reaches the outside world.
READS = {"readOnlyHint": True, "openWorldHint": False}
ADDS = {"destructiveHint": False, "openWorldHint": False}
CHANGES = {"openWorldHint": False}
SENDS = {"destructiveHint": False}

current_ask_user: ContextVar[AskUser | None] = ContextVar("current_ask_user", default=None)
"""Set during a built-in tool's call. The tool must have changed nothing when it asks, since it may be run again."""


class AskInAnswer(Exception):
    """Ends a round of the call with a question, for a client that can be asked only so. The tool then runs again."""

    def __init__(self, result: Json) -> None:
        self.result = result


@dataclass(frozen=True)
class ToolSpec:
    """A function to offer as a tool, with the name and the options to offer it under."""

    name: str
    function: Callable[..., Any]
    annotations: Mapping[str, Any] = field(default_factory=dict)
    description: str | None = None
    strict: bool = False
    """Whether an unknown argument is an error."""
    hide: Callable[[str, Any], Any] | None = None
    """Given an argument's name and value, returns what events show: the value, or a `Hidden`."""
    keeps_empty_list: tuple[str, ...] = ()
    """The optional arguments of a built-in tool for which `[]` has a meaning, and so does not mean "not given"."""


@dataclass(frozen=True)
class ResourceSpec:
    """A function to offer as a resource, or as a resource template if the URI has `{parts}`."""

    uri: str
    function: Callable[..., Any]
    name: str | None
    description: str | None
    mime_type: str | None
