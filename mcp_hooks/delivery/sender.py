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
    """Send deliveries that fit in one request. Returns a result for each."""
    receiver = subscription.receiver(send_by=_latest_send(subscription, batch[0]))
    return await subscription.format.deliver(receiver, batch, connections)


def _latest_send(subscription: Subscription, leased: Delivery) -> float:
    """The deadline for an ordered send. Once a lease expires, another worker may send this delivery and later ones."""
    if not subscription.options.ordered:
        return math.inf
    # `due_at` is the end of the lease. A live worker renews the lease, and may need the whole timeout to connect.
    return leased.due_at + max(0, subscription.timeout - queue.LEASE_SECONDS)
