"""Splunk's HTTP Event Collector."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from mcp_hooks.destinations import batches
from mcp_hooks.destinations.base import AttemptResult, envelope
from mcp_hooks.destinations.receiver import Receiver
from mcp_hooks.destinations.web import Post
from mcp_hooks.store.tables.deliveries import Delivery

_ACCEPTED_CODES = (0, 24, 25)  # The last two also warn that a queue is nearly full.
# These codes come with a 400 that no event caused, so halving the batch would only repeat it.
_SETUP_FAULTS = {
    7: "the token may not write to that index",
    10: "the token has indexer acknowledgement on; turn it off",
    11: "the channel is not valid",
    16: "the token must be in the Authorization header",
}


class Splunk(batches.BatchDestination):
    """Envelopes as HEC events, one a line. The token's settings choose the index and the source type."""

    growth = 1

    async def send(self, receiver: Receiver, batch: Sequence[Delivery], post: Post) -> list[AttemptResult]:
        return await batches.send_in_parts(batch, partial(self._send_part, post))

    def body(self, delivery: Delivery) -> str:
        event = delivery.event
        return f'{{"time":{event.time:.3f},"source":"mcp-hooks","event":{envelope(event)}}}'

    async def _send_part(self, post: Post, part: Sequence[Delivery]) -> AttemptResult | list[AttemptResult]:
        body = "\n".join(map(self.body, part)).encode(errors="replace")
        outcome = batches.retry_only(batches.TEMPORARY_STATUSES, await post(body, {}, needs_reply=True))
        if outcome.error and outcome.http_status != 400:
            return outcome
        reply = batches.reply_object(outcome) or {}
        code, position = reply.get("code"), reply.get("invalid-event-number")
        if type(code) is not int:
            return outcome if outcome.error else batches.not_understood(outcome, "an HTTP Event Collector")
        if outcome.error and code in _SETUP_FAULTS:
            return [replace(outcome, error=f"{outcome.error} ({_SETUP_FAULTS[code]})")] * len(part)
        if type(position) is int and 0 <= position < len(part):
            # Splunk indexes the events before the invalid one, and does not read those after it.
            indexed = replace(outcome, error=None, is_final=False)
            invalid = replace(outcome, error="item-rejected: Splunk found this event invalid", is_final=True)
            return [*[indexed] * position, invalid]
        if outcome.error or (code in _ACCEPTED_CODES and position is None):
            return outcome
        return batches.not_understood(outcome, "an HTTP Event Collector that took the events")
