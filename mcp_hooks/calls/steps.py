"""What the lifecycle needs of the two steps that it does not do itself: deciding, and waiting for a person."""

import math
import time
import uuid
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from mcp_hooks.calls.call import Call
from mcp_hooks.calls.decision import Decision
from mcp_hooks.calls.outcomes import AskedForInput, Refusal
from mcp_hooks.store.tables.approvals import Approval


class Decider(Protocol):
    """`rules/gate.py` is the one that is used."""

    async def decide(self, call: Call) -> Decision: ...

    async def let_through(self, call: Call, decision: Decision) -> Decision: ...

    async def note_run(self, call: Call) -> None: ...


class WaitingClient(Protocol):
    """The client whose call waits for a person."""

    @property
    def wants_progress(self) -> bool:
        """Whether the client asked for reports. If it did not, its call sleeps until there is news."""

    async def report(self, count: int, message: str) -> None:
        """Say that the call still waits. `count` rises from one report to the next."""

    def asking(self, approval: Approval, decision: Decision) -> AbstractContextManager[AskedForInput | None]:
        """Have the client ask its own user, if it may and can, until the block ends.

        A client that can be asked only in an answer gets the question as the call's outcome, and comes back.
        """


@dataclass(slots=True)
class Wait:
    """One call's wait for a person, as it stands."""

    call: Call
    decision: Decision
    """Made again whenever the config is edited during the wait."""
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    approval_id: str | None = None
    is_approved: bool = False
    started_at: float = field(default_factory=time.monotonic)
    ended_at: float | None = None
    waited_before_ms: int = 0
    latest_end: float = math.inf
    """When the client stops waiting for us, if that is known."""

    def milliseconds(self) -> int:
        return self.waited_before_ms + round(((self.ended_at or time.monotonic()) - self.started_at) * 1000)


class Waiter(Protocol):
    """`approvals/waiting.py` has the one that is used."""

    async def wait(self, wait: Wait, client: WaitingClient | None) -> Refusal | AskedForInput | None: ...
