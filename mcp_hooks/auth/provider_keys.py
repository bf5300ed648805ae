"""Caches the identity provider's signing keys, follows their rotation, and keeps them while the provider is down."""

import asyncio
import hashlib
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import jwt

from mcp_hooks._util.errors import describe
from mcp_hooks._util.logs import log
from mcp_hooks._util.tasks import Tasks

_RSA_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
ALGORITHMS = (*_RSA_ALGORITHMS, "ES256", "ES384", "ES512", "EdDSA")
"""Only public-key algorithms. With an HMAC, anyone who has read the published key could sign."""

REFRESH_SECONDS = 300
RETRY_SECONDS = 30
COOLDOWN_SECONDS = 5
"""Tokens that no known key verifies cause at most one download in this time."""
_FEWEST_RSA_BITS = 2048


@dataclass(frozen=True)
class SigningKey:
    """One public key, bound to one algorithm."""

    jwk: jwt.PyJWK
    fingerprint: str


class ProviderKeys:
    """The keys of the last successful download. A token with a cached key never waits for the provider."""

    def __init__(
        self,
        download: Callable[[], Awaitable[list[Any]]],
        tasks: Tasks,
        on_change: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._download = download
        self._tasks = tasks
        self._on_change = on_change
        self._clock = clock
        self._keys: list[SigningKey] = []
        self._running: asyncio.Task[None] | None = None
        self._refresh_at = self._cool_at = -math.inf
        self.failure: str | None = None
        """Why the last download failed, or None if it succeeded."""

    def candidates(self, algorithm: str, key_id: str | None) -> list[SigningKey]:
        """The keys that may have signed a token with this header."""
        fitting = [key for key in self._keys if key.jwk.algorithm_name == algorithm]
        return [key for key in fitting if key_id is None or key.jwk.key_id in (key_id, None)]

    def has(self, fingerprint: str) -> bool:
        return any(key.fingerprint == fingerprint for key in self._keys)

    async def refresh_if_due(self) -> float:
        """Returns the seconds until the next refresh is due."""
        if self._clock() >= self._refresh_at:
            await self._refresh()
        return self._refresh_at - self._clock()

    async def look_for_new_key(self) -> None:
        """Download the keys because a token matched none of them, at most once per `COOLDOWN_SECONDS`."""
        if self._running and not self._running.done():
            await self._refresh()
        elif self._clock() >= self._cool_at:
            self._cool_at = self._clock() + COOLDOWN_SECONDS
            await self._refresh()

    async def _refresh(self) -> None:
        """Everyone waits for the same download, which goes on if the request that began it is cancelled."""
        if self._running is None or self._running.done():
            self._running = self._tasks.start(self._replace_keys())
        await asyncio.shield(self._running)

    async def _replace_keys(self) -> None:
        try:
            keys = [key for entry in await self._download() for key in _signing_keys(entry)]
        except Exception as error:  # Whatever the provider sends, the known keys stay and the next try is paced.
            self._note_failure(describe(error))
        else:
            self._note_success(keys)

    def _note_failure(self, failure: str) -> None:
        if failure != self.failure:
            effect = "The keys from before stay in use." if self._keys else "Its tokens get 503 until they can be."
            message = "The identity provider's keys cannot be fetched. %s %s"
            log.warning(message, effect, failure, extra={"action": "provider_unavailable"})
        self.failure = failure
        self._refresh_at = self._clock() + RETRY_SECONDS

    def _note_success(self, keys: list[SigningKey]) -> None:
        is_first = self._refresh_at == -math.inf
        if not keys and (self._keys or self.failure or is_first):
            log.warning("The identity provider publishes no usable signing key, so all its tokens are refused.")
        elif self.failure or is_first:
            log.info("The identity provider's keys were fetched.", extra={"action": "provider_keys_fetched"})
        self._keys, self.failure = keys, None
        self._refresh_at = self._clock() + REFRESH_SECONDS
        self._on_change()


def _signing_keys(entry: Any) -> list[SigningKey]:
    """An entry of the key set, once for each algorithm that it may verify. An unusable entry gives none."""
    if not isinstance(entry, dict) or entry.get("use", "sig") != "sig":
        return []
    if "d" in entry:  # The private half was published, so anyone can sign with this key.
        return []
    is_rsa = entry.get("kty") == "RSA"
    # An RSA key need not name its algorithm. Other kinds of key have only one, which PyJWT works out.
    algorithms = _RSA_ALGORITHMS if is_rsa and "alg" not in entry else (None,)
    try:
        jwks = [jwt.PyJWK(entry, algorithm) for algorithm in algorithms]
    except Exception:  # PyJWT raises many kinds of error for a malformed entry, which must not spoil the others.
        return []
    if jwks[0].algorithm_name not in ALGORITHMS or (is_rsa and jwks[0].key.key_size < _FEWEST_RSA_BITS):
        return []
    public_numbers = [entry.get(name) for name in ("n", "e", "crv", "x", "y")]
    fingerprint = hashlib.sha256(repr(public_numbers).encode()).hexdigest()
    return [SigningKey(jwk, fingerprint) for jwk in jwks]
