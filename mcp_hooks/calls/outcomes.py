"""The ways in which a call, or one round of it, can end."""

from dataclasses import dataclass
from typing import Literal

from mcp_hooks._util.json import Json


@dataclass(frozen=True, slots=True)
class Returned:
    """The tool gave a result, which may be an error result."""

    result: Json
    error: str | None = None
    """The text of an error result."""
    is_unknown: bool = False
    """Whether the result does not tell how the work ended, as the handle of a task does not."""


@dataclass(frozen=True, slots=True)
class Threw:
    """The tool, or the way to it, failed."""

    error: str
    answer: Json | Exception | None = None
    """What the client gets: a result, or an exception to raise."""
    code: int | None = None
    """The code of the JSON-RPC error that the client gets, if it gets one."""


@dataclass(frozen=True, slots=True)
class AskedForInput:
    """The tool has questions for the client. The call is not over, and goes on in a later round."""

    result: Json


@dataclass(frozen=True, slots=True)
class Cancelled:
    """The client gave up before there was an answer."""


@dataclass(frozen=True, slots=True)
class Denied:
    """The call did not run, and was refused by a rule, by a person, or because it could not be checked."""

    message: str


@dataclass(frozen=True, slots=True)
class StillWaiting:
    """The call did not run, because no person has approved it. A repeat of it may."""

    message: str


@dataclass(frozen=True, slots=True)
class GateResult:
    """How a call got past the gate, or why it did not. These fields go into its outcome's event."""

    decision: Literal["allowed", "approved", "denied", "waiting"] | None = None
    """None for a call that ended before there was a decision."""
    rule: str | None = None
    would_have: str | None = None
    would_have_rule: str | None = None
    waited_ms: int | None = None
    approval_id: str | None = None


Ran = Returned | Threw | AskedForInput
Refusal = Denied | StillWaiting
Outcome = Ran | Refusal | Cancelled
