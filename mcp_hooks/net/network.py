"""Settings for outgoing requests on a corporate network: an HTTP proxy, and extra certificate authorities."""

import base64
import ssl
from dataclasses import dataclass, field
from functools import cached_property

import httpx2


@dataclass(frozen=True)
class Network:
    """The config's proxy and CA settings. Connections survive a reload that leaves them unchanged."""

    proxy: httpx2.URL | None = field(default=None, repr=False)
    """The proxy's URL, with its credentials."""
    authorities: tuple[str, ...] = field(default=(), repr=False)
    """PEM texts of the certificate authorities that are trusted beside the system's."""
    authorities_folder: str | None = None
    """A folder of more authorities, in OpenSSL's layout."""

    @cached_property
    def tls(self) -> ssl.SSLContext:
        # With trust_env, SSL_CERT_FILE would replace the system's authorities.
        context = httpx2.create_ssl_context(trust_env=False)
        for pem in self.authorities:
            context.load_verify_locations(cadata=pem)
        if self.authorities_folder:
            context.load_verify_locations(capath=self.authorities_folder)
        return context


def basic_credentials(url: httpx2.URL) -> str:
    """A URL's user and password, encoded for HTTP's Basic scheme."""
    return base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
