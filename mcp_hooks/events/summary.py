"""Events and counts in a few words, for a terminal, a chat or a table."""

from collections.abc import Mapping
from typing import Any

from mcp_hooks._util.event_size import CUT
from mcp_hooks._util.json import to_json
from mcp_hooks._util.logs import printable

_SUBJECTS = ("tool", "plugin", "server", "subscription_id", "file")
_FIRST = ("error", "last_error", "ran_before_at", "reason", "arguments")
_TELLING = (
    "action",
    "status",
    "conclusion",
    "state",
    "message",
    "title",
    "name",
    "head_branch",
    "ref",
    "full_name",
    "html_url",
)
_NOISE = {"session_id", "cwd", "call_id", "source", "server", "tokenPrefix", "approval_url", "expires_at"}
_NOISE |= {
    "project",
    "conversation_id",
    "decision",
    "rule",
    "waited_ms",
    "would_have_rule",
    "request_id",
    "traceparent",
    "error_code",
}


def counted(count: int, one: str, several: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def summarize(data: Mapping[str, Any], width: int = 200) -> str:
    subject = next((name for name in _SUBJECTS if isinstance(data.get(name), str)), None)
    names = [name for name in _FIRST if name in data] + [name for name in data if name not in _FIRST]
    words = [data[subject]] if subject else []
    words += [
        f"{name}={to_json(data[name])}"
        for name in names
        if name != subject and name not in _NOISE and data[name] is not False and data[name] is not None
    ]
    line = printable(" ".join(" ".join(words)[: width + 1].splitlines()))
    return line if len(line) <= width else line[:width] + CUT


def brief(event_type: str, data: Mapping[str, Any], width: int = 300) -> str:
    """Like `summarize`, but an event from outside is told by its plain fields, and the telling ones of its objects."""
    if "." not in event_type:
        return summarize(data, width)
    plain = {
        name: value
        for name, value in data.items()
        if not isinstance(value, dict) and name not in ("origin", "truncated")
    }
    objects = [(name, value) for name, value in data.items() if isinstance(value, dict)]
    inner = {f"{name}.{key}": value[key] for key in _TELLING for name, value in objects if key in value}
    untold = {name: value for name, value in objects if value.keys().isdisjoint(_TELLING)}
    return summarize(plain | inner | untold, width)
