"""Finds and downloads the public keys of the identity provider."""

import json
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2

from mcp_hooks._util.errors import HooksError, describe
from mcp_hooks._util.json import Json
from mcp_hooks.config.models.oidc import is_tamper_proof
from mcp_hooks.net.guard import host_of, is_loopback_host, parse_url
from mcp_hooks.net.network import Network
from mcp_hooks.redaction.redactor import origin
from mcp_hooks.version import __version__

TIMEOUT_SECONDS = 5
_MAX_DOCUMENT_BYTES = 1 << 20
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": f"mcp-hooks/{__version__}"}


class _NotPublished(HooksError):
    """The provider answered, but not with the JSON document that was asked for."""


async def download_keys(issuer: str, jwks_uri: str | None, network: Network) -> list[Any]:
    """The entries of the provider's JSON Web Key Set, unchecked. Raises a HooksError that says what went wrong."""
    with anyio.move_on_after(TIMEOUT_SECONDS):
        key_set = await _get_json(jwks_uri or await _discover_jwks_uri(issuer, network), network)
        entries = key_set.get("keys")
        if not isinstance(entries, list):
            raise HooksError("The document at jwks_uri has no list of keys.")
        return entries
    raise HooksError(f"The provider did not answer within {TIMEOUT_SECONDS} s.")


async def _discover_jwks_uri(issuer: str, network: Network) -> str:
    metadata = await _get_metadata(issuer, network)
    named_issuer, jwks_uri = metadata.get("issuer"), metadata.get("jwks_uri")
    if named_issuer != issuer:
        raise HooksError(f"The provider calls itself {named_issuer!r:.200}. http.oidc.issuer must be exactly that.")
    if not isinstance(jwks_uri, str):
        raise HooksError("The provider's metadata has no jwks_uri. Set http.oidc.jwks_uri.")
    check_discovered_uri(jwks_uri, issuer)
    return jwks_uri


def check_discovered_uri(jwks_uri: str, issuer: str) -> None:
    """Only a provider on this machine may send us to a plain `http` URL, and only to one on this machine."""
    is_allowed = parse_url(jwks_uri).scheme == "https" or (_is_local(issuer) and is_tamper_proof(jwks_uri))
    if not is_allowed:
        raise HooksError("The jwks_uri in the provider's metadata does not use https.")


async def _get_metadata(issuer: str, network: Network) -> Json:
    """Look where OpenID Connect puts the metadata, and then where plain OAuth (RFC 8414) does."""
    parts = urlsplit(issuer)
    root, path = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
    try:
        return await _get_json(f"{root}{path}/.well-known/openid-configuration", network)
    except _NotPublished as first_failure:
        try:
            return await _get_json(f"{root}/.well-known/oauth-authorization-server{path}", network)
        except _NotPublished:
            raise first_failure from None


async def _get_json(url: str, network: Network) -> Json:
    place = origin(url) + urlsplit(url).path
    proxy = None if _is_local(url) else network.proxy
    body = b""
    try:
        async with (
            httpx2.AsyncClient(verify=network.tls, proxy=proxy, trust_env=False, timeout=None) as http,
            http.stream("GET", url, headers=_HEADERS) as response,
        ):
            if response.status_code != 200:
                raise _NotPublished(f"{place} answered {response.status_code}.")
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _MAX_DOCUMENT_BYTES:
                    raise _NotPublished(f"{place} answered with more than 1 MiB.")
    except (httpx2.HTTPError, OSError) as error:
        raise HooksError(f"{place} cannot be reached ({describe(error)}).") from None
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise _NotPublished(f"{place} did not answer with a JSON object.")
    return document


def _is_local(url: str) -> bool:
    return is_loopback_host(host_of(parse_url(url)))
