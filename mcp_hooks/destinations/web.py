"""The destinations that are reached by HTTP: how they post, and how a reply's status is judged."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Protocol

from mcp_hooks.destinations.base import MAX_RETRY_AFTER, AttemptResult, Destination
from mcp_hooks.destinations.receiver import Receiver
from mcp_hooks.net.connections import Connections
from mcp_hooks.net.guard import AddressRefused
from mcp_hooks.net.network_faults import NetworkFault
from mcp_hooks.store.tables.deliveries import Delivery

MAX_REPLY_BYTES = 64 * 1024


class Post(Protocol):
    """Sends one request to the subscription's URL, through the address guard and with the subscription's headers."""

    async def __call__(
        self, body: bytes, headers: Mapping[str, str], *, needs_reply: bool = False, path: str = ""
    ) -> AttemptResult:
        """`headers` may replace the JSON `Content-Type`. `path` extends the URL's own path, and may have a query."""


class WebDestination(Destination):
    """A kind of receiver that has a URL."""

    async def deliver(
        self, receiver: Receiver, batch: Sequence[Delivery], connections: Connections
    ) -> list[AttemptResult]:
        return await self.send(receiver, batch, partial(post, connections, receiver))

    @abstractmethod
    async def send(self, receiver: Receiver, batch: Sequence[Delivery], post: Post) -> list[AttemptResult]:
        """Format the batch and post it. Returns a result for each delivery, in their order."""


async def post(
    connections: Connections,
    receiver: Receiver,
    body: bytes,
    headers: Mapping[str, str],
    *,
    needs_reply: bool = False,
    path: str = "",
    method: str = "POST",
) -> AttemptResult:
    endpoint = receiver.endpoint.below(path) if path else receiver.endpoint
    outcome, start = AttemptResult(time.time()), time.monotonic()
    timeout = receiver.timeout
    decided = False
    request = connections.post(
        endpoint.parsed,
        {**endpoint.headers, **headers},
        body,
        trusted=receiver.is_trusted,
        loopback=endpoint.loopback,
        timeout=timeout,
        may_send=receiver.may_send,
        method=method,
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


def _judge_status(outcome: AttemptResult, status: int, headers: Mapping[str, str]) -> None:
    outcome.http_status = status
    if not 200 <= status < 300:
        outcome.error = f"http-{status}" + (" (redirects are not followed)" if 300 <= status < 400 else "")
        outcome.retry_after = _retry_after(headers.get("retry-after", ""))


def _retry_after(header: str) -> float:
    with suppress(ValueError, OverflowError):
        seconds = int(header) if header.isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
        return max(0, min(seconds, MAX_RETRY_AFTER))
    return 0
