"""What a coding agent's hook reports and what it is told, in a form that is the same for every client."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from mcp_hooks._util.json import Json
from mcp_hooks.events.models import InputReason

Stage = Literal["before", "after", "start", "end", "turn_start", "turn_end", "question", "idle", "other"]
"""Before or after a tool; the start or end of a session, or of a turn; a prompt of the client's own; a sign that the
agent has stopped without finishing its turn; or an event that is none of ours."""


@dataclass(frozen=True, kw_only=True)
class HookReport:
    """One firing of a client's hook."""

    client: str
    stage: Stage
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
    asks: InputReason | None = None
    """What the client's user is asked for: at a prompt, or before a tool whose work is to ask."""
    words: str | None = field(default=None, repr=False)
    """The question, or at a turn's end the agent's last words or its error."""
    has_failed: bool = False
    has_subagents_at_work: bool = False
    transcript: str | None = None
    hook: "HookProcess | None" = None
    """None for a hook that comes over HTTP."""


@dataclass(frozen=True)
class HookProcess:
    """One run of the hook's command, on this machine."""

    started_at: float
    can_wait: bool = False
    """Whether the client goes on while the hook runs, so that the hook can stay until there is something to say."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Those that the client's own command needs."""
    parent_pid: int | None = None


@dataclass(frozen=True)
class HookAnswer:
    """`none` is no objection, which leaves the client's own permissions as they are.

    `tell` passes `reason` on to the model. `again` has a waiting hook ask again. `allow` answers a prompt.
    """

    action: Literal["none", "deny", "ask", "allow", "tell", "again"] = "none"
    reason: str = ""
