"""Who is asking, and which events are theirs."""

from collections.abc import Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import NamedTuple

LOCAL = "local"
OIDC_PREFIX = "oidc:"
"""Starts the name of each caller from the identity provider. With `http.oidc`, no other name may start so."""
OPERATOR_OWNER = ""
"""The owner name of the config's subscribers. No token or agent can have this name."""
FROM_CLI = "cli:"
SOURCE_PREFIX = "source:"
"""With a source's name, the owner of its events. Like those of `emit`, they are no caller's, and not every caller's."""


@dataclass(frozen=True, slots=True)
class Caller:
    """Who makes a call or owns a subscription: a token's holder, a named agent, `local`, or the operator."""

    name: str
    """The name under which the caller's subscriptions, approvals and events are stored."""
    label: str | None = None
    """The label shown as `agent_id`. A client may have chosen the label itself, so it does not prove identity."""
    admin: bool = False
    has_token: bool = False
    roles: tuple[str, ...] = field(default=(), compare=False)
    project: str | None = None
    """For a local conversation, the project in which it began."""
    every_project: bool = False
    """Whether the caller reads its events of all projects, as `subscriptions.scope` can allow."""
    sources: tuple[str, ...] = field(default=(), compare=False)
    """The names of the sources that are shared with the caller."""
    credential: str | None = field(default=None, compare=False, repr=False)
    """Identifies how our HTTP server let the caller in, so that a config edit can withdraw it. None elsewhere."""

    @property
    def sees_config(self) -> bool:
        return self.admin or (self.name == LOCAL and not self.has_token)

    @property
    def is_kept_to_project(self) -> bool:
        """A caller that is kept to its project and has none, such as `local` over HTTP, reads no project's events."""
        return not (self.every_project or self.has_token or self.admin)

    @property
    def readable_owners(self) -> list[str]:
        return [self.name, *([] if self.has_token else [FROM_CLI]), *(SOURCE_PREFIX + each for each in self.sources)]

    def with_sources(self, shares: Mapping[str, Collection[str]]) -> "Caller":
        """`shares` has, for each source, the projects and callers that may read its events."""
        own = {"*", self.name, self.project}
        return (
            replace(self, sources=tuple(name for name, share in shares.items() if not own.isdisjoint(share)))
            if shares
            else self
        )

    def receives(self, owner: str | None, project: str | None) -> bool:
        """Whether the caller may read an event with this owner and project. `store.log.readable_by` is the SQL form."""
        is_own = owner is None or self.admin or owner == self.name or owner in self.readable_owners
        return is_own and (project is None or project == self.project or not self.is_kept_to_project)


OPERATOR = Caller(OPERATOR_OWNER, admin=True)
"""A person at the CLI or the console, who may see and change everything."""

current_caller: ContextVar[Caller | None] = ContextVar("current_caller", default=None)
"""The caller whose tool call is running. Events emitted during the call belong to this caller."""


class InConversation(NamedTuple):
    """The conversation of a running tool call."""

    id: str
    agent: str | None = None
    """The coding agent, if its hooks reported the call."""


current_conversation: ContextVar[InConversation | None] = ContextVar("current_conversation", default=None)


def calling() -> Caller:
    """The caller, for code that runs only inside a tool call."""
    caller = current_caller.get()
    assert caller is not None
    return caller
