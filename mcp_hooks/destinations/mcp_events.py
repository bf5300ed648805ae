"""Receivers of the MCP Events extension."""

from mcp_hooks import signatures
from mcp_hooks._util.json_text import to_json
from mcp_hooks.destinations.base import DeliveryDefaults
from mcp_hooks.destinations.signed import SignedWebhook
from mcp_hooks.store.tables.deliveries import Delivery


class McpEvents(SignedWebhook):
    """An occurrence of the MCP Events extension. Only `events/subscribe` chooses it."""

    scheme = signatures.STANDARD
    defaults = DeliveryDefaults(schedule=(1, 10, 120, 600))
    final_statuses = (410, 413)
    has_watermark = True

    def message_id(self, delivery: Delivery) -> str:
        return delivery.correlation_id

    def body(self, delivery: Delivery) -> str:
        return to_json(delivery.event.occurrence() | {"cursor": delivery.watermark})
