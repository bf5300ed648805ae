"""An event as a notification on a phone or a desktop: a title, and a few lines."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from mcp_hooks._util.event_size import CUT
from mcp_hooks._util.json import to_json
from mcp_hooks._util.logs import printable
from mcp_hooks.events import headlines
from mcp_hooks.events.headlines import one_line

_CALL_BYTES = 2000
"""ntfy takes 4,095 bytes, and Android's push service 4,000 for the message and its buttons together."""
_REMARK_WIDTH = 250
_NEEDS = {"permission": "needs permission", "question": "has a question", "plan": "has a plan for you"}
_HIDES_SOMETHING = re.compile(r"\[REDACTED|[\s\u23ce]{60}")


class Notification(NamedTuple):
    """What a person is shown of one event."""

    title: str
    text: str
    is_whole_call: bool = False
    """Whether the text shows all of a call that asks for approval, with nothing cut, masked or pushed out of sight."""


def notification_of(event_type: str, data: Mapping[str, Any]) -> Notification:
    who = headlines.who(data) or "mcp-hooks"
    match event_type:
        case "approval_requested":
            return _request(f"{who} needs approval", data)
        case "input_needed":
            return Notification(f"{who} {_NEEDS[data['reason']]}", _cut(printable(data["summary"])))
        case "turn_end":
            words = printable(data.get("message") or "It said nothing more.")
            return Notification(f"{who} {data['status']}", _cut(words))
        case "ping":
            return Notification("mcp-hooks", "This is a test. Your agents' news will come here.")
    return Notification(f"{who} · {event_type}", _cut(headlines.details(data, _CALL_BYTES) or event_type))


def _request(title: str, data: Mapping[str, Any]) -> Notification:
    subject, others = headlines.subject_of(data)
    lines = [f"{data['tool']} {subject}".rstrip()]
    lines += [f"{name}: {value if isinstance(value, str) else to_json(value)}" for name, value in others.items()]
    call = "\n".join(one_line(line, _CALL_BYTES + 1) for line in lines)
    is_whole = _cut(call) == call and not data.get("truncated") and not _HIDES_SOMETHING.search(call)
    remarks = {"In": data.get("cwd") if data.get("cwd") != data.get("project") else None, "Why": data.get("reason")}
    remarks |= {"Ran before": data.get("ran_before_at"), "Request": data["approval_id"][:8]}
    shown = [
        f"{name}: {_cut(one_line(text, _REMARK_WIDTH), 2 * _REMARK_WIDTH)}" for name, text in remarks.items() if text
    ]
    return Notification(title, "\n".join([_cut(call), "", *shown]), is_whole)


def _cut(text: str, most_bytes: int = _CALL_BYTES) -> str:
    encoded = text.encode()
    return text if len(encoded) <= most_bytes else encoded[:most_bytes].decode(errors="ignore") + CUT
