"""A subscription as the running process knows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.destinations import CONVERSATION, FORMATS, MCP_EVENTS
from mcp_hooks.destinations.base import Destination
from mcp_hooks.destinations.receiver import Endpoint, Receiver
from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.events.filters import Filter
from mcp_hooks.net.guard import parse_url
from mcp_hooks.redaction.redactor import origin
from mcp_hooks.signatures import STANDARD_PREFIX
from mcp_hooks.store.tables.subscriptions import PAUSED_BY_OPERATOR
from mcp_hooks.store.vault import Vault
from mcp_hooks.subscriptions.options import Options

_FORMAT_OF_KIND: dict[str, Destination] = {"events": MCP_EVENTS, "conversation": CONVERSATION}
GONE = "the receiver answered 410 Gone"
"""The reason for a pause that ends when the URL is corrected."""


class PausedByOperator(HooksError):
    """The owner of a subscription tried to get around the operator's pause."""

    def __init__(self) -> None:
        super().__init__("The operator paused this subscription, and only the operator can resume, test or remove it.")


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
    """How the subscription was made: `config`, `tool` or `events`, or `conversation` for the tool without a URL."""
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
    wait_seconds: float | None = None
    """For a subscriber that notifies a person, how long someone at the keyboard has to answer first."""
    approves: bool = False
    """Whether its messages have buttons that decide requests."""

    @cached_property
    def filter(self) -> Filter:
        return self.options.to_filter()

    @property
    def format_name(self) -> str:
        return (
            {"events": "mcp-events", "conversation": "conversation"}.get(self.kind) or self.options.format or "standard"
        )

    @property
    def format(self) -> Destination:
        return _FORMAT_OF_KIND.get(self.kind) or FORMATS[self.format_name]

    @property
    def conversation(self) -> str | None:
        return self.endpoint.conversation if self.endpoint else None

    @property
    def require_ack(self) -> bool:
        return self.format.require_ack if self.options.require_ack is None else self.options.require_ack

    @property
    def timeout(self) -> float:
        return self.options.timeout or self.format.defaults.timeout

    @property
    def lapsed(self) -> bool:
        return self.expires_at is not None and self.expires_at <= times.now()

    @property
    def is_active(self) -> bool:
        return not (self.held or self.paused or self.lapsed)

    @property
    def sendable(self) -> bool:
        return self.is_active and self.kind != "conversation"

    @property
    def is_stopped_by_operator(self) -> bool:
        """Whether nothing at all may be sent on the owner's behalf, not even a ping or a control message."""
        return self.awaits_operator or self.paused == PAUSED_BY_OPERATOR

    def receiver(self, may_send: Callable[[], bool] = lambda: True) -> Receiver:
        assert self.endpoint
        return Receiver(
            id=self.id,
            target=self.target,
            endpoint=self.endpoint,
            timeout=self.timeout,
            is_trusted=self.kind == "config",
            sign_timestamp=self.options.sign_timestamp,
            require_ack=self.require_ack,
            may_send=may_send,
        )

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
