"""What a plugin's `register` is given."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

from pydantic import BaseModel

from mcp_hooks._util.errors import HooksError
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.events.catalogue import Catalogue, EventType, custom_type
from mcp_hooks.events.event import Event
from mcp_hooks.events.filters import Filter, event_names
from mcp_hooks.events.listeners import Listener
from mcp_hooks.events.models import BUILT_IN
from mcp_hooks.plugins.objections import CallView
from mcp_hooks.tools.specs import ResourceSpec, ToolSpec

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(eq=False)
class Plugin:
    """What one plugin has asked for. None of it takes effect until `register` has returned."""

    name: str
    version: str
    tools: list[ToolSpec] = field(default_factory=list)
    resources: list[ResourceSpec] = field(default_factory=list)
    listeners: list[Listener] = field(default_factory=list)
    checks: list[Callable[[CallView], object]] = field(default_factory=list)
    event_types: list[EventType] = field(default_factory=list)
    early_events: list[Event] = field(default_factory=list)
    state: str = "registering"

    @property
    def prefix(self) -> str:
        """The plugin's name, reduced to the characters that an event type allows."""
        return re.sub(r"[^a-z0-9_-]", "_", self.name.lower())


class PluginContext:
    """What a plugin's `register` is given. Functions may be async, or plain ones, which run in a thread."""

    def __init__(self, plugin: Plugin, catalogue: Catalogue, emitter: Emitter) -> None:
        self._plugin = plugin
        self._catalogue = catalogue
        self._emitter = emitter

    @overload
    def tool(
        self,
        function: F,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        annotations: Mapping[str, Any] | None = None,
    ) -> F: ...

    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        annotations: Mapping[str, Any] | None = None,
    ) -> Callable[[F], F]: ...

    def tool(
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        annotations: Mapping[str, Any] | None = None,
    ) -> F | Callable[[F], F]:
        """Add a tool. Its schemas come from the function's types, and its description from the docstring."""

        def add(function: F) -> F:
            spec = ToolSpec(name or function.__name__, function, annotations or {}, description)
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", spec.name):
                raise HooksError(f"'{spec.name}' is not a tool name: use up to 64 letters, digits, '_' and '-'.")
            self._registering().tools.append(spec)
            return function

        return add(function) if function else add

    def resource(
        self, uri: str, *, name: str | None = None, description: str | None = None, mime_type: str | None = None
    ) -> Callable[[F], F]:
        """Add a resource. A URI with `{parts}` is a template, whose parts are the function's arguments."""

        def add(function: F) -> F:
            self._registering().resources.append(ResourceSpec(uri, function, name, description, mime_type))
            return function

        return add

    def on(self, events: str | Iterable[str]) -> Callable[[F], F]:
        """Listen to this process's events, by names or globs. The event has `id`, `type`, `timestamp` and `data`."""
        if callable(events):
            raise HooksError('context.on needs the events to listen to, as in @context.on("tool_*").')
        patterns = event_names(events)
        for pattern in patterns:
            if "." not in pattern and (fault := self._catalogue.fault(pattern)):
                raise HooksError(fault)

        def add(function: F) -> F:
            self._registering().listeners.append(Listener(self._plugin.name, Filter(patterns), function))
            return function

        return add

    def before_call(self, function: F, /) -> F:
        """Check each call that the rules do not deny. Return None, `Deny(reason)` or `RequireApproval(reason)`.

        The call has `id`, `tool`, `server`, `source`, `caller`, `roles`, `conversation_id`, `annotations` and
        `arguments`. A check that raises, returns anything else or takes more than 5 s denies the call.
        """
        if not callable(function):
            raise HooksError("Write @context.before_call without arguments. The check is given every call.")
        self._registering().checks.append(function)
        return function

    def event(self, name: str, description: str = "", model: type[BaseModel] | None = None) -> None:
        """Declare the event type `<plugin>.<name>`, so that it is listed before it is first emitted."""
        event_type = custom_type(self._full_name(name), str(description), model)
        # Building the schema now makes a bad model fail this plugin, instead of the listing of all event types.
        event_type.schema()
        self._registering().event_types.append(event_type)

    def emit(self, name: str, data: Mapping[str, Any] | None = None, /, **fields: Any) -> Awaitable[None]:
        """Emit `<plugin>.<name>`, from any thread. Await the result to wait until the event is committed."""
        event = custom_type(self._full_name(name)).name
        if self._plugin.state == "loaded":
            return self._emitter.emit(event, {**(data or {}), **fields})
        if self._plugin.state == "registering":
            self._plugin.early_events.append(self._emitter.prepare(event, {**(data or {}), **fields}))
        return self._emitter.committed()

    def _full_name(self, name: str) -> str:
        prefix = f"{self._plugin.prefix}."
        return name if name in BUILT_IN else prefix + name.lower().removeprefix(prefix)

    def _registering(self) -> Plugin:
        if self._plugin.state != "registering":
            raise HooksError("Tools, resources, listeners, checks and event types can be added only during register().")
        return self._plugin
