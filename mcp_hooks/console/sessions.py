"""Who is logged in. A session is a sealed cookie, so every process that has the secret key accepts it."""

import secrets
import time
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response

from mcp_hooks.auth.tokens import OurToken
from mcp_hooks.config import LiveConfig
from mcp_hooks.config.models.config_file import Http
from mcp_hooks.operations.spent_keys import SpentKeys
from mcp_hooks.store.vault import Vault

SESSION_SECONDS = 12 * 3600


@dataclass(frozen=True)
class Session:
    """One login to the console."""

    name: str
    """The token's name, or `console` after a login by link."""
    proof: str | None
    """A keyed hash of the token's entry or of `http.oidc`, so that changing or removing that ends the session."""
    csrf: str
    expires_at: float
    is_admin: bool = True
    """False for an approver, who reaches only the approvals."""


class Sessions:
    """Reads and writes the console's cookies."""

    def __init__(self, config: LiveConfig, vault: Vault, spent: SpentKeys) -> None:
        self._spent = spent
        self._config = config
        self._vault = vault
        # Browsers share cookies among a host's ports, where other projects may have consoles.
        self._suffix = self._vault.digest("cookie")[:8]

    @property
    def _http(self) -> Http:
        return self._config.current.settings.http

    async def of(self, request: Request) -> Session | None:
        session = self.in_cookie(request)
        return None if session is None or await self._spent.has(f"session {session.csrf}") else session

    def in_cookie(self, request: Request) -> Session | None:
        """It may have been logged out, which only the database can tell."""
        fields = self.read(request, "session")
        session = Session(**fields) if isinstance(fields, dict) else None
        valid = session and session.expires_at > time.time() and session.proof in (None, self._proof(session.name))
        return session if valid else None

    async def end(self, request: Request, response: Response, session: Session) -> None:
        """Log out. The database remembers that, so every process refuses a copy of the cookie."""
        await self._spent.spend_surely(f"session {session.csrf}", SESSION_SECONDS)
        self.write(request, response, "session", None)

    async def is_first_sending(self, request: Request, fields: dict[str, Any]) -> bool:
        """Whether this form of this rendering of a page arrives for the first time, at any process."""
        if "once" not in fields:
            return True
        return await self._spent.spend(f"form {request.scope['path']!r} {sorted(fields.items())}", SESSION_SECONDS)

    def begin(self, request: Request, response: Response, token: OurToken | None) -> None:
        """Log in the holder of `token`, or without one the person who opened the printed link."""
        csrf, expires_at = secrets.token_urlsafe(24), time.time() + SESSION_SECONDS
        if token is None:
            session = Session("console", None, csrf, expires_at)
        else:
            # The provider vouches for a person's roles only for as long as the token lasts.
            expires_at = min(expires_at, token.expires_at or expires_at)
            session = Session(token.client_id, self._proof(token.client_id), csrf, expires_at, is_admin=token.admin)
        self.write(request, response, "session", asdict(session))

    def read(self, request: Request, name: str) -> Any:
        """Read a cookie.

        The encrypted value includes the cookie's name, so no other encrypted value can pass for it.
        """
        sealed = self._vault.unseal(request.cookies.get(f"{name}_{self._suffix}", ""))
        return sealed.get(f"cookie {name}") if isinstance(sealed, dict) else None

    def write(self, request: Request, response: Response, name: str, value: Any) -> None:
        """Set an encrypted cookie, or delete the cookie if `value` is None."""
        public = urlsplit(self._http.public_url or "")
        response.set_cookie(
            f"{name}_{self._suffix}",
            "" if value is None else self._vault.seal({f"cookie {name}": value}),
            max_age=0 if value is None else SESSION_SECONDS,
            path=f"{self._http.base_path}/console",
            secure=public.scheme == "https" and request.url.hostname == public.hostname,
            httponly=True,
            samesite="lax",  # A link from a chat should open logged in. Forms have their own token.
        )

    def is_own_origin(self, request: Request) -> bool:
        origin = request.headers.get("origin")
        ours = (request.headers.get("host"), urlsplit(self._http.public_url or "").netloc)
        return origin is None or urlsplit(origin).netloc in filter(None, ours)

    def _proof(self, name: str) -> str:
        if self._http.oidc and self._http.is_reserved(name):
            return self._vault.digest("oidc", self._http.oidc.credential())
        token = self._http.tokens.get(name)
        if token and token.only_approves:
            return self._vault.digest("approver", token.token)
        return self._vault.digest(token.token) if token and token.admin else ""
