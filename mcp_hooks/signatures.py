"""How each wire format signs a body, and how a receiver checks it. Needs only the standard library."""

import base64
import hashlib
import hmac
import json
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

STANDARD_PREFIX = "whsec_"


class VerificationError(Exception):
    """A delivery is not authentic, or not fresh. The message says why."""


def is_same_secret(ours: str, given: object) -> bool:
    """Compare in a time that does not tell how much of `given` is right."""
    return isinstance(given, str) and hmac.compare_digest(ours.encode(), given.encode(errors="replace"))


def new_secret() -> str:
    return STANDARD_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


class Scheme:
    """EVOKORE's scheme, from which the others differ in their headers, key and encoding."""

    id_header = "X-EVOKORE-Nonce"
    time_header = "X-EVOKORE-Timestamp"
    signature_header = "X-EVOKORE-Signature"
    needs_time = False
    most_signatures: int | None = 1

    def key(self, secret: str) -> bytes:
        return secret.encode()

    def signature(self, key: bytes, message_id: str, timestamp: str | None, body: bytes) -> str:
        signed = body if timestamp is None else f"{timestamp}.".encode() + body
        return hmac.digest(key, signed, "sha256").hex()

    def headers(self, keys: Sequence[bytes], message_id: str, timestamp: str | None, body: bytes) -> dict[str, str]:
        """Build the signature headers. `keys` lists the newest key first. With no keys, the body goes unsigned."""
        headers = {self.id_header: message_id}
        if timestamp is not None:
            headers[self.time_header] = timestamp
        if keys:
            signatures = (self.signature(key, message_id, timestamp, body) for key in keys[: self.most_signatures])
            headers[self.signature_header] = " ".join(signatures)
        return headers


class _AiMemory(Scheme):
    """The ai-memory signature scheme, whose HMAC key is the SHA-256 of the secret."""

    id_header = "X-Ai-Memory-Correlation-Id"
    time_header = "X-Ai-Memory-Timestamp"
    signature_header = "X-Ai-Memory-Signature"

    def key(self, secret: str) -> bytes:
        return hashlib.sha256(secret.encode()).digest()

    def signature(self, key: bytes, message_id: str, timestamp: str | None, body: bytes) -> str:
        return "sha256=" + super().signature(key, message_id, timestamp, body)


class _Standard(Scheme):
    """The Standard Webhooks signature scheme, which also signs the message id and allows several signatures."""

    id_header = "webhook-id"
    time_header = "webhook-timestamp"
    signature_header = "webhook-signature"
    needs_time = True
    most_signatures = None

    def key(self, secret: str) -> bytes:
        encoded = secret.removeprefix(STANDARD_PREFIX).rstrip("=")
        try:
            key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        except ValueError:
            key = b""
        if not key or not secret.startswith(STANDARD_PREFIX):
            raise ValueError("The standard format needs a secret that is 'whsec_' followed by base64.")
        return key

    def signature(self, key: bytes, message_id: str, timestamp: str | None, body: bytes) -> str:
        digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode(errors="replace") + body, "sha256")
        return "v1," + base64.b64encode(digest).decode()


STANDARD, EVOKORE, AI_MEMORY = SCHEMES = _Standard(), Scheme(), _AiMemory()


def verify(
    body: bytes | str,
    headers: Mapping[str, str] | Any,
    secret: str | Iterable[str],
    *,
    tolerance: float = 300,
    require_timestamp: bool = True,
) -> dict[str, Any]:
    """Check a delivery in any of the signed formats, and return its parsed body.

    Args:
        body: The request's body, exactly as it arrived.
        headers: The request's headers, in any letter case: anything with `items()`.
        secret: The subscription's secret or, during a rotation, several.
        tolerance: How far the timestamp may be from now, in seconds, in either direction.
        require_timestamp: False also accepts a signature over the body alone (`sign_timestamp: false`).

    Raises:
        VerificationError: With the reason.
    """
    raw = body.encode(errors="replace") if isinstance(body, str) else bytes(body)
    found = {name.lower(): value.strip() for name, value in headers.items()}
    scheme = next((scheme for scheme in SCHEMES if scheme.signature_header.lower() in found), None)
    if scheme is None:
        raise VerificationError("The request has no signature header.")
    timestamp = found.get(scheme.time_header.lower())
    if timestamp is not None:
        _check_time(timestamp, tolerance)
    elif require_timestamp or scheme.needs_time:
        raise VerificationError(f"The {scheme.time_header} header is missing.")
    message_id = found.get(scheme.id_header.lower(), "")
    expected = [scheme.signature(key, message_id, timestamp, raw) for key in _keys(scheme, secret)]
    given = found[scheme.signature_header.lower()].split()
    if not any(is_same_secret(ours, theirs) for ours in expected for theirs in given):
        raise VerificationError("The signature does not match: the secret differs, or the body was changed.")
    try:
        parsed: dict[str, Any] = json.loads(raw)
    except ValueError:
        raise VerificationError("The body is signed, but it is not JSON.") from None
    return parsed


def _check_time(timestamp: str, tolerance: float) -> None:
    if not (timestamp.isascii() and timestamp.isdigit() and len(timestamp) < 20):
        raise VerificationError("The timestamp is not a number of seconds.")
    distance = abs(time.time() - int(timestamp))
    if distance > tolerance:
        raise VerificationError(f"The timestamp is {distance:.0f} s away from now; {tolerance:g} s are allowed.")


def _keys(scheme: Scheme, secret: str | Iterable[str]) -> list[bytes]:
    keys, reason = [], "No secret was given."
    for candidate in filter(None, [secret] if isinstance(secret, str) else secret or ()):
        try:
            keys.append(scheme.key(candidate))
        except ValueError as error:
            reason = str(error)
    if not keys:
        raise VerificationError(reason)
    return keys
