"""A subscription as the running process knows it."""

import base64
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import httpx2
from pydantic import TypeAdapter

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.destinations import FORMATS, MCP_EVENTS
from mcp_hooks.destinations.base import Destination
from mcp_hooks.destinations.templates import Template
from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.events.filters import Filter
from mcp_hooks.net.guard import parse_url
from mcp_hooks.redaction.redactor import origin
from mcp_hooks.signatures import STANDARD_PREFIX
from mcp_hooks.store.tables.subscriptions import PAUSED_BY_OPERATOR
from mcp_hooks.store.vault import Vault
from mcp_hooks.subscriptions.options import Options

ROTATION_SECONDS = 24 * 3600
GONE = "the receiver answered 410 Gone"
"""The reason for a pause that ends when the URL is corrected."""


class PausedByOperator(HooksError):
    """The owner of a subscription tried to get around the operator's pause."""

    def __init__(self) -> None:
        super().__init__("The operator paused this subscription, and only the operator can resume, test or remove it.")


@dataclass(frozen=True)
class Endpoint:
    """A subscription's URL, headers and signing keys. The secrets that the keys came from are not kept."""

    url: str = field(repr=False)
    keys: Sequence[bytes] = field(default=(), repr=False)
    """Newest first."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    older_keys_until: float | None = None
    loopback: bool = False
    """Whether loopback was allowed when a caller subscribed."""
    template: Template | None = field(default=None, repr=False)
    has_standard_secret: bool = False
    """Whether a template is signed as `standard`, and not as `evokore`."""

    @cached_property
    def parsed(self) -> httpx2.URL:
        return parse_url(self.url)

    def below(self, path: str) -> "Endpoint":
        """The endpoint with `path` at the end of its URL's path. A query in `path` joins the URL's own."""
        path, _, query = path.partition("?")
        url = self.parsed
        if path:
            escaped_path = url.raw_path.decode().partition("?")[0]
            url = url.copy_with(path=escaped_path.rstrip("/") + path)
        return replace(self, url=str(url.copy_merge_params(query) if query else url))

    def signing_keys(self) -> Sequence[bytes]:
        return self.keys[:1] if self.older_keys_until and time.time() > self.older_keys_until else self.keys

    def rotated(self, key: bytes) -> "Endpoint":
        return replace(self, keys=[key, *self.keys[:1]], older_keys_until=time.time() + ROTATION_SECONDS)

    def to_json(self) -> dict[str, Any]:
        keys = [base64.b64encode(key).decode() for key in self.keys]
        rest: dict[str, Any] = {
            "headers": dict(self.headers),
            "older_keys_until": self.older_keys_until,
            "loopback": self.loopback,
        }
        if self.template:
            # Only the config has templates, and its endpoints are only hashed, so that a correction is noticed.
            rest["template"] = repr(self.template)
        return {"url": self.url, "keys": keys, **rest}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Endpoint":
        """Raises KeyError, TypeError or ValueError if the value is not one that `to_json` gave."""
        keys = [base64.b64decode(key) for key in value["keys"]]
        return _ENDPOINT.validate_python({**value, "keys": keys})


_ENDPOINT = TypeAdapter(Endpoint)


def target_of(url: str) -> str:
    """The scheme, host and port as the sender reads them, so that a person is shown the host that would be reached."""
    return origin(str(parse_url(url)))


def default_format(secret: str | None, otherwise: str) -> str:
    return "standard" if secret and secret.startswith(STANDARD_PREFIX) else otherwise


def derive_keys(wire_format: Destination, secrets: Sequence[str]) -> list[bytes]:
    try:
        return [wire_format.scheme.key(secret) for secret in secrets] if wire_format.scheme else []
    except ValueError as error:
        raise HooksError(str(error)) from None


@dataclass(frozen=True)
class Subscription:
    """One receiver's standing request for events: its options, endpoint, owner and state."""

    id: str
    kind: str
    """How the subscription was made: `config`, `tool` or `events`."""
    options: Options
    target: str
    """The URL's scheme and host, which may be shown."""
    endpoint: Endpoint | None
    owner: Caller = OPERATOR
    held: str | None = None
    """Why this process cannot send the subscription's deliveries, or None if it can."""
    paused: str | None = None
    awaits_operator: bool = False
    """Whether the subscription is held until the operator allows it."""
    matched_here: bool = True
    """False for a config subscriber that only another process declares, and for a row with unreadable options."""
    expires_at: float | None = None

    @cached_property
    def filter(self) -> Filter:
        return self.options.to_filter()

    @property
    def format_name(self) -> str:
        return "mcp-events" if self.kind == "events" else self.options.format or "standard"

    @property
    def format(self) -> Destination:
        return MCP_EVENTS if self.kind == "events" else FORMATS[self.format_name]

    @property
    def require_ack(self) -> bool:
        return self.format.require_ack if self.options.require_ack is None else self.options.require_ack

    @property
    def timeout(self) -> float:
        return self.options.timeout or self.format.manners.timeout

    @property
    def lapsed(self) -> bool:
        return self.expires_at is not None and self.expires_at <= times.now()

    @property
    def sendable(self) -> bool:
        return not (self.held or self.paused or self.lapsed)

    @property
    def is_stopped_by_operator(self) -> bool:
        """Whether nothing at all may be sent on the owner's behalf, not even a ping or a control message."""
        return self.awaits_operator or self.paused == PAUSED_BY_OPERATOR

    def refuse_if_paused_against(self, caller: Caller) -> None:
        if self.paused == PAUSED_BY_OPERATOR and caller != OPERATOR:
            raise PausedByOperator

    def columns(self, vault: Vault) -> dict[str, Any]:
        """The subscription as a database row, with its endpoint encrypted."""
        secret_half = self.endpoint.to_json() if self.endpoint else None
        return {
            "id": self.id,
            "kind": self.kind,
            "owner": self.owner.name,
            "has_token": int(self.owner.has_token),
            "project": self.owner.project,
            "options": self.options.to_stored(),
            "target": self.target,
            "endpoint": None if self.kind == "config" else vault.seal(secret_half),
            "fingerprint": vault.key_id + vault.digest(secret_half) if secret_half and self.kind == "config" else None,
            "expires_at": self.expires_at,
        }
