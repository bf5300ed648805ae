"""Fills a log with calls, without running any."""

import uuid

from mcp_hooks._util import times
from mcp_hooks._util.json import to_json
from mcp_hooks.events.event import Event


def event(kind, owner="local", **data):
    return Event(str(uuid.uuid4()), kind, times.now(), to_json(data), owner)


def call_events(tool="fs_read", caller="local", conversation="talk", arguments=None, **outcome):
    common = {"tool": tool, "call_id": str(uuid.uuid4()), "conversation_id": conversation, "session_id": "s"}
    ending = {"decision": "allowed", "rule": "default", "duration_ms": 3, "is_error": False} | outcome
    return [
        event("tool_call", caller, **common, source="proxied", server="fs", arguments=arguments or {}),
        event("tool_result", caller, **common, **ending),
    ]


async def publish(hooks, events):
    await hooks.database.write(lambda tx: hooks.publisher.publish(tx, events), wait=15)


def no_progress(description, total):
    return int
