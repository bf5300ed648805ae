"""An event as it is stored, and the one place where events are made."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any
from uuid import uuid4

from mcp_hooks._util import times
from mcp_hooks._util.event_size import CUT, MAX_BODY_BYTES
from mcp_hooks._util.json import encode_event
from mcp_hooks.events.callers import OPERATOR_OWNER, Caller, current_conversation
from mcp_hooks.events.models import Common, Payload
from mcp_hooks.redaction.bounds import STEPS
from mcp_hooks.redaction.redactor import Redaction, Redactor

# Names and ids, which filters choose by. A password that is also a server's name must not hide that server's events.
_OWN_FIELDS = frozenset(
    {"tool", "server", "plugin", "namespace", "to_namespace", "subscription_id", "event_type", "source"}
    | {"call_id", "approval_id", "tokenPrefix", "approval_url", "expires_at", "cancelled", "is_error", "duration_ms"}
    | {"sections", "needs_restart", "conversation_id", "decision", "rule", "would_have", "would_have_rule", "kind"}
    | {"grant_id", "ran_before_at", "traceparent", "error_code", "outcome_unknown", "client", "status"}
)

_MAX_DATA_BYTES = MAX_BODY_BYTES - 1024  # The rest is room for any format's envelope.
_LEAST_FIELDS = 64
_NOT_FROM_OUTSIDE = frozenset({*Common.model_fields, "origin", "conversation_id"})


@dataclass
class Event:
    """One redacted event, on its way to the log or read back from it."""

    id: str
    type: str
    time: float
    text: str = field(repr=False)
    """`data` as compact JSON."""
    owner: str | None
    """The name of the caller who owns the event, or None if every caller receives the event."""
    seq: int = 0
    """The event's position in the log, or 0 until the event is stored."""
    project: str | None = None
    """The one project whose local callers may read the event. A shared event has none, whatever its data says."""
    from_listener: bool = False
    caused_in: str | None = None
    """The conversation whose call of one of our tools caused the event. It is not stored."""
    also_for: Sequence[str] = ()
    """The ids of further config subscribers to match the event against, which this process does not declare."""
    was_spilled: bool = False
    """Whether the event was read from a spill file. `also_for` then names all the config subscribers it may reach."""
    is_stored: bool = False
    """Set by the journal once the event is committed or spilled."""

    @cached_property
    def data(self) -> dict[str, Any]:
        data: dict[str, Any] = json.loads(self.text)
        return data

    @property
    def timestamp(self) -> str:
        return times.zulu(self.time)

    def occurrence(self) -> dict[str, Any]:
        """Return the event in the form that the MCP Events extension defines."""
        return {"eventId": self.id, "name": self.type, "timestamp": self.timestamp, "data": self.data}


class EventFactory:
    """Makes events: it redacts their data, adds the common fields, and cuts them to size. The result may be stored."""

    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        """The redactor is replaced when the config is edited."""
        self.session = {"session_id": str(uuid4())}
        self.project: str | None = None
        """On stdio, the project of this process. It is also that of the events that no caller causes."""

    def session_in(self, cwd: str | None) -> Mapping[str, str]:
        """The common fields for a request that names its own working folder, which is text from outside."""
        if cwd is None or cwd == self.session.get("cwd"):
            return self.session
        return self.session | {"cwd": self.redactor.text(cwd)}

    def built_in(
        self,
        payload: Payload,
        caller: Caller | None = None,
        *,
        redaction: Redaction | None = None,
        session: Mapping[str, str] | None = None,
        is_private: bool = False,
    ) -> Event:
        """Make an event of a built-in type.

        When events share a `redaction`, a secret removed from the arguments is also removed from later error text.
        With `is_private`, an event of a shared type is its caller's alone.
        """
        if redaction is None:
            tool = getattr(payload, "tool", None)
            redactor = self.redactor.for_tool(tool, getattr(payload, "server", None)) if tool else self.redactor
            redaction = redactor.begin()
        data = {}
        for name, value in vars(payload).items():
            if value is None:
                continue
            if name in _OWN_FIELDS:
                data[name] = value
            else:
                data[name] = redaction.error(value) if name == "error" else redaction.value(value, depth=1)
        data |= session or self._session_of(caller)
        event = self._finish(payload.event, data, redaction, caller)
        if payload.for_operator:
            event.owner = OPERATOR_OWNER
        elif payload.shared and not is_private:
            event.owner = event.project = None
        return event

    def custom(self, name: str, data: Mapping[str, Any], caller: Caller | None) -> Event:
        redaction = self.redactor.begin()
        return self._finish(name, redaction.value(dict(data)) | self._session_of(caller), redaction, caller)

    def from_outside(self, name: str, data: Mapping[str, Any], owner: Caller, ours: Mapping[str, str]) -> Event:
        """Make an event that is published or received. Its data cannot pass for the fields that mcp-hooks sets."""
        redaction = self.redactor.begin()
        given = redaction.value(
            {f"given_{key}" if key in _NOT_FROM_OUTSIDE else key: value for key, value in data.items()}
        )
        return self._finish(name, {**ours, **given, **self._session_of(owner)}, redaction, owner)

    def _session_of(self, caller: Caller | None) -> Mapping[str, str]:
        """A process also reports on other projects' subscriptions, and its folder does not belong in those events."""
        is_elsewhere = caller is not None and caller.project not in (None, self.project)
        return {"session_id": self.session["session_id"]} if is_elsewhere else self.session

    def _finish(self, name: str, data: dict[str, Any], redaction: Redaction, caller: Caller | None) -> Event:
        project = caller.project if caller else self.project
        if project:  # A plugin's or a host's own field of this name stays.
            data.setdefault("project", project if project == self.project else self.redactor.text(project))
        if caller and caller.label:
            data["agent_id"] = caller.label
        if redaction.was_cut:
            data["truncated"], redaction.was_cut = True, False
        data, text = fit(data)
        event = Event(str(uuid4()), name, times.now(), text, caller.name if caller else None, project=project)
        event.data = data
        event.caused_in = conversation.id if (conversation := current_conversation.get()) else None
        return event


def fit(data: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Return the data and its JSON. Data that is too large is truncated, and marked as such."""
    encoded = encode_event(data)
    for characters, items in STEPS:
        if len(encoded) <= _MAX_DATA_BYTES:
            break
        stamps = {name: data[name] for name in ("session_id", "cwd", "project", "agent_id") if name in data}
        fields = islice(data.items(), max(items, _LEAST_FIELDS))
        data = {name[:characters]: _shrink(value, characters, items) for name, value in fields}
        data |= stamps | {"truncated": True}
        encoded = encode_event(data)
    return data, encoded.decode()


def _shrink(value: Any, characters: int, items: int) -> Any:
    if isinstance(value, str):
        return value if len(value) <= characters else value[:characters] + CUT
    if isinstance(value, dict):
        return {key[:characters]: _shrink(item, characters, items) for key, item in islice(value.items(), items)}
    if isinstance(value, list):
        return [_shrink(item, characters, items) for item in value[:items]]
    return value
