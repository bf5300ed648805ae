"""Says why a request failed on the network, without quoting the receiver or the proxy."""

import os
import socket
import ssl
from http import HTTPStatus

MAX_HEADER_BYTES = 32 * 1024
MAX_HEADERS = 256


class NetworkFault(Exception):
    """A request failed on the network. The message is our own, because aiohttp's can quote the receiver's reply."""


def proxy_refusal(status: int) -> str:
    """Describe a refusal by its status alone, because the proxy's reply may repeat the URL or the credentials."""
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.PROXY_AUTHENTICATION_REQUIRED):
        return f"the proxy refused the request (HTTP {status}); check the user and password in delivery.proxy"
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return f"the proxy could not reach the receiver (HTTP {status})"
    return f"the proxy refused the request (HTTP {status})"


def cause_of(error: BaseException) -> str:
    from aiohttp.http_exceptions import BadHttpMessage, LineTooLong

    while error.__cause__:
        error = error.__cause__
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({getattr(error, 'verify_message', None) or getattr(error, 'reason', None) or 'handshake'})"
    if isinstance(error, socket.gaierror):
        return "the host name did not resolve"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, LineTooLong):
        return f"a line of the reply's head is too long (a header may have {MAX_HEADER_BYTES // 1024} KiB)"
    if isinstance(error, BadHttpMessage) and error.message.startswith("Too many headers"):
        return f"the reply has more than {MAX_HEADERS} headers"
    return "the receiver closed the connection, or did not speak HTTP"
