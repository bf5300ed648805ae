"""What a destination is told about the receiver of a subscription."""

import base64
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import httpx2
from pydantic import TypeAdapter

from mcp_hooks.destinations.templates import Template
from mcp_hooks.net.guard import parse_url

ROTATION_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Endpoint:
    """A subscription's URL, headers and signing keys, or else its command or its conversation."""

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
    command: Sequence[str] = field(default=(), repr=False)
    folder: str | None = None
    """Where the command runs for an event that has no project."""
    conversation: str | None = None
    once: bool = False
    """Whether the conversation's subscription ends after one event."""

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
        if self.command:
            rest["command"] = list(self.command)
        if self.conversation:
            rest |= {"conversation": self.conversation, "once": self.once}
        return {"url": self.url, "keys": keys, **rest}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Endpoint":
        """Raises KeyError, TypeError or ValueError if the value is not one that `to_json` gave."""
        keys = [base64.b64decode(key) for key in value["keys"]]
        return _ENDPOINT.validate_python({**value, "keys": keys})


_ENDPOINT = TypeAdapter(Endpoint)


@dataclass(frozen=True, kw_only=True)
class Receiver:
    """Where one attempt goes, and the subscription's settings for it."""

    id: str
    target: str
    """The part of the address that may be shown."""
    endpoint: Endpoint
    timeout: float
    is_trusted: bool
    """Whether the operator chose the address, and not a model."""
    sign_timestamp: bool
    require_ack: bool
    may_send: Callable[[], bool]
    """To be asked just before sending. It says no once another worker may have taken over an ordered delivery."""
