"""A subscriber's `template`: a JSON value whose strings may hold placeholders.

A template is parsed once, before any value is put in. Neither an event's data nor a variable's value is ever searched
for placeholders, and the result is encoded as JSON only at the end, so no value can break out of its place.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcp_hooks._util.errors import HooksError, suggest
from mcp_hooks._util.json import to_json
from mcp_hooks.events.event import Event
from mcp_hooks.events.summary import summarize

_SUMMARY_WIDTH = 600
_NAMES = ("summary", "id", "event", "timestamp", "data")
_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
_DATA_PATH = re.compile(r"data(\.[^.\s\[\]|]+)+")
# The first character of a mention or of a disguised link, in the common chats. An email address is neither.
# At the end of a value, the next placeholder could supply the rest.
_START_OF_MENTION = re.compile(
    r"(?<![a-z0-9])@|@(?=everyone|here|$)|<(?=[!@#]|at\b|users/|[a-z]+://|mailto:|$)|\](?=\(\s*<?[a-z]+:)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Placeholder:
    """One `{{…}}`, as the steps of its dotted name."""

    path: tuple[str, ...]


@dataclass(frozen=True)
class _Text:
    """A string of the template that mixes placeholders with other text."""

    parts: tuple[str | _Placeholder, ...]


@dataclass(frozen=True)
class Template:
    """A parsed template. It may hold credentials, so it is never stored or shown."""

    shape: Any

    @classmethod
    def parse(cls, written: Any, fill_variables: Callable[[str], str]) -> "Template":
        """Raises HooksError for a bad placeholder."""
        return cls(_parse(written, fill_variables))

    def render(self, event: Event) -> str:
        values = {
            "summary": summarize(event.data, _SUMMARY_WIDTH),
            "id": event.id,
            "event": event.type,
            "timestamp": event.timestamp,
            "data": event.data,
        }
        return to_json(_render(self.shape, values))


def _parse(written: Any, fill_variables: Callable[[str], str]) -> Any:
    if isinstance(written, dict):
        if any("{{" in key for key in written):
            raise HooksError("template: a key cannot hold a placeholder. Put it in a value.")
        return {key: _parse(item, fill_variables) for key, item in written.items()}
    if isinstance(written, list):
        return [_parse(item, fill_variables) for item in written]
    if not isinstance(written, str):
        return written
    if alone := _PLACEHOLDER.fullmatch(written):
        return _placeholder(alone[1])
    parts: list[str | _Placeholder] = []
    for index, piece in enumerate(_PLACEHOLDER.split(written)):
        is_placeholder = index % 2 == 1
        if not is_placeholder and "{{" in piece:
            raise HooksError("template: a {{ is not closed by }}.")
        parts.append(_placeholder(piece) if is_placeholder else fill_variables(piece))
    return _Text(tuple(parts))


def _placeholder(written: str) -> _Placeholder:
    name = written.strip()
    if name not in _NAMES and not _DATA_PATH.fullmatch(name):
        choices = "{{summary}}, {{id}}, {{event}}, {{timestamp}}, {{data}} or {{data.FIELD}}"
        raise HooksError(f"template: '{name[:50]}' is not a placeholder; use {choices}.{suggest(name, _NAMES)}")
    return _Placeholder(tuple(name.split(".")))


def _render(shape: Any, values: dict[str, Any]) -> Any:
    if isinstance(shape, dict):
        return {key: _render(item, values) for key, item in shape.items()}
    if isinstance(shape, list):
        return [_render(item, values) for item in shape]
    if isinstance(shape, _Text):
        return "".join(_as_text(_render(part, values)) for part in shape.parts)
    if isinstance(shape, _Placeholder):
        return _without_mentions(_look_up(shape.path, values))
    return shape


def _look_up(path: tuple[str, ...], value: Any) -> Any:
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else to_json(value)


def _without_mentions(value: Any) -> Any:
    """A copy with a zero-width space inside each mention, since a template's receiver may be any chat."""
    if isinstance(value, dict):
        return {_without_mentions(key): _without_mentions(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_mentions(item) for item in value]
    return _START_OF_MENTION.sub("\\g<0>\u200b", value) if isinstance(value, str) else value
