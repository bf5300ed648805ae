"""The params of the MCP Events extension's requests."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from mcp_hooks._util import times
from mcp_hooks.store import cursors
from mcp_hooks.subscriptions.options import Match, Options, Pattern

Milliseconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_DAY_MS = 86_400_000


class Arguments(BaseModel):
    """The subscription filters."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    match: Match = Field(default={}, description='Fields of the data to values or globs, such as {"tool": "fs_*"}.')
    namespace_filter: Pattern | None = Field(default=None, description="Only this namespace: a name or a glob.")
    agent_filter: Pattern | None = Field(default=None, description="Only this agent_id: a name or a glob.")


class Choice(BaseModel):
    """The params that every request has: which events, and from where in the log."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)

    name: str
    arguments: Arguments | None = None
    cursor: str | None = None
    max_age_ms: Milliseconds | None = None

    def options(self) -> Options:
        arguments: dict[str, Any] = dict(self.arguments or Arguments())
        return Options(events=[self.name], **arguments)

    def position(self) -> cursors.Cursor | None:
        return cursors.parse(self.cursor)

    def since(self) -> float | None:
        """`maxAgeMs` bounds a replay, and without a cursor there is none."""
        return times.now() - self.max_age_ms / 1000 if self.cursor and self.max_age_ms is not None else None


class Poll(Choice):
    """The params of `events/poll`."""

    max_events: int | None = Field(default=None, ge=1)


class Stream(Choice):
    """The params of `events/stream`."""

    heartbeat_ms: Milliseconds | None = None

    def granted_heartbeat_ms(self) -> int:
        return 30_000 if self.heartbeat_ms is None else int(min(max(self.heartbeat_ms, 100), 60_000))


class Destination(BaseModel):
    """Where a webhook subscription's events go, and the secret that signs them."""

    model_config = ConfigDict(defer_build=True)

    mode: str = "webhook"
    url: str
    secret: str = ""


class Webhook(Choice):
    """The params of `events/subscribe` and `events/unsubscribe`."""

    delivery: Destination
    ttl_ms: float | None = Field(default=_DAY_MS, allow_inf_nan=False)
    """An explicit null asks for no expiry."""

    def expires_at(self) -> float | None:
        return None if self.ttl_ms is None else times.now() + int(min(max(self.ttl_ms, 1000), 30 * _DAY_MS)) / 1000
