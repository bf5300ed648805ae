"""The open connections to one URL, and one request on them.

aiohttp connects, tunnels, and writes and parses the messages. Its `ClientSession` is left out, because what that adds
(redirects, cookies, middleware and a task for each body) is not wanted here. With it, a backlog drains a quarter
slower.
"""

import asyncio
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple

import aiohttp
import httpx2
from aiohttp.connector import Connection
from aiohttp.http import StreamWriter
from multidict import CIMultiDict
from yarl import URL

from mcp_hooks.net.guard import Target, host_of
from mcp_hooks.net.network import Network, basic_credentials
from mcp_hooks.net.network_faults import MAX_HEADER_BYTES, MAX_HEADERS, NetworkFault, cause_of, proxy_refusal
from mcp_hooks.version import __version__

_LINES_AROUND_HEADERS = 2  # aiohttp's Python parser also counts the status line and the empty line.
_NO_TIMEOUT = aiohttp.ClientTimeout()


class _NoTunnel(NetworkFault):
    """The proxy opened no tunnel to one address. It may still reach another address of the same name."""


class Response(NamedTuple):
    """A reply whose head has been read. Its connection is in use until `release`."""

    status: int
    headers: Mapping[str, str]
    content: aiohttp.StreamReader
    connection: Connection

    def release(self) -> None:
        """The connection is used again only if the request was sent whole and the reply was read whole."""
        transport = self.connection.transport
        if transport and transport.get_write_buffer_size():
            transport.abort()
        self.connection.release()


class _Way(NamedTuple):
    """The parts of a request that are the same for every request to one target."""

    address: aiohttp.ClientRequest
    """A request that is never sent. It tells the connector where to connect, and how."""
    request_target: str
    login: dict[str, str]
    """The credentials for a proxy that reads the request itself, instead of tunnelling it."""


class Pool:
    """The connection pool for one URL. Pools are not shared, because TLS verifies a host name, not an address."""

    FAILURES = (OSError, aiohttp.ClientError, aiohttp.http.HttpProcessingError)
    """What a request, or reading its reply, can raise besides NetworkFault."""

    def __init__(self, url: httpx2.URL, network: Network) -> None:
        self._url, self._proxy = url, network.proxy
        self._loop = asyncio.get_running_loop()
        needs_tls = any(each and each.scheme == "https" for each in (url, network.proxy))
        self._connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4, ssl=network.tls if needs_tls else True)
        self._ways: dict[Target, _Way] = {}
        """The targets in the order to try them. A target that has failed moves to the end."""
        self._headers = CIMultiDict(
            {
                "Host": url.netloc.decode(),
                "Content-Type": "application/json",
                "User-Agent": f"mcp-hooks/{__version__}",
                "Accept": "*/*",
                "Accept-Encoding": "identity",
            }
        )
        if url.userinfo:
            self._headers["Authorization"] = f"Basic {basic_credentials(url)}"

    def aim_at(self, targets: list[Target]) -> None:
        """Take the targets of a new look-up. The target that last worked stays first."""
        preferred = next(iter(self._ways), None)
        self._ways = {target: self._way_to(target) for target in sorted(targets, key=lambda each: each != preferred)}

    async def request(
        self, method: str, headers: Mapping[str, str], body: bytes, timeout: float, may_send: Callable[[], bool]
    ) -> Response:
        """`timeout` is shared out among the targets for connecting. The caller enforces it on the whole exchange."""
        untried = list(self._ways.items())
        while True:
            target, way = untried.pop(0)
            try:
                connection = await self._connect(way, timeout / (len(untried) + 2) if untried else None)
                break
            except (aiohttp.ClientConnectorError, TimeoutError, _NoTunnel) as error:
                if not untried or isinstance(error, aiohttp.ClientSSLError):
                    raise
                if target in self._ways:
                    self._ways[target] = self._ways.pop(target)
        try:
            return await self._exchange(connection, way, method, headers, body, may_send)
        except BaseException:
            connection.close()
            raise

    async def close(self) -> None:
        await self._connector.close()

    def _way_to(self, target: Target) -> _Way:
        url = URL(str(self._url.copy_with(host=target.host, username=None, password=None, fragment=None)), encoded=True)
        proxy, is_secure = self._proxy if target.through_proxy else None, self._url.scheme == "https"
        login = {"Proxy-Authorization": f"Basic {basic_credentials(proxy)}"} if proxy and proxy.userinfo else {}
        address = aiohttp.ClientRequest(
            "POST",
            url,
            headers={"Host": self._headers["Host"]},
            loop=self._loop,
            proxy=URL(f"{proxy.scheme}://{proxy.netloc.decode()}") if proxy else None,
            proxy_headers=login if proxy and is_secure else None,
            server_hostname=host_of(self._url) if is_secure else None,
        )
        if proxy and not is_secure:
            return _Way(address, str(url), login)
        # Whatever is sent inside a tunnel reaches the receiver, so the proxy's credentials stay outside.
        return _Way(address, url.raw_path_qs, {})

    async def _connect(self, way: _Way, seconds: float | None) -> Connection:
        timeout = aiohttp.ClientTimeout(connect=seconds) if seconds else _NO_TIMEOUT
        try:
            return await self._connector.connect(way.address, [], timeout)
        except (aiohttp.ClientProxyConnectionError, aiohttp.ClientConnectorDNSError) as error:
            if not way.address.proxy:
                raise
            raise NetworkFault(f"the proxy cannot be reached: {cause_of(error)}") from None
        except aiohttp.ClientHttpProxyError as error:
            raise _NoTunnel(proxy_refusal(error.status)) from None

    async def _exchange(
        self,
        connection: Connection,
        way: _Way,
        method: str,
        headers: Mapping[str, str],
        body: bytes,
        may_send: Callable[[], bool],
    ) -> Response:
        protocol = connection.protocol
        assert protocol is not None
        protocol.set_response_params(
            read_until_eof=True,
            auto_decompress=False,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS + _LINES_AROUND_HEADERS,
        )
        all_headers = self._headers.copy()
        all_headers.update({**headers, **way.login, "Content-Length": str(len(body))})
        writer = StreamWriter(protocol, self._loop)
        await writer.write_headers(f"{method} {way.request_target} HTTP/1.1", all_headers)
        if not may_send():  # The headers are only buffered so far, so nothing has been sent yet.
            raise NetworkFault("the process was held up for too long before it could send the request")
        await writer.write(body, drain=False)  # A receiver may refuse a large body before it has read it.
        head, content = await protocol.read()
        while HTTPStatus.CONTINUE <= head.code < HTTPStatus.OK and head.code != HTTPStatus.SWITCHING_PROTOCOLS:
            head, content = await protocol.read()
        is_from_proxy = way.address.proxy and not way.address.is_ssl()
        if is_from_proxy and head.code == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            raise NetworkFault(proxy_refusal(head.code))
        return Response(head.code, head.headers, content, connection)
