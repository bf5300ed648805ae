"""One attempt: hands leased deliveries to the destination that formats and sends them."""

import math
from collections.abc import Sequence

from mcp_hooks.destinations.base import AttemptResult
from mcp_hooks.net.connections import Connections
from mcp_hooks.store.tables import queue
from mcp_hooks.store.tables.deliveries import Delivery
from mcp_hooks.subscriptions.subscription import Subscription


async def attempt(
    connections: Connections, subscription: Subscription, batch: Sequence[Delivery]
) -> list[AttemptResult]:
    """Send deliveries that fit in one request. Returns a verdict for each."""
    receiver = subscription.receiver(send_by=_latest_send(subscription, batch[0]))
    return await subscription.format.deliver(receiver, batch, connections)


def _latest_send(subscription: Subscription, leased: Delivery) -> float:
    """While a process is suspended its lease runs out, and another worker may send this delivery and later ones."""
    if not subscription.options.ordered:
        return math.inf
    # A leased delivery is due when its lease ends. A running worker renews that, and may take its timeout to connect.
    return leased.due_at + max(0, subscription.timeout - queue.LEASE_SECONDS)
