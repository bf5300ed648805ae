"""Sends a request to a target that the guard has allowed, directly or through the proxy."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mcp_hooks.eventlog.settings import CurrentSettings
from mcp_hooks.net.guard import Guard
from mcp_hooks.net.network import Network
from mcp_hooks.net.network_faults import NetworkFault, cause_of
from mcp_hooks.net.targets import choose_targets
from mcp_hooks.subscriptions.subscription import Endpoint

if TYPE_CHECKING:
    from mcp_hooks.net.http_pool import Pool, Response

_REMEMBER_SECONDS = 5
_IDLE_SECONDS = 60


@dataclass(slots=True)
class _Route:
    """One URL's pool, and when its addresses were last checked."""

    pool: "Pool"
    checked_by: Guard | None = None
    checked_until: float = 0
    busy_until: float = 0


class Connections:
    """The HTTP connection pools for webhooks, one per URL. Every address must pass the SSRF guard."""

    def __init__(self, settings: CurrentSettings) -> None:
        self._settings = settings
        self._routes: dict[tuple[str, bool, bool, Network], _Route] = {}

    @property
    def guard(self) -> Guard:
        """The guard that every connection must pass."""
        return self._settings().guard

    @asynccontextmanager
    async def post(
        self,
        endpoint: Endpoint,
        headers: Mapping[str, str],
        body: bytes,
        *,
        trusted: bool,
        timeout: float,
        send_by: float = math.inf,
    ) -> AsyncIterator["Response"]:
        """POST `body` and yield the response. The caller must enforce `timeout` on the whole exchange.

        Nothing is sent after the Unix time `send_by`. Raises AddressRefused or NetworkFault.
        """
        settings, url, now = self._settings(), endpoint.parsed, time.monotonic()
        # After an edit of the proxy or the authorities, requests take new pools, and the old ones close when idle.
        key = (endpoint.url, trusted, endpoint.loopback, settings.network)
        if (route := self._routes.get(key)) is None:
            # aiohttp is imported late, because it would add a fifth to the time before the server's first answer.
            from mcp_hooks.net.http_pool import Pool

            route = self._routes[key] = _Route(Pool(url, settings.network))
        route.busy_until = now + timeout
        try:
            if now > route.checked_until or route.checked_by is not settings.guard:
                guard, has_proxy = settings.guard.as_subscribed(endpoint.loopback), settings.network.proxy is not None
                route.pool.aim_at(await choose_targets(guard, url, trusted=trusted, has_proxy=has_proxy))
                route.checked_until, route.checked_by = now + _REMEMBER_SECONDS, settings.guard
            response = await route.pool.post(headers, body, timeout, send_by)
            try:
                yield response
            finally:
                response.release()
        except route.pool.FAILURES as error:
            raise NetworkFault(cause_of(error)) from None

    async def close(self, *, idle_only: bool = False) -> None:
        cutoff = time.monotonic() - _IDLE_SECONDS
        unused = [key for key, route in self._routes.items() if not idle_only or route.busy_until < cutoff]
        await asyncio.gather(*(self._routes.pop(key).pool.close() for key in unused))
