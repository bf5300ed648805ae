"""Any receiver of JSON, in a shape that the config gives."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mcp_hooks import signatures
from mcp_hooks.destinations.attempt_result import Outcome
from mcp_hooks.destinations.base import Destination, Manners, Post
from mcp_hooks.store.tables.deliveries import Delivery

if TYPE_CHECKING:
    from mcp_hooks.subscriptions.subscription import Subscription


class Templated(Destination):
    """Posts the subscriber's template, filled in. `body` stays the envelope, since a template may hold a credential."""

    manners = Manners(backs_off_at_once=True)
    is_for_config_only = True

    async def send(self, subscription: "Subscription", batch: Sequence[Delivery], post: Post) -> list[Outcome]:
        endpoint = subscription.endpoint
        assert endpoint and endpoint.template
        [delivery] = batch
        body = endpoint.template.render(delivery.event).encode(errors="replace")
        if not endpoint.keys:
            return [await post(body, {})]
        scheme = signatures.STANDARD if endpoint.has_standard_secret else signatures.EVOKORE
        timestamp = str(int(time.time())) if subscription.options.sign_timestamp else None
        return [await post(body, scheme.headers(endpoint.signing_keys(), self.message_id(delivery), timestamp, body))]
