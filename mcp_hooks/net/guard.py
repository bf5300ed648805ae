"""Decides which addresses a webhook may be sent to, and whether it goes through the proxy."""

import ipaddress
import socket
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv6Address, ip_network
from typing import Literal, NamedTuple

import anyio
import httpx2

from mcp_hooks._util.errors import HooksError
from mcp_hooks.events.filters import glob

Address = IPv4Address | IPv6Address
Resolver = Callable[[str], Awaitable[Sequence[str]]]
Zone = Literal["public", "loopback", "private", "link-local", "reserved"]

_MAX_URL = 4096
# Two clouds serve instance metadata outside the link-local ranges.
_METADATA = [ip_network("fd00:ec2::/32"), ip_network("100.100.100.200/32")]
_PRIVATE = [ip_network(net) for net in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")]
# Python versions disagree on whether these are global.
_RESERVED = [ip_network(net) for net in ("192.0.0.0/24", "192.88.99.0/24", "3fff::/20")]
_GLOBAL_V6 = ip_network("2000::/3")
_ENDS_IN_V4 = [
    ip_network(net) for net in ("64:ff9b::/96", "64:ff9b:1::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "::/96")
]

_LOOK_UP_SECONDS = 0.5


class Target(NamedTuple):
    """One way to reach a URL."""

    host: str
    """An address that passed the guard, or the name in an operator's URL, for the proxy to resolve."""
    through_proxy: bool


def bypasses_proxy(host: str) -> bool:
    """Loopback is always reached directly, because through the proxy it would mean the proxy's own machine."""
    return is_loopback_host(host)


class AddressRefused(HooksError):
    """The URL leads somewhere that this subscription may not send to."""


def parse_url(text: str) -> httpx2.URL:
    """Parse and validate a webhook URL. Errors never quote the URL, which may be a secret."""
    text = text.strip()
    if len(text) > _MAX_URL:
        raise HooksError(f"The URL is longer than {_MAX_URL} characters.")
    try:
        url = httpx2.URL(text)
        host = url.host and url.raw_host.decode()
        host.encode("idna")
    except (httpx2.InvalidURL, ValueError):
        raise HooksError("The URL is not valid: check its host, its port, and for stray characters.") from None
    if url.scheme not in ("http", "https"):
        raise HooksError("The URL must start with http:// or https://.")
    if not host or ("%" in host and ":" not in host) or not 0 < (80 if url.port is None else url.port) < 65536:
        raise HooksError("The URL needs a valid host and port, as in https://example.com/hook.")
    return url


def host_of(url: httpx2.URL) -> str:
    return url.raw_host.decode().rstrip(".")


def literal_address(host: str) -> Address | None:
    """Parse a host as an IP address, in any notation that the system accepts. Returns None for a host name."""
    try:
        return ipaddress.ip_address(host.partition("%")[0] if ":" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return None


def unwrap(address: Address) -> Address:
    """Return the IPv4 address embedded in an IPv6 address, or else the address unchanged."""
    if isinstance(address, IPv4Address) or int(address) <= 1:
        return address
    if any(address in network for network in _ENDS_IN_V4):
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address.sixtofour or (address.teredo[1] if address.teredo else address)


def zone(address: Address) -> Zone:
    address = unwrap(address)
    if address.is_loopback:
        return "loopback"
    if address.is_link_local or any(address in network for network in _METADATA):
        return "link-local"
    if any(address in network for network in _PRIVATE):
        return "private"
    routable = address.is_global and not address.is_multicast and (address.version == 4 or address in _GLOBAL_V6)
    return "public" if routable and not any(address in network for network in _RESERVED) else "reserved"


def is_loopback_host(host: str) -> bool:
    address = literal_address(host.strip("[]"))
    return host.lower() == "localhost" or (address is not None and address.is_loopback)


async def look_up(host: str) -> list[str]:
    # Each DNS look-up has its own limiter, so that look-ups that hang cannot exhaust the shared thread pool.
    found = await anyio.to_thread.run_sync(
        socket.getaddrinfo, host, None, 0, socket.SOCK_STREAM, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
    )
    return [str(info[4][0]) for info in found]


@dataclass(frozen=True)
class Guard:
    """The SSRF guard. It resolves a webhook's host, and refuses addresses that the config does not allow."""

    allow_loopback: bool = True
    allow_private_networks: bool = False
    allowed_hosts: Sequence[str] | None = None
    resolver: Resolver = look_up
    loopback_is_set: bool = True
    """False if the config leaves `allow_loopback` unset, so that its value depends on where this process listens."""

    def as_subscribed(self, loopback_was_allowed: bool) -> "Guard":
        """Return the guard for one subscription.

        Unless the config sets `allow_loopback`, the rule of the process that created the subscription applies,
        whichever process sends.
        """
        return self if self.loopback_is_set else replace(self, allow_loopback=loopback_was_allowed)

    async def addresses(self, url: httpx2.URL, *, trusted: bool) -> list[str]:
        """The checked addresses to connect to. `trusted` is for the operator's URLs.

        Raises AddressRefused, or OSError if the look-up fails.
        """
        host = host_of(url)
        if not trusted and self.allowed_hosts is not None and not any(glob(h)(host) for h in self.allowed_hosts):
            raise AddressRefused(f"The host {host} is not in subscriptions.allowed_hosts.")
        if literal := literal_address(host):
            found = [literal]
        else:
            found = [ipaddress.ip_address(text) for text in await self.resolver(url.raw_host.decode())]
        if not found:
            raise OSError(f"{host} has no address")
        for address in found:
            if reason := self._refusal(zone(address), url.scheme, trusted):
                raise AddressRefused(f"The host {host} is refused: {reason}.")
        # Loopback that is wrapped in IPv6 would otherwise leave the machine.
        return list(dict.fromkeys(str(unwrap(each) if zone(each) == "loopback" else each) for each in found))

    async def check(self, url: httpx2.URL) -> None:
        """Check a model's URL as it subscribes. A name that does not resolve yet is checked before each attempt."""
        try:
            with anyio.fail_after(5):
                await self.addresses(url, trusted=False)
        except OSError:
            if url.scheme != "https":
                raise AddressRefused("Plain http is only for loopback. Use an https URL.") from None

    def _refusal(self, where: Zone, scheme: str, trusted: bool) -> str | None:
        if where == "link-local":
            return "link-local addresses are never allowed"
        if trusted:
            return None
        if where == "loopback":
            return None if self.allow_loopback else "it is loopback, and subscriptions.allow_loopback is off"
        if where == "reserved":
            return "its address is not a public one"
        if where == "private" and not self.allow_private_networks:
            return "it is on a private network, and subscriptions.allow_private_networks is off"
        return None if scheme == "https" else "plain http is only for loopback, so use https"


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
    """Give the proxy the host name, because its rules match on names and it may be the only one to resolve them.

    The look-up here only finds the names that lead to loopback, or to an address that is never allowed.
    """
    try:
        with anyio.fail_after(_LOOK_UP_SECONDS):
            addresses = await guard.addresses(url, trusted=True)
    except OSError:  # This includes the timeout, for a network that drops DNS queries.
        addresses = []
    direct = [Target(address, through_proxy=False) for address in addresses if bypasses_proxy(address)]
    return direct or [Target(host_of(url), through_proxy=True)]
