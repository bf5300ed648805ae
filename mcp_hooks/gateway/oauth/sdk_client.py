"""Sets up the SDK's OAuth client for one server: its settings, its store in our database, and its errors in our words.

OAuth requests use httpx2's defaults, as the server's own requests do, so both follow the same proxy and CA variables.
"""

import logging
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    AuthorizationServerMetadata,
    Challenge,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StoreKey,
    UserAuth,
    client_credentials,
)

from mcp_hooks._util.errors import StoreError, describe
from mcp_hooks.config import LiveConfig
from mcp_hooks.config.models.config_file import ServerEntry
from mcp_hooks.config.models.oauth import OAuth
from mcp_hooks.gateway.oauth.errors import LoginError, LoginNeeded
from mcp_hooks.operations.logins import TOKENS, Logins
from mcp_hooks.redaction.redactor import origin

_CLIENT_NAME = "mcp-hooks"
_USER = "operator"  # All callers share one login.
_ISSUER = "issuer"
_GOOGLE = "https://accounts.google.com"
_GOOGLES_OFFLINE_ACCESS = {"access_type": "offline", "prompt": "consent"}
"""Google has no `offline_access` scope. `access_type` asks for a refresh token, and `prompt` for one on every login."""
_TOKEN_SECONDS = 15
_CURES = {
    "insecure_server_url": "OAuth needs https, except on loopback.",
    "pkce_not_advertised": "If the provider has PKCE all the same, set oauth.assumePkce.",
    "resource_mismatch": "Check the server's url, or set oauth.resource.",
    "issuer_not_listed": "If the server has moved to another provider, set oauth.issuer, or log out first.",
    "iss_mismatch": "If you gave oauth.tokenUrl, set oauth.issuer too.",
    "client_rejected": "Check oauth.clientId and oauth.clientSecret.",
    "scope_not_granted": "Check oauth.scopes, and what the provider allows this client.",
}
_WHY_NEEDED = {
    "no_tokens": "",
    "no_refresh_token": "The last one has expired.",
    "token_rejected": "It no longer accepts the last one.",
    "settings_changed": "Its `oauth` settings are not those of the last one.",
}
# The SDK's advice names its own classes and arguments, which mean nothing to our users.
_SDK_ADVICE = re.compile(r"\. [^.]*\b(ServerSettings|allow_insecure_http|resource=).*")

# The SDK warns at every request while a provider is down, and each failure that matters is raised too.
logging.getLogger("mcp.client.oauth").setLevel(logging.ERROR)


class _Store:
    """Implements the SDK's `OAuthStore` on one server's rows of the `logins` table."""

    def __init__(self, logins: Logins, url: str) -> None:
        self._logins = logins
        self._url = url
        self._last_read: dict[str, str | None] = {}

    async def get(self, key: StoreKey, /) -> str | None:
        """Read a value. During a database outage, return the last one read, so that calls keep their token.

        That is safe with rotating refresh tokens, because the SDK must write its lock before it refreshes.
        """
        part = _part(key)
        try:
            self._last_read[part] = await self._logins.get(self._url, part)
        except StoreError:
            if part not in self._last_read:
                raise
        return self._last_read[part]

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        is_stored = await self._logins.compare_and_set(self._url, _part(key), expected, value, ttl)
        if is_stored:
            self._last_read[_part(key)] = value
        return is_stored


def _part(key: StoreKey) -> str:
    return TOKENS if key.kind == "tokens" else str(key)


