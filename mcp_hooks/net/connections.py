"""Sends a request to a target that the guard has allowed, directly or through the proxy."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import httpx2

from mcp_hooks.net.guard import Guard, choose_targets
from mcp_hooks.net.network import Network
from mcp_hooks.net.network_faults import NetworkFault, cause_of

if TYPE_CHECKING:
    from mcp_hooks.net.http_pool import Pool, Response

_REMEMBER_SECONDS = 5
_IDLE_SECONDS = 60


class Outbound(Protocol):
    """The settings for what leaves this process, as they are at one moment."""

    @property
    def guard(self) -> Guard: ...

    @property
    def network(self) -> Network: ...

    @property
    def environment(self) -> Mapping[str, str]:
        """The variables that a program which we start inherits."""

    @property
    def redact(self) -> Callable[[str], str]: ...


@dataclass(slots=True)
class _PoolEntry:
    """One URL's pool, and when its addresses were last checked."""

    pool: "Pool"
    checked_by: Guard | None = None
    checked_until: float = 0
    busy_until: float = 0


class Connections:
    """The HTTP connection pools for webhooks, one per URL. Every address must pass the SSRF guard."""

    def __init__(self, settings: Callable[[], Outbound]) -> None:
        self._settings = settings
        self._entries: dict[tuple[str, bool, bool, Network], _PoolEntry] = {}

    @property
    def outbound(self) -> Outbound:
        return self._settings()

    @property
    def guard(self) -> Guard:
        """The guard that every connection must pass."""
        return self._settings().guard

    @asynccontextmanager
    async def post(
        self,
        url: httpx2.URL,
        headers: Mapping[str, str],
        body: bytes,
        *,
        trusted: bool,
        timeout: float,
        loopback: bool = False,
        may_send: Callable[[], bool] = lambda: True,
        method: str = "POST",
    ) -> AsyncIterator["Response"]:
        """Send `body` and yield the response. The caller must enforce `timeout` on the whole exchange.

        `may_send` is asked last, once the connection stands. Raises AddressRefused or NetworkFault.
        """
        settings, now = self._settings(), time.monotonic()
        # An edit of the proxy or the CAs changes the key, so requests get new pools and the old ones close when idle.
        key = (str(url), trusted, loopback, settings.network)
        if (entry := self._entries.get(key)) is None:
            # aiohttp is imported late, because it would add a fifth to the time before the server's first answer.
            from mcp_hooks.net.http_pool import Pool

            entry = self._entries[key] = _PoolEntry(Pool(url, settings.network))
        entry.busy_until = now + timeout
        try:
            if now > entry.checked_until or entry.checked_by is not settings.guard:
                guard, has_proxy = settings.guard.as_subscribed(loopback), settings.network.proxy is not None
                entry.pool.aim_at(await choose_targets(guard, url, trusted=trusted, has_proxy=has_proxy))
                entry.checked_until, entry.checked_by = now + _REMEMBER_SECONDS, settings.guard
            response = await entry.pool.request(method, headers, body, timeout, may_send)
            try:
                yield response
            finally:
                response.release()
        except entry.pool.FAILURES as error:
            raise NetworkFault(cause_of(error)) from None

    async def close(self, *, idle_only: bool = False) -> None:
        cutoff = time.monotonic() - _IDLE_SECONDS
        unused = [key for key, entry in self._entries.items() if not idle_only or entry.busy_until < cutoff]
        await asyncio.gather(*(self._entries.pop(key).pool.close() for key in unused))
