"""What the gate decides about a call, before any person is asked."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from mcp_hooks._util.rates import Rate
from mcp_hooks.config.models.rules import ACTIONS
from mcp_hooks.events.models import OWN_FILES_RULE

Action = Literal["allow", "require_approval", "deny", "hide"]

DEFAULT_RULE = "default"


class Limit(NamedTuple):
    """A rule's limit, as it applies to one caller."""

    key: str
    """Names the counter. It stays the same when the rule moves in the list, or its number is edited."""
    rate: Rate
    rule: str
    reason: str | None
    enforce: bool


@dataclass(frozen=True, slots=True)
class Decision:
    """An action, and the rule that it comes from."""

    action: Action
    rule: str = DEFAULT_RULE
    reason: str | None = None
    retry_after: float | None = None
    """For a denial that may pass by itself, the seconds to wait. 0 if that is not known."""
    is_plain: bool = True
    """False if doubt, only some of the values, or several rules led here. No grant covers such a call."""
    would_have: Action | None = None
    """What a rule with `enforce: false` would have decided."""
    would_have_rule: str | None = None
    limits: tuple[Limit, ...] = ()
    """The limits against which the call counts if it runs."""

    @property
    def denies(self) -> bool:
        return self.action in ("deny", "hide")

    def or_stricter(self, other: "Decision | None") -> "Decision":
        """The stricter of the two, or this one among equals. What is only noted for the record is kept."""
        if other is None:
            return self
        if other.action == self.action == "require_approval":
            # The guard on our own files must stay visible, because it limits who may answer.
            first = other if other.rule == OWN_FILES_RULE else self
            return replace(self, rule=first.rule, reason=first.reason, is_plain=False)
        if ACTIONS.index(other.action) <= ACTIONS.index(self.action):
            return self
        return replace(other, would_have=self.would_have, would_have_rule=self.would_have_rule, limits=self.limits)


def over_limit(limit: Limit, seconds: float) -> Decision:
    period = {1: "second", 60: "minute", 3600: "hour", 86400: "day"}.get(int(limit.rate.seconds), "period")
    reason = f"At most {limit.rate.most} such calls may run each {period}. {limit.reason or ''}".strip()
    return Decision("deny", limit.rule, reason, retry_after=seconds)