class OAuthClient:
    """Makes the SDK's `UserAuth` for one server's entry."""

    def __init__(self, entry: ServerEntry, logins: Logins) -> None:
        self.oauth = entry.oauth or OAuth()
        self._url = entry.url or ""
        self._logins = logins
        self._store = _Store(logins, self._url)

    def without_client(self) -> UserAuth:
        """A `UserAuth` that can only read or delete the tokens, and needs no request to set up."""
        return self._user_auth(ServerSettings())

    async def configured(self, *, may_discover: bool = True) -> UserAuth:
        """A `UserAuth` with all of the entry's settings. With a client id, this may have to discover the provider."""
        oauth = self.oauth
        audience = {"audience": oauth.audience} if oauth.audience else {}
        with _checked_settings():
            settings = ServerSettings(
                issuer=oauth.issuer,
                resource=oauth.resource,
                scopes=oauth.scopes,
                # A fixed redirect URI is safe with one known provider, and the operator has registered exactly it.
                allow_fixed_redirect_uri=bool(oauth.clientId or oauth.callbackPort or oauth.redirectUri),
                authorization_params=audience,
                assume_pkce_support=oauth.assumePkce,
                token_timeout=_TOKEN_SECONDS,
            )
        if oauth.clientId and (issuer := await self._issuer(settings, may_discover)):
            with _checked_settings():
                settings = replace(settings, client=self._registered_client(oauth.clientId, issuer))
                if _GOOGLE in (origin(issuer), origin(oauth.authorizationUrl or issuer)):
                    settings = replace(settings, authorization_params=audience | _GOOGLES_OFFLINE_ACCESS)
                if oauth.needs_no_person:
                    scopes = oauth.scopes or []
                    settings = replace(settings, grant=client_credentials, scopes=scopes, token_params=audience)
        return self._user_auth(settings)

    async def _issuer(self, settings: ServerSettings, may_discover: bool) -> str | None:
        """The provider of the configured client.

        Unless the config names the provider, the server does so at first use. That answer is stored, so that
        the server cannot later have the client's secret sent elsewhere.
        """
        oauth = self.oauth
        if oauth.issuer or oauth.tokenUrl:
            return oauth.issuer or origin(oauth.tokenUrl or "")
        part = f"{_ISSUER}/{oauth.clientId}"
        while (issuer := await self._logins.get(self._url, part)) is None and may_discover:
            discovery = await self._user_auth(settings).discover()
            await self._logins.compare_and_set(self._url, part, None, discovery.authorization_server.issuer, None)
        return str(issuer) if issuer else None

    def _registered_client(self, client_id: str, issuer: str) -> RegisteredClient:
        oauth, metadata = self.oauth, None
        if oauth.tokenUrl:
            metadata = AuthorizationServerMetadata(
                issuer=issuer,
                token_endpoint=oauth.tokenUrl,
                authorization_endpoint=oauth.authorizationUrl,
                code_challenge_methods_supported=("S256",),
            )
        return RegisteredClient(issuer=issuer, client_id=client_id, client_secret=oauth.clientSecret, metadata=metadata)

    def _user_auth(self, settings: ServerSettings) -> UserAuth:
        with _checked_settings():
            app = OAuthApp(
                _CLIENT_NAME,
                store=self._store,
                client_metadata_url=self.oauth.clientMetadataUrl,
                server_settings={self._url: settings},
            )
        return app.auth(self._url, user_id=_USER)


class StoredAuth(httpx2.Auth):
    """Adds the stored login's token to each request, and refreshes it. Raises LoginError where that is not enough."""

    def __init__(self, entry: ServerEntry, logins: Logins, config: LiveConfig) -> None:
        self._client = OAuthClient(entry, logins)
        self._logins = logins
        self._config = config
        self._user_auth: UserAuth | None = None

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        try:
            self._user_auth = self._user_auth or await self._client.configured()
            async with aclosing(self._user_auth.async_auth_flow(request)) as flow:
                with self._logins.in_use():
                    request = await anext(flow)
                while True:
                    if token := request.headers.get("authorization", "").removeprefix("Bearer "):
                        self._config.current.redactor.learn(token)  # The server may quote the token in an answer.
                    response = yield request
                    try:
                        with self._logins.in_use():
                            request = await flow.asend(response)
                    except StopAsyncIteration:
                        return
        except AuthorizationRequiredError as error:
            raise await self._login_error(error) from None
        except OAuthError as error:
            if error.reason == "issuer_not_listed":  # After a logout, the provider may be discovered anew.
                self._user_auth = None
            raise LoginError(in_words(error)) from None
        except StoreError as error:
            raise LoginError(str(error)) from None

    async def _login_error(self, error: AuthorizationRequiredError) -> LoginError:
        challenge = error.challenge
        if self._client.oauth.needs_no_person:
            return LoginError(in_words(error))
        if not (challenge and challenge.insufficient_scope):
            refused = f"The provider refused to renew the last one{f' ({error.error_code})' * bool(error.error_code)}."
            reason = _WHY_NEEDED.get(error.reason, refused)
            return LoginNeeded(reason, challenge.params if challenge else None, ends_login=True)
        scopes = " ".join(challenge.scopes)[:200]
        try:
            tokens = await self._client.without_client().get_tokens()
        except OAuthError as failure:
            return LoginError(in_words(failure))
        if tokens and set(challenge.scopes) <= set(tokens.requested_scopes):
            lack = f"the scopes '{scopes}', which the login has already asked for" if scopes else "an unnamed scope"
            return LoginError(f"It refuses this request for lack of {lack}. {_CURES['scope_not_granted']}")
        return LoginNeeded(f"This request needs the scopes '{scopes}'.", challenge.params, ends_login=False)


def challenge_of(response: httpx2.Response, url: str) -> dict[str, str] | None:
    challenge = Challenge.from_response(response, url)
    return challenge.params if challenge else None


def in_words(error: OAuthError) -> str:
    """The SDK's error, with advice for our config. A provider's own description is left out: it may quote a secret."""
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"The provider {error.issuer} does not let clients register themselves. Register one there, with a "
            "redirect URI such as http://localhost:8976/callback, and set oauth.clientId and oauth.redirectUri."
        )
    sentence = _SDK_ADVICE.sub("", str(error))
    if error.reason in ("network_error", "store_failed", "application_error") and error.__cause__:
        sentence += f" ({describe(error.__cause__).rstrip('.')})"
    return f"{sentence}. {_CURES.get(error.reason, '')}".strip()


@contextmanager
def _checked_settings() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise LoginError(f"Its `oauth` settings do not fit together: {error}.") from None
