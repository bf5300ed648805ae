"""What a coding agent's hook reports and what it is told, in a form that is the same for every client."""

from dataclasses import dataclass, field
from typing import Literal

from mcp_hooks._util.json import Json

Stage = Literal["before", "after", "start", "end", "other"]


@dataclass(frozen=True, kw_only=True)
class HookReport:
    """One firing of a client's hook."""

    client: str
    stage: Stage
    """Before or after a tool, at the start or end of a session, or an event that is none of ours."""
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


@dataclass(frozen=True)
class HookAnswer:
    """`none` is no objection, which leaves the client's own permissions as they are."""

    action: Literal["none", "deny", "ask"] = "none"
    reason: str = ""
