"""One attempt: hands leased deliveries to the destination that formats and sends them."""

from collections.abc import Sequence

from mcp_hooks._util import times
from mcp_hooks.destinations.base import AttemptResult
from mcp_hooks.net.connections import Connections
from mcp_hooks.store.tables.deliveries import Delivery
from mcp_hooks.subscriptions.subscription import Subscription


async def attempt(
    connections: Connections, subscription: Subscription, batch: Sequence[Delivery]
) -> list[AttemptResult]:
    """Send deliveries that fit in one request. Returns a result for each."""

    def may_send() -> bool:
        # `due_at` is the end of the lease, which the worker moves on. After it, another may have sent later events.
        return not subscription.options.ordered or times.now() < batch[0].due_at

    return await subscription.format.deliver(subscription.receiver(may_send), batch, connections)
