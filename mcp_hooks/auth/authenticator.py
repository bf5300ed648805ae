"""Decides whose token an HTTP request carries: one of `http.tokens`, or one from the identity provider."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response

from mcp_hooks._util.tasks import Bell, Tasks, background_jobs
from mcp_hooks.auth.rejections import BadToken, FailureReports, NoToken, OnlyForApprovals, Rejected
from mcp_hooks.auth.resource_metadata import challenge
from mcp_hooks.auth.tokens import OurToken, find_static_token
from mcp_hooks.config import Config, LiveConfig
from mcp_hooks.config.models.config_file import Http
from mcp_hooks.config.models.oidc import Oidc
from mcp_hooks.config.settings import ANONYMOUS
from mcp_hooks.eventlog.emitter import Emitter

if TYPE_CHECKING:
    from mcp_hooks.auth.provider_keys import ProviderKeys

_RETRY_AFTER_SECONDS = 5
_LONGEST_ADDRESS = 64  # A reverse proxy's `X-Forwarded-For` may stand in for the address, and is free text.


class Authenticator:
    """Checks bearer tokens against the current config. All routes of a listener share one instance."""

    def __init__(self, config: LiveConfig, emitter: Emitter) -> None:
        self._config = config
        self._failures = FailureReports(emitter.record)
        self._downloads = Tasks()
        self._edits = Bell()
        self._keys: ProviderKeys | None = None
        self._keys_source: tuple[str, str | None] | None = None
        self._withdrawal_listeners: list[Callable[[], None]] = []
        config.follow(self._follow_edit)

    @property
    def _http(self) -> Http:
        return self._config.current.settings.http

    @property
    def has_admin(self) -> bool:
        oidc = self._http.oidc
        return bool(oidc and oidc.admin_role) or any(entry.admin for entry in self._http.tokens.values())

    @property
    def has_approver(self) -> bool:
        oidc = self._http.oidc
        return bool(oidc and oidc.approver_role) or any(entry.only_approves for entry in self._http.tokens.values())

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with background_jobs() as jobs:
                jobs.start("follow the identity provider's keys", self._keep_keys_fresh)
                yield
        finally:
            await self._downloads.cancel()
            self._failures.close()

    async def admit(self, request: HTTPConnection) -> OurToken | None:
        """The token of a request to a route outside the console, or None if none is needed. Raises `Rejected`."""
        if not self._http.needs_token:
            return None
        token = await self.identify(request)
        if token.only_approves:
            raise OnlyForApprovals
        return token

    async def identify(self, request: HTTPConnection, typed: str | None = None) -> OurToken:
        """The token in the request's header, or else the one `typed` into a form. Raises `Rejected`."""
        given = (_bearer_token(request) if typed is None else typed).strip()
        if not given or not self._http.needs_token:
            raise NoToken
        try:
            while True:
                token = await self._verify(given)
                if self.still_accepts(token):  # Otherwise the config was edited while keys were being fetched.
                    return token
        except BadToken as failure:
            self._failures.note(failure, request.client.host[:_LONGEST_ADDRESS] if request.client else None)
            raise

    def refusal(self, request: HTTPConnection, rejected: Rejected) -> Response:
        if rejected.status != 401:
            retry = {"Retry-After": str(_RETRY_AFTER_SECONDS)} if rejected.status == 503 else None
            return JSONResponse({"error": str(rejected)}, rejected.status, retry)
        if oidc := self._http.oidc:
            message = f"{rejected} Send an access token from {oidc.issuer} as 'Authorization: Bearer <token>'."
        else:
            message = "Send one of the config's http.tokens as 'Authorization: Bearer <token>'."
        return JSONResponse({"error": message}, 401, {"WWW-Authenticate": challenge(request, self._http, rejected)})

    def still_accepts(self, token: OurToken | None) -> bool:
        """Whether a token is still valid, given config edits and signing keys that the provider has removed."""
        if not self._config.current.accepts_credential(token.credential if token else ANONYMOUS):
            return False
        signed_by = token.signed_by if token else None
        return signed_by is None or (self._keys is not None and self._keys.has(signed_by))

    def on_withdrawal(self, listener: Callable[[], None]) -> None:
        """Call `listener` whenever `still_accepts` may have become false for some token."""
        self._withdrawal_listeners.append(listener)

    async def _verify(self, given: str) -> OurToken:
        http = self._http
        if token := find_static_token(given, http.tokens):
            return token
        if http.oidc is None:
            raise BadToken("unknown_token")
        from mcp_hooks.auth.provider_tokens import verify  # Only a server with `http.oidc` pays for PyJWT.

        return await verify(given, http.oidc, self._keys_of(http.oidc))

    def _keys_of(self, oidc: Oidc) -> "ProviderKeys":
        """The issuer's key cache. It survives edits of other settings, which may happen while the provider is down."""
        source = oidc.issuer, oidc.jwks_uri
        if self._keys is None or source != self._keys_source:
            from mcp_hooks.auth.key_download import download_keys
            from mcp_hooks.auth.provider_keys import ProviderKeys

            async def download() -> list[Any]:
                return await download_keys(*source, self._config.current.network)

            self._keys, self._keys_source = ProviderKeys(download, self._downloads, self._tell_listeners), source
        return self._keys

    async def _keep_keys_fresh(self) -> None:
        while True:
            heard, oidc = self._edits.rings, self._http.oidc
            seconds_until_due = await self._keys_of(oidc).refresh_if_due() if oidc else None
            await self._edits.wait(heard, seconds_until_due)

    async def _follow_edit(self, previous: Config, config: Config) -> None:
        self._edits.ring()
        self._tell_listeners()

    def _tell_listeners(self) -> None:
        for listener in self._withdrawal_listeners:
            listener()


def _bearer_token(request: HTTPConnection) -> str:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return given if scheme.lower() == "bearer" else ""
