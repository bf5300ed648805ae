"""Why a request to an upstream server got no token."""

from mcp_hooks._util.errors import HooksError


class LoginError(HooksError):
    """A request got no usable token. The message says why, and what to do."""


class LoginNeeded(LoginError):
    """The request can succeed only after a person logs in."""

    def __init__(self, reason: str, challenge: dict[str, str] | None, *, ends_login: bool) -> None:
        super().__init__(reason)
        self.challenge = challenge
        self.ends_login = ends_login
        """Whether the stored tokens are now of no use for any request."""
