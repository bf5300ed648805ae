"""One attempt: format, sign, POST, and judge the answer."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial

from mcp_hooks.destinations.attempt_result import MAX_RETRY_AFTER, Outcome
from mcp_hooks.net.connections import Connections
from mcp_hooks.net.guard import AddressRefused
from mcp_hooks.net.network_faults import NetworkFault
from mcp_hooks.store.tables import queue
from mcp_hooks.store.tables.deliveries import Delivery
from mcp_hooks.subscriptions.subscription import Subscription

MAX_REPLY_BYTES = 64 * 1024


async def attempt(connections: Connections, subscription: Subscription, batch: Sequence[Delivery]) -> list[Outcome]:
    """Send deliveries that fit in one request. Returns a verdict for each."""
    send = partial(post, connections, subscription, send_by=_latest_send(subscription, batch[0]))
    return await subscription.format.send(subscription, batch, send)


def _latest_send(subscription: Subscription, claimed: Delivery) -> float:
    """While a process is suspended its lease runs out, and another worker may send this delivery and later ones."""
    if not subscription.options.ordered:
        return math.inf
    # A claimed delivery is due when its lease ends. A running worker renews that, and may take its timeout to connect.
    return claimed.due_at + max(0, subscription.timeout - queue.LEASE_SECONDS)


async def post(
    connections: Connections,
    subscription: Subscription,
    body: bytes,
    headers: Mapping[str, str],
    *,
    needs_reply: bool = False,
    path: str = "",
    send_by: float = math.inf,
) -> Outcome:
    assert subscription.endpoint
    endpoint = subscription.endpoint.below(path) if path else subscription.endpoint
    outcome, start = Outcome(time.time()), time.monotonic()
    timeout = subscription.timeout
    decided = False
    request = connections.post(
        endpoint,
        {**endpoint.headers, **headers},
        body,
        trusted=subscription.kind == "config",
        timeout=timeout,
        send_by=send_by,
    )
    try:
        async with asyncio.timeout(timeout) as limit, request as response:
            _judge_status(outcome, response.status, response.headers)
            if (decided := bool(outcome.error) or not needs_reply) and not response.content.is_eof():
                # The rest of the reply is read only so that the connection can be reused.
                limit.reschedule(min(limit.when() or 0, asyncio.get_running_loop().time() + 0.5))
            while chunk := await response.content.read(MAX_REPLY_BYTES - len(outcome.reply)):
                outcome.reply += chunk
    except AddressRefused as refusal:
        outcome.error, outcome.is_final = f"ssrf-rejected: {refusal}", True
    except TimeoutError:
        outcome.error = outcome.error if decided else f"timeout after {timeout:g} s"
    except NetworkFault as fault:
        outcome.error = outcome.error if decided else f"network: {fault}"
    outcome.seconds = time.monotonic() - start
    return outcome


def _judge_status(outcome: Outcome, status: int, headers: Mapping[str, str]) -> None:
    outcome.http_status = status
    if not 200 <= status < 300:
        outcome.error = f"http-{status}" + (" (redirects are not followed)" if 300 <= status < 400 else "")
        outcome.retry_after = _retry_after(headers.get("retry-after", ""))


def _retry_after(header: str) -> float:
    with suppress(ValueError, OverflowError):
        seconds = int(header) if header.isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
        return max(0, min(seconds, MAX_RETRY_AFTER))
    return 0
