"""Any receiver of JSON, in a shape that the config gives."""

import time
from collections.abc import Sequence

from mcp_hooks import signatures
from mcp_hooks.destinations.base import AttemptResult, DeliveryDefaults
from mcp_hooks.destinations.receiver import Receiver
from mcp_hooks.destinations.web import Post, WebDestination
from mcp_hooks.store.tables.deliveries import Delivery


class Templated(WebDestination):
    """Posts the subscriber's template, filled in. `body` stays the envelope, since a template may hold a credential."""

    defaults = DeliveryDefaults(backs_off_at_once=True)
    is_for_config_only = True
    body_note = "This is not what is sent. It is the event from which the template is filled in."

    async def send(self, receiver: Receiver, batch: Sequence[Delivery], post: Post) -> list[AttemptResult]:
        endpoint = receiver.endpoint
        assert endpoint and endpoint.template
        [delivery] = batch
        body = endpoint.template.render(delivery.event).encode(errors="replace")
        if not endpoint.keys:
            return [await post(body, {})]
        scheme = signatures.STANDARD if endpoint.has_standard_secret else signatures.EVOKORE
        timestamp = str(int(time.time())) if receiver.sign_timestamp else None
        return [await post(body, scheme.headers(endpoint.signing_keys(), self.message_id(delivery), timestamp, body))]
