"""Chooses where a request goes: to which address, and whether through the proxy."""

from typing import NamedTuple

import anyio
import httpx2

from mcp_hooks.net.guard import Guard, host_of, is_loopback_host

_LOOK_UP_SECONDS = 0.5


class Target(NamedTuple):
    """One way to reach a URL."""

    host: str
    """An address that passed the guard, or the name in an operator's URL, for the proxy to resolve."""
    through_proxy: bool


def bypasses_proxy(host: str) -> bool:
    """The proxy's loopback is another machine's, so loopback is always reached directly."""
    return is_loopback_host(host)


async def choose_targets(guard: Guard, url: httpx2.URL, *, trusted: bool, has_proxy: bool) -> list[Target]:
    """The targets to try, in order. `trusted` is for the operator's URLs.

    Raises AddressRefused, or OSError if a look-up that is needed fails.
    """
    if has_proxy and trusted and not bypasses_proxy(host_of(url)):
        return await _operators_targets(guard, url)
    # The proxy never gets the name in a model's URL, because its own look-up could lead past the guard.
    addresses = await guard.addresses(url, trusted=trusted)
    return [Target(address, has_proxy and not bypasses_proxy(address)) for address in addresses]


async def _operators_targets(guard: Guard, url: httpx2.URL) -> list[Target]:
    """The proxy gets the name, because its rules go by names and it may be alone in resolving them.

    The look-up here only finds the names that lead to loopback, or to an address that is never allowed.
    """
    try:
        with anyio.fail_after(_LOOK_UP_SECONDS):
            addresses = await guard.addresses(url, trusted=True)
    except OSError:  # This includes the timeout, for a network that drops DNS queries.
        addresses = []
    direct = [Target(address, through_proxy=False) for address in addresses if bypasses_proxy(address)]
    return direct or [Target(host_of(url), through_proxy=True)]
