"""Reads the caller's name and roles from the claims of a verified token."""

from typing import Any

from mcp_hooks._util.json import Json
from mcp_hooks.auth.rejections import BadToken
from mcp_hooks.events.callers import OIDC_PREFIX

_LONGEST_NAME = 255
_SCOPE_CLAIMS = ("scope", "scp")


def claim_at(claims: Any, path: str) -> Any:
    """The claim with this name, or at this dotted path, or None.

    A name may itself hold dots, as `https://example.com/roles` does, so at each level the longest name wins.
    """
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    parents = [name for name in claims if path.startswith(f"{name}.")]
    if not parents:
        return None
    parent = max(parents, key=len)
    return claim_at(claims[parent], path.removeprefix(f"{parent}."))


def caller_name(claims: Json, claim: str) -> str:
    value = claim_at(claims, claim)
    if value is None:
        raise BadToken("claims", f"It has no '{claim}', which http.oidc.caller_claim names.")
    name = str(value) if _is_name(value) else ""
    if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise BadToken("claims", f"Its '{claim}' is not printable text of 1 to {_LONGEST_NAME} characters.")
    # Some providers let a person type in anyone's address.
    if claim == "email" and claims.get("email_verified") in (False, "false"):
        raise BadToken("claims", "Its 'email' is not verified.")
    return OIDC_PREFIX + name


def roles_in(claims: Json, claim: str) -> list[str]:
    """The token's roles. Unreadable roles reject the token, because a deny rule may apply to one of them."""
    value = claim_at(claims, claim)
    if value is None:
        # Entra ID, for one, leaves out a long list of groups, and only points to where the list is.
        if claim_at(claims.get("_claim_names"), claim) or (claim == "groups" and claims.get("hasgroups")):
            raise BadToken("claims", f"The provider left '{claim}' out of the token. Have it send fewer groups.")
        return []
    if isinstance(value, str):
        return value.split() if claim in _SCOPE_CLAIMS else [value] if value else []
    if not isinstance(value, list) or not all(map(_is_name, value)):
        raise BadToken("claims", f"Its '{claim}', which http.oidc.roles_claim names, is not a role or a list of roles.")
    return [str(role) for role in value]


def _is_name(value: object) -> bool:
    return isinstance(value, str | int) and not isinstance(value, bool)
