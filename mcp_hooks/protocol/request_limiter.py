"""Limits how many of one connection's incoming messages are served at once, and applies backpressure."""

import asyncio
import time
from dataclasses import dataclass

from mcp import MCPError
from mcp_types import INTERNAL_ERROR

from mcp_hooks._util.tasks import Bell
from mcp_hooks.protocol.outbox import Outbox

_MAX_FRESH = 64
_FRESH_SECONDS = 0.1
_MAX_OPEN = 4096
_MAX_OPEN_BYTES = 128 * 1024 * 1024
_MAX_WAITING = 10_000
_MAX_WAITING_BYTES = 32 * 1024 * 1024
_STUCK_SECONDS = 2

_TOO_MANY = "This request did not run: the connection already has 4,096 requests, or 128 MiB of them, unanswered."


@dataclass(eq=False, slots=True)
class Ticket:
    """One message's place in the limiter. `size` is in bytes."""

    size: int


class RequestLimiter:
    """Starts messages in the order that they came, and none while the other end is not reading the answers.

    Only `_MAX_FRESH` start at once, so that little work is done before unread answers are noticed. A request counts
    towards that only for `_FRESH_SECONDS`, so that streams, slow tools and approvals block no other request.
    """

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._turn = asyncio.Lock()
        self._fresh: dict[Ticket, float] = {}
        """When each recent message started, oldest first."""
        self._open: set[Ticket] = set()
        self._open_bytes = 0
        self._opened_at = 0.0
        self._ended = Bell()
        self._waiting = 0
        self._waiting_bytes = 0
        self._stopped_waiting = Bell()

    @property
    def is_working_through_queue(self) -> bool:
        return self._waiting > 0 and not self._outbox.is_behind

    async def wait_for_room(self) -> None:
        """Wait while the queue is full. Until then reading goes on, so that cancellations and answers still arrive."""
        while self._waiting >= _MAX_WAITING or self._waiting_bytes >= _MAX_WAITING_BYTES:
            await self._stopped_waiting.wait(self._stopped_waiting.rings)

    async def enter(self, ticket: Ticket) -> None:
        """Wait until the message may start. Raises MCPError if too many are open and none of them ends."""
        if self._waiting or self._outbox.is_behind or self._is_at_limit() or len(self._fresh) >= _MAX_FRESH:
            self._waiting += 1
            self._waiting_bytes += ticket.size
            try:
                async with self._turn:
                    await self._wait_at_front()
            finally:
                self._waiting -= 1
                self._waiting_bytes -= ticket.size
                self._stopped_waiting.ring()
        self._fresh[ticket] = self._opened_at = time.monotonic()
        self._open.add(ticket)
        self._open_bytes += ticket.size

    def leave(self, ticket: Ticket) -> None:
        if ticket in self._open:
            self._open.remove(ticket)
            self._open_bytes -= ticket.size
            self._fresh.pop(ticket, None)
            self._ended.ring()

    def _is_at_limit(self) -> bool:
        return len(self._open) >= _MAX_OPEN or self._open_bytes >= _MAX_OPEN_BYTES

    async def _wait_at_front(self) -> None:
        while True:
            await self._outbox.wait_while_behind()
            if self._is_at_limit():
                # Waiting for ever could deadlock: the open requests may need an answer that is behind the queue.
                seconds = self._opened_at + _STUCK_SECONDS - time.monotonic()
                if seconds <= 0:
                    raise MCPError(INTERNAL_ERROR, _TOO_MANY)
            elif len(self._fresh) >= _MAX_FRESH:
                oldest, started_at = next(iter(self._fresh.items()))
                seconds = started_at + _FRESH_SECONDS - time.monotonic()
                if seconds <= 0:
                    del self._fresh[oldest]
                    return
            else:
                return
            await self._ended.wait(self._ended.rings, seconds)
