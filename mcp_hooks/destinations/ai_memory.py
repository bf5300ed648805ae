"""Receivers that were written for ai-memory."""

from typing import Any

from mcp_hooks import signatures
from mcp_hooks._util import times
from mcp_hooks._util.json import to_json
from mcp_hooks.destinations.base import DeliveryDefaults
from mcp_hooks.destinations.signed import SignedWebhook
from mcp_hooks.events.event import Event
from mcp_hooks.store.tables.deliveries import Delivery

_MEMORY_ACTIONS = ("memory_store", "memory_delete", "memory_promote")


class AiMemory(SignedWebhook):
    """The ai-memory format: a flat JSON body, which by default the receiver must acknowledge in its reply."""

    scheme = signatures.AI_MEMORY
    defaults = DeliveryDefaults(timeout=5, schedule=(0.2, 1, 5))
    require_ack = True

    def message_id(self, delivery: Delivery) -> str:
        return delivery.correlation_id

    def body(self, delivery: Delivery) -> str:
        event = delivery.event
        data = event.data | _approval_details(event)
        head = {
            "event": event.type,
            "memory_id": data.get("memory_id"),
            "namespace": data.get("namespace"),
            "agent_id": data.get("agent_id"),
            "delivered_at": times.rfc3339(event.time),
            "correlation_id": delivery.correlation_id,
        }
        return to_json(head | {name: value for name, value in data.items() if name not in head and value is not None})


def _approval_details(event: Event) -> dict[str, Any]:
    if event.type != "approval_requested":
        return {}
    tool = event.data["tool"]
    return {
        "memory_id": event.data["approval_id"],
        "action_type": tool.removeprefix("memory_") if tool in _MEMORY_ACTIONS else tool[:256],
        "requested_at": times.rfc3339(event.time),
        "status": "pending",
    }
