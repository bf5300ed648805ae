"""A bearer token that was accepted, and the static tokens of the config."""

from collections.abc import Mapping

from mcp.server.auth.provider import AccessToken

from mcp_hooks.config.models.config_file import Token
from mcp_hooks.signatures import is_same_secret


class OurToken(AccessToken):
    """An accepted token, in the form that the SDK carries with a request.

    `client_id` is the caller's name. `token` stays empty, so that no later step can pass the token on or store it.
    """

    admin: bool
    only_approves: bool
    roles: list[str]
    credential: str
    signed_by: str | None = None
    """For a token of the identity provider, the fingerprint of the key that signed the token."""

    @property
    def may_log_in(self) -> bool:
        """Whether the token opens the console: all of it for an admin, and the approvals for an approver."""
        return self.admin or self.only_approves


def find_static_token(given: str, entries: Mapping[str, Token]) -> OurToken | None:
    for name, entry in entries.items():
        if is_same_secret(entry.token, given):
            return OurToken(
                token="",
                client_id=name,
                scopes=[],
                admin=entry.admin,
                only_approves=entry.only_approves,
                roles=entry.roles,
                credential=entry.credential(name),
            )
    return None
