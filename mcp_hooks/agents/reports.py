"""What a coding agent's hook reports and what it is told, in a form that is the same for every client."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from mcp_hooks._util.json import Json

Stage = Literal["before", "after", "start", "end", "idle", "other"]


@dataclass(frozen=True, kw_only=True)
class HookReport:
    """One firing of a client's hook."""

    client: str
    stage: Stage
    """Before or after a tool, at the start or end of a session, at a turn's end, or an event that is none of ours."""
    event: str | None = field(default=None, compare=False)
    """The client's own name for it."""
    session_id: str | None = None
    cwd: str | None = None
    tool: str = ""
    """The agent's own name for the tool."""
    arguments: Json = field(default_factory=dict, repr=False)
    tool_use_id: str | None = None
    kind: str = "other"
    """One of `shell`, `read`, `write`, `fetch`, `mcp` and `other`."""
    paths: tuple[str, ...] = ()
    """The files that the call names, also inside a patch, as they are written."""
    mcp_names: tuple[str, ...] = ()
    """For an MCP tool, each name that it may have at its server. Some clients join server and tool ambiguously."""
    server: str | None = None
    """For an MCP tool, the client's name for its server, where the hook gives that apart from the tool's name."""
    subagent: str | None = None
    fault: str | None = None
    """Before a tool, why the call cannot be judged as it is written. The model is told this."""
    result: Json | None = field(default=None, repr=False)
    error: str | None = None
    """After a tool, the text of its failure."""
    cancelled: bool = False
    outcome_unknown: bool = False
    """After a tool, whether the client keeps to itself how the tool's work ended."""
    can_ask: bool = False
    """Whether it is safe to have this client ask its own user about this call."""
    waiter: "Waiter | None" = None
    """At the end of a turn, what the hook's own process says about waking its agent."""


@dataclass(frozen=True)
class Waiter:
    """One run of the hook at the end of a turn."""

    started_at: float
    can_wait: bool
    """Whether the client runs the hook in the background, so that it can stay until an event comes."""
    variables: Mapping[str, str]
    """Those that the client's own command needs."""


@dataclass(frozen=True)
class HookAnswer:
    """`none` is no objection, which leaves the client's own permissions as they are.

    `tell` passes `reason` on to the model. `again` has a waiting hook ask again.
    """

    action: Literal["none", "deny", "ask", "tell", "again"] = "none"
    reason: str = ""
