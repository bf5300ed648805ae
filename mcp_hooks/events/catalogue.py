"""The event types that exist in this process: the built-in ones, and those of plugins and host servers."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from mcp_hooks._util.errors import HooksError, suggest
from mcp_hooks.events.filters import MAX_PATTERN, glob, is_glob
from mcp_hooks.events.models import BUILT_IN, Common

MAX_EVENT_NAMES = 200
_CUSTOM_NAME = re.compile(r"[a-z0-9_-]{1,64}\.[a-z0-9_.-]{1,64}")
_CUSTOM_GLOB = re.compile(r"[][a-z0-9_*?!-]{1,64}\.[][a-z0-9_.*?!-]{1,64}")


@dataclass(frozen=True)
class EventType:
    """One kind of event: its name, what it means, and the fields of its data."""

    name: str
    description: str
    model: type[BaseModel] | None = None
    """None if the type may carry any fields."""

    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the event's `data`."""
        common = Common.model_json_schema()
        own = self.model.model_json_schema() if self.model else {}
        return {
            **{key: value for key, value in own.items() if key == "$defs"},
            "type": "object",
            "properties": own.get("properties", {}) | common["properties"],
            "required": own.get("required", []) + common["required"],
        }


def custom_type(name: str, description: str = "", model: type[BaseModel] | None = None) -> EventType:
    if name in BUILT_IN:
        raise HooksError(f"'{name}' is a built-in event type, which only mcp-hooks emits.")
    if not _CUSTOM_NAME.fullmatch(name):
        raise HooksError(f"'{name}' is not a valid event type. Use lower case with a dot, such as 'orders.shipped'.")
    return EventType(name, description or f"An event of {name.partition('.')[0]}.", model)


class Catalogue:
    """Lists the known event types, and checks a filter's names and fields against them."""

    def __init__(self) -> None:
        self.types = {name: EventType(name, model.__doc__ or "", model) for name, model in BUILT_IN.items()}
        self._plugins: set[str] = set()

    def add(self, *types: EventType) -> None:
        # The dict is replaced rather than changed, because plugins add types from threads while others read.
        self.types = self.types | {event_type.name: event_type for event_type in types}

    def add_plugin(self, plugin: str, types: Iterable[EventType]) -> None:
        """Declare a plugin's event types, replacing any that the plugin declared before."""
        self.remove_plugin(plugin)
        self._plugins.add(plugin)
        self.add(*types)

    def remove_plugin(self, plugin: str) -> None:
        self._plugins.discard(plugin)
        self.types = {name: known for name, known in self.types.items() if not name.startswith(f"{plugin}.")}

    def chosen(self, patterns: Iterable[str]) -> list[EventType]:
        tests = [glob(pattern) for pattern in patterns]
        return [known for name, known in self.types.items() if any(test(name) for test in tests)]

    def fault(self, pattern: str) -> str | None:
        """Why a name or glob can choose no event, or None if it can."""
        if len(pattern) > MAX_PATTERN:
            return f"An event's name or glob may have {MAX_PATTERN} characters at most."
        # Anything may publish a type with a dot, and need not declare it first. `tool.call` is a slip, though.
        is_slip = pattern.replace(".", "_") in BUILT_IN and pattern.partition(".")[0] not in self._plugins
        if self.chosen([pattern]) or (_CUSTOM_GLOB.fullmatch(pattern) and not is_slip):
            return None
        problem = "No event matches" if is_glob(pattern) else "Unknown event"
        hint = suggest(pattern, self.types) or f" Use a name with a dot, or one of: {', '.join(BUILT_IN)}."
        return f"{problem} '{pattern[:100]}'.{hint}"

    def is_declared(self, name: str) -> bool:
        """Whether MCP Events offers the type. A plugin need not declare one before it first emits it."""
        return name in self.types or ("." in name and self.is_a_plugins(name))

    def is_a_plugins(self, name: str) -> bool:
        return name.partition(".")[0] in self._plugins

    def check(self, patterns: Collection[str], match: Mapping[str, Any]) -> None:
        if len(patterns) > MAX_EVENT_NAMES:
            raise HooksError(f"events may have {MAX_EVENT_NAMES} names at most.")
        for pattern in patterns:
            if fault := self.fault(pattern):
                raise HooksError(fault)
        self.check_match(patterns, match)

    def check_match(self, patterns: Collection[str], match: Mapping[str, Any]) -> None:
        chosen = self.chosen(patterns)
        undeclared = any("." in pattern and pattern not in self.types for pattern in patterns)
        if undeclared or any(known.model is None for known in chosen):
            return
        fields = set(Common.model_fields).union(*(known.model.model_fields for known in chosen if known.model))
        for path in match:
            if path.partition(".")[0] not in fields:
                hint = suggest(path, fields) or f" They have: {', '.join(sorted(fields))}."
                raise HooksError(f"match: none of the chosen events has the field '{path}'.{hint}")
