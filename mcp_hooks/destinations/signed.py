"""Receivers of one signed event a request: the formats `standard` and `evokore`, and the MCP Events extension."""

import json
import time
from collections.abc import Sequence

from mcp_hooks import signatures
from mcp_hooks._util.json import to_json
from mcp_hooks.destinations.base import AttemptResult, DeliveryDefaults
from mcp_hooks.destinations.receiver import Receiver
from mcp_hooks.destinations.web import Post, WebDestination
from mcp_hooks.store.tables.deliveries import Delivery

_HOW_TO_ACK = 'Answer 2xx with {"status":"ack","correlation_id":<the one sent>}, or set require_ack: false.'


class SignedWebhook(WebDestination):
    """Posts each delivery's body by itself, signed by `scheme`."""

    final_statuses: tuple[int, ...] = ()

    async def send(self, receiver: Receiver, batch: Sequence[Delivery], post: Post) -> list[AttemptResult]:
        assert self.scheme and receiver.endpoint
        [delivery] = batch
        body, message_id = self.body(delivery).encode(errors="replace"), self.message_id(delivery)
        timestamp = str(int(time.time())) if receiver.sign_timestamp else None
        headers = self.scheme.headers(receiver.endpoint.signing_keys(), message_id, timestamp, body)
        outcome = await post(body, headers, needs_reply=receiver.require_ack)
        if receiver.require_ack and not outcome.error:
            outcome.error = _ack_fault(outcome.reply, message_id)
        outcome.is_final |= outcome.http_status in self.final_statuses
        return [outcome]


class Evokore(SignedWebhook):
    """The envelope, signed as EVOKORE-MCP signs it."""

    scheme = signatures.EVOKORE


class Standard(SignedWebhook):
    """The envelope, signed as Standard Webhooks. A 410 pauses the subscription."""

    scheme = signatures.STANDARD
    defaults = DeliveryDefaults(pauses_when_gone=True)


def _ack_fault(reply: bytes, message_id: str) -> str | None:
    try:
        ack = json.loads(reply)
    except (ValueError, RecursionError):
        ack = None
    if not isinstance(ack, dict):
        return f"ack-decode: the reply is not a JSON object. {_HOW_TO_ACK}"
    if ack.get("status") != "ack":
        return f'ack-status: the reply\'s status is not "ack". {_HOW_TO_ACK}'
    if ack.get("correlation_id") != message_id:
        return f"ack-corr-mismatch: the reply has another correlation_id, or none. {_HOW_TO_ACK}"
    return None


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
