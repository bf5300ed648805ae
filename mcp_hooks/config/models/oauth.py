"""The shape of a server's `oauth` block."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mcp_hooks.config.models.field_types import Block, Text, Trimmed, Url, filled_in
from mcp_hooks.net.guard import parse_url


def _scopes(value: Any) -> Any:
    """Some clients write a list, and others one string."""
    given = [value] if isinstance(value, str) else value
    if not (isinstance(given, list) and all(isinstance(each, str) for each in given)):
        return value
    return " ".join(given).split()


def _scope(text: str) -> str:
    if not re.fullmatch(r"[!#-\[\]-~]+", text):
        raise ValueError("a scope is made of ASCII characters, without quotes or backslashes")
    return text


def _redirect_uri(text: str) -> str:
    if re.search(r"[{}#]", text):
        raise ValueError("must be a plain URL, without a placeholder or a fragment")
    return text


def _document_url(text: str) -> str:
    url = parse_url(text)
    if url.scheme != "https" or url.path == "/":
        raise ValueError("must be an https URL with a path")
    return text


class OAuth(Block):
    """How to log in to a remote server. Most servers need none of this."""

    enabled: bool = Field(default=True, description="False never sends a login's token, and never asks for one.")
    clientId: Text | None = Field(default=None, description="A client that you registered with the provider.")
    clientSecret: Annotated[Text, AfterValidator(filled_in)] | None = Field(default=None, repr=False)
    scopes: Annotated[list[Annotated[str, AfterValidator(_scope)]] | None, BeforeValidator(_scopes)] = Field(
        default=None, description="Instead of those that the server suggests."
    )
    grantType: Literal["authorization_code", "client_credentials"] = Field(
        default="authorization_code", description="`client_credentials` needs no person, and no login."
    )
    issuer: Url | None = Field(default=None, description="The provider, instead of the one that the server names.")
    authorizationUrl: Url | None = Field(default=None, description="With `tokenUrl`, for a provider without metadata.")
    tokenUrl: Url | None = None
    callbackPort: int | None = Field(
        default=None, ge=1, le=65535, description="Makes the redirect URI `http://localhost:PORT/callback`."
    )
    redirectUri: Annotated[Url, AfterValidator(_redirect_uri)] | None = None
    clientMetadataUrl: Annotated[Url, AfterValidator(_document_url)] | None = Field(
        default=None, description="Your Client ID Metadata Document, for providers that take one."
    )
    resource: Trimmed | None = Field(default=None, description="The `resource` to ask for, instead of the server's.")
    audience: Trimmed | None = Field(default=None, description="Sent as `audience`, which some providers want.")
    assumePkce: bool = Field(default=False, description="For a provider that has PKCE but does not advertise it.")

    @property
    def needs_no_person(self) -> bool:
        return self.grantType == "client_credentials"

    @model_validator(mode="after")
    def _keys_fit_together(self) -> "OAuth":
        self.clientId, self.clientSecret = self.clientId or None, self.clientSecret or None
        if self.needs_no_person and not (self.clientId and self.clientSecret):
            raise ValueError("client_credentials needs a clientId and a clientSecret")
        if not self.clientId and (self.clientSecret or self.tokenUrl):
            raise ValueError(f"{'clientSecret' if self.clientSecret else 'tokenUrl'} needs a clientId")
        if bool(self.authorizationUrl) != bool(self.tokenUrl) and not self.needs_no_person:
            raise ValueError("give both authorizationUrl and tokenUrl, or neither")
        return self
