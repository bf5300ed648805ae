"""Sends a request to an address that the guard has checked, and to no other."""

import asyncio
import base64
import ssl
import time
from collections.abc import Mapping
from functools import cached_property

import httpx2

from mcp_hooks.delivery.guard import Guard, host_of
from mcp_hooks.delivery.subscription import Endpoint
from mcp_hooks.version import __version__

_REMEMBER_SECONDS = 5
_IDLE_SECONDS = 60


class _Route:
    """The connections for one URL. They are not shared, because TLS vouches for a name and not for an address."""

    def __init__(self, url: httpx2.URL, context: ssl.SSLContext) -> None:
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=4)
        self.transport = httpx2.AsyncHTTPTransport(verify=context, limits=limits, trust_env=False)
        self.checked: list[httpx2.URL] = []
        self.checked_until = 0.0
        self.busy_until = 0.0
        self.headers = {
            "host": url.netloc.decode(),
            "content-type": "application/json",
            "user-agent": f"mcp-hooks/{__version__}",
            "accept-encoding": "identity",
        }
        if url.userinfo:
            self.headers["authorization"] = (
                "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            )


class Connections:
    """A bare transport follows no redirect, keeps no cookie and reads no proxy variable."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._routes: dict[tuple[str, bool, bool], _Route] = {}

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx2.create_ssl_context()

    async def post(
        self, endpoint: Endpoint, headers: Mapping[str, str], body: bytes, *, trusted: bool, timeout: float
    ) -> httpx2.Response:
        """The caller reads and closes the response, and enforces `timeout` on the whole."""
        url, key = endpoint.parsed, (endpoint.url, trusted, endpoint.loopback)
        route = self._routes.get(key)
        if route is None:
            # Loading the trust store takes a while, and plain http never uses the context.
            context = self._tls if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            route = self._routes[key] = _Route(url, context)
        route.busy_until = time.monotonic() + timeout
        if time.monotonic() > route.checked_until:
            addresses = await self._guard.as_subscribed(endpoint.loopback).addresses(url, trusted=trusted)
            checked = [url.copy_with(host=address, username=None, password=None) for address in addresses]
            route.checked = sorted(checked, key=lambda address: address not in route.checked[:1])
            route.checked_until = time.monotonic() + _REMEMBER_SECONDS
        all_headers = route.headers | {name.lower(): value for name, value in headers.items()}
        *others, last = candidates = route.checked
        for address in others:
            try:
                return await self._send(route, address, url, all_headers, body, timeout / len(candidates))
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                route.checked = sorted(route.checked, key=address.__eq__)
        return await self._send(route, last, url, all_headers, body, None)

    async def _send(
        self,
        route: _Route,
        address: httpx2.URL,
        url: httpx2.URL,
        headers: dict[str, str],
        body: bytes,
        connect: float | None,
    ) -> httpx2.Response:
        extensions = {"sni_hostname": host_of(url), "timeout": {"connect": connect}}
        request = httpx2.Request("POST", address, headers=headers, content=body, extensions=extensions)
        return await route.transport.handle_async_request(request)

    async def close(self, *, idle_only: bool = False) -> None:
        cutoff = time.monotonic() - _IDLE_SECONDS
        unused = [key for key, route in self._routes.items() if not idle_only or route.busy_until < cutoff]
        await asyncio.gather(*(self._routes.pop(key).transport.aclose() for key in unused))
