"""Verifies an access token of the identity provider."""

import time

import jwt

from mcp_hooks._util.json import Json
from mcp_hooks.auth.claims import caller_name, roles_in
from mcp_hooks.auth.provider_keys import ALGORITHMS, ProviderKeys, SigningKey
from mcp_hooks.auth.rejections import BadToken
from mcp_hooks.auth.tokens import OurToken
from mcp_hooks.config.models.oidc import Oidc

CLOCK_SKEW_SECONDS = 60
"""How far the provider's clock may be ahead. Expiry gets no such grace: a client that is refused early refreshes."""
_LATEST_EXPIRY = 2**40  # A later time does not fit in a timer.


async def verify(given: str, settings: Oidc, keys: ProviderKeys) -> OurToken:
    """Raises `BadToken`."""
    algorithm, key_id = _read_header(given)
    token = _verify_with_any(given, settings, keys.candidates(algorithm, key_id))
    if token is None:
        await keys.look_for_new_key()
        token = _verify_with_any(given, settings, keys.candidates(algorithm, key_id))
    if token:
        return token
    if keys.failure and not keys.candidates(algorithm, key_id):
        raise BadToken("provider_unavailable", keys.failure)
    raise BadToken("signature")


def _read_header(given: str) -> tuple[str, str | None]:
    """The algorithm and the key's id. A key or a URL in the header is never used, since a forger chooses those."""
    try:
        header = jwt.get_unverified_header(given)
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise BadToken("unknown_token", "It is neither one of http.tokens nor a JWT.") from None
    if header.get("alg") not in ALGORITHMS:
        raise BadToken("algorithm")
    return header["alg"], header.get("kid")


def _verify_with_any(given: str, settings: Oidc, candidates: list[SigningKey]) -> OurToken | None:
    """None if none of the keys signed the token."""
    for key in candidates:
        try:
            claims = _checked_claims(given, settings, key)
        except jwt.InvalidSignatureError:
            continue
        except jwt.PyJWTError as error:
            raise _explained(error, given) from None
        return _accepted(claims, settings, key)
    return None


def _checked_claims(given: str, settings: Oidc, key: SigningKey) -> Json:
    claims = jwt.decode(
        given,
        key.jwk,
        algorithms=[key.jwk.algorithm_name],
        issuer=settings.issuer,
        audience=settings.audience,
        leeway=CLOCK_SKEW_SECONDS,
        options={"require": ["exp", "iss", "aud"]},
    )
    if int(claims["exp"]) <= time.time():
        raise jwt.ExpiredSignatureError
    return claims


def _explained(error: jwt.PyJWTError, given: str) -> BadToken:
    """Turn PyJWT's error into ours. Claims are checked after the signature, so a quoted claim is authentic."""

    def quoted(claim: str) -> str:
        return f"Its '{claim}' is {jwt.decode(given, options={'verify_signature': False})[claim]!r}."

    match error:
        case jwt.ExpiredSignatureError():
            return BadToken("expired")
        case jwt.ImmatureSignatureError():
            return BadToken("not_yet_valid", "Compare this machine's clock with the provider's.")
        case jwt.InvalidIssuerError():
            return BadToken("issuer", quoted("iss"))
        case jwt.InvalidAudienceError():
            return BadToken("audience", quoted("aud"))
        case jwt.MissingRequiredClaimError():
            return BadToken("claims", f"It has no '{error.claim}'.")
    return BadToken("claims")


def _accepted(claims: Json, settings: Oidc, key: SigningKey) -> OurToken:
    roles = roles_in(claims, settings.roles_claim)
    is_admin = settings.admin_role in roles
    return OurToken(
        token="",
        client_id=caller_name(claims, settings.caller_claim),
        scopes=[],
        expires_at=min(int(claims["exp"]), _LATEST_EXPIRY),
        admin=is_admin,
        only_approves=settings.approver_role in roles and not is_admin,
        roles=roles,
        credential=settings.credential(),
        signed_by=key.fingerprint,
    )
