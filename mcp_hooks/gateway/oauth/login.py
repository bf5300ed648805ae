"""One remote server's login, as a running proxy sees it. Nothing here opens a browser or waits for a person.

The SDK's OAuth package is imported only once there are tokens to send, or client credentials to get some with.
"""

import asyncio
import re
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.tasks import until_beat
from mcp_hooks.config import LiveConfig
from mcp_hooks.config.models.config_file import ServerEntry
from mcp_hooks.gateway.oauth.errors import LoginError, LoginNeeded
from mcp_hooks.operations.logins import Logins, LoginState, Wanted

if TYPE_CHECKING:
    import httpx2

    from mcp_hooks.gateway.oauth.sdk_client import StoredAuth

_WAITING_POLL_SECONDS = 1
_SETTLED_POLL_SECONDS = 5
_NOTE_AGAIN_SECONDS = 10


class Login:
    """Gives one upstream's requests their token, records that a login is needed, and notices a login or a logout."""

    def __init__(self, name: str, entry: ServerEntry, config: LiveConfig, logins: Logins) -> None:
        self.refusal: str | None = None
        """The error of the last request on this connection that had no usable token."""
        self.is_needed = False
        """Whether a request on this connection was refused for lack of a person's login."""
        self.is_lost = False
        """Whether the login with which this connection was made has ended."""
        self._name = name
        self._entry = entry
        self._url = entry.url or ""
        self._config = config
        self._logins = logins
        self._state = LoginState()
        self._stamp: str | None = None
        """Identifies the login with which this connection was made, to detect a later login or logout."""
        self._is_connected = False
        self._auth: StoredAuth | None = None
        self._noted: tuple[Wanted | None, float] = (None, 0)

    async def before_connecting(self) -> None:
        await self._logins.until_open()
        await self._read_state()
        self._stamp = self._state.stamp
        self.forget_refusals()

    def forget_refusals(self) -> None:
        self.refusal, self.is_needed, self.is_lost = None, False, False

    async def after_connecting(self) -> None:
        self._is_connected = True
        await self._read_state()
        wanted = self._state.wanted
        if wanted and not (wanted.is_partial or self.is_needed or self._entry.has_client_credentials):
            with suppress(StoreError):
                await self._logins.clear_wanted(self._url)

    async def until_changed(self) -> None:
        """Return once a login or a logout has happened since this connection was begun, or its login has ended."""
        while self._state.stamp == self._stamp and not (self.is_lost and self._is_connected):
            await asyncio.sleep(until_beat(_WAITING_POLL_SECONDS if self.is_needed else _SETTLED_POLL_SECONDS))
            await self._read_state()

    def after_disconnecting(self) -> None:
        self._is_connected = False

    def auth(self) -> "httpx2.Auth | None":
        """The httpx2 auth that adds the token to a request, or None while there is no login."""
        if not (self._state.has_tokens or self._entry.has_client_credentials):
            return None
        if self._auth is None:
            from mcp_hooks.gateway.oauth.sdk_client import StoredAuth

            self._auth = StoredAuth(self._entry, self._logins, self._config)
        return self._auth

    def is_asked_for(self, response: "httpx2.Response") -> bool:
        """Whether a response to a request without a token asks for OAuth, and not for a better API key."""
        header = response.headers.get("www-authenticate", "").lower()
        if response.status_code != 401:
            return response.status_code == 403 and "insufficient_scope" in header
        is_bearer = re.search(r"\bbearer\b", header) is not None
        return "resource_metadata" in header or self._entry.oauth is not None or (is_bearer and not self._entry.headers)

    async def auth_after_refusal(self, response: "httpx2.Response") -> "httpx2.Auth":
        """Look for a login that was made a moment ago. Raises LoginNeeded if there is none."""
        await self._read_state()
        if auth := self.auth():
            return auth
        from mcp_hooks.gateway.oauth.sdk_client import challenge_of

        reason = "Its stored one was made with another secret key." if self._state.has_foreign_tokens else ""
        raise LoginNeeded(reason, challenge_of(response, self._url), ends_login=False)

    async def explain(self, error: LoginError) -> str:
        """The error for the model. A need for a login is also stored, for `login`, `check` and the console."""
        if not isinstance(error, LoginNeeded):
            self.refusal = f"The server '{self._name}' has no usable token. {error}"
            return self.refusal
        await self._note(error)
        sentences = [f"The server '{self._name}' needs a login.", str(error)]
        sentences.append(f"A person must run: {self._logins.command('login', self._name)}")
        self.refusal, self.is_needed = " ".join(filter(None, sentences)), True
        self.is_lost |= error.ends_login
        return self.refusal

    @property
    def hint(self) -> str:
        """Advice for a refusal that does not say whether the server uses OAuth."""
        return f"If it uses OAuth, run: {self._logins.command('login', self._name)}"

    async def _note(self, error: LoginNeeded) -> None:
        oauth, is_wrapped = self._entry.oauth, self._config.current.command_line.wrap
        wanted = Wanted(
            name=self._name,
            url=self._url,
            oauth=oauth.model_dump(exclude_defaults=True) if oauth and is_wrapped else None,
            is_wrapped=is_wrapped,
            reason=str(error),
            challenge=error.challenge,
            is_partial=self._is_connected and not error.ends_login,
        )
        if wanted != self._noted[0] or time.monotonic() > self._noted[1] or not self._state.wanted:
            with suppress(StoreError):
                await self._logins.note_wanted(wanted, self._state.stamp)
                self._noted = wanted, time.monotonic() + _NOTE_AGAIN_SECONDS

    async def _read_state(self) -> None:
        with suppress(StoreError):  # During a database outage, keep the state that was last read.
            state = await self._logins.state(self._url)
            if state.stamp != self._state.stamp:  # A new login may be with another provider.
                self._auth = None
            self._state = state
