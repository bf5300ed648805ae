"""The shape of `http.oidc`."""

import hashlib
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from mcp_hooks.config.models.field_types import Trimmed, Url
from mcp_hooks.config.models.rules import Names, StrictBlock
from mcp_hooks.net.guard import host_of, is_loopback_host, parse_url


def is_tamper_proof(url: str) -> bool:
    """Whether nobody on the network can change what is fetched from this URL."""
    parsed = parse_url(url)
    return parsed.scheme == "https" or is_loopback_host(host_of(parsed))


def _issuer(url: str) -> str:
    if "/.well-known/" in url:
        raise ValueError("must be the issuer as tokens name it, which is the part before /.well-known/")
    if "?" in url or "#" in url or parse_url(url).userinfo:
        raise ValueError("must have no query, fragment or password")
    return url


def _scopes(listed: list[str]) -> list[str]:
    scopes = " ".join(listed).split()
    if not all(scope.isascii() and scope.isprintable() and not {'"', "\\"} & set(scope) for scope in scopes):
        raise ValueError("a scope must be ASCII, without quotes or backslashes")
    return scopes


class Oidc(StrictBlock):
    """The identity provider whose access tokens are accepted. The tokens must be JWTs."""

    issuer: Annotated[Url, AfterValidator(_issuer)] = Field(description="Exactly as in the tokens' `iss`.")
    audience: Names = Field(min_length=1, description="A token's `aud` must name this, or one of these.")
    caller_claim: Trimmed = Field(default="sub", description="The caller's name is `oidc:` and this claim's value.")
    roles_claim: Trimmed = Field(default="roles", description="A claim's name, or a path such as `realm_access.roles`.")
    admin_role: Trimmed | None = Field(default=None, description="The role that makes its holder an admin.")
    approver_role: Trimmed | None = Field(
        default=None, description="The role whose holder may see and decide requests for approval, and nothing else."
    )
    scopes: Annotated[Names, AfterValidator(_scopes)] = Field(
        default=[], description="The scopes that clients are told to ask for. Tokens are not checked for them."
    )
    jwks_uri: Url | None = Field(default=None, description="Where the keys are. Default: as the issuer publishes.")

    @model_validator(mode="after")
    def _keys_arrive_safely(self) -> "Oidc":
        if not self.jwks_uri and not is_tamper_proof(self.issuer):
            raise ValueError("the issuer must use https, because the keys that tokens are checked with come from it")
        return self

    def credential(self) -> str:
        """A value that changes with every setting that decides who is let in, and with what rights."""
        return hashlib.sha256(self.model_dump_json(exclude={"scopes"}).encode()).hexdigest()
