"""One tool call. What is recorded, what is decided and what runs are all read from the same `Call`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from mcp_hooks._util.json import Json
from mcp_hooks.calls.outcomes import GateResult
from mcp_hooks.events.callers import Caller
from mcp_hooks.events.models import Source

_WAITING = ("timeout", "timeout_ms", "yield_time_ms", "block_until_ms", "initial_wait", "max_output_tokens")
_REMARKS = {
    "shell": ("description", "explanation", "goal", "justification", *_WAITING),
    "read": ("description", "explanation"),
    "write": ("description", "explanation"),
}
"""By kind, the arguments of an agent's own tool that cannot change what it does. A model words them anew each time."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    """Where a call goes. It is resolved once, and whoever runs calls subclasses it to hold the server or function."""

    source: Source
    server: str | None = None
    name_at_server: str | None = None
    """The tool's own name at that server, without our prefix."""
    definition: Json = field(default_factory=dict, repr=False)
    """The tool as its server lists it. Empty if it is not listed."""
    uncut_name: str | None = None
    """The name that the tool has with the default `max_tool_name_length`, so that a lower limit defeats no rule."""
    folders: tuple[str, ...] = ()
    """The folders from which the server may start a relative path, as far as its entry shows."""
    kind: str | None = None
    """For an agent's own tool, what sort of thing it does: `shell`, `read`, `write` and so on."""
    other_names: tuple[str, ...] = ()
    """For an MCP tool that an agent's hook reports, the names that it may have at its server."""
    likely_servers: tuple[str, ...] = ()
    """Names that the server may have apart from the client's. They are guesses, so no rule allows by them."""
    may_reach_proxy: bool = False
    """Whether one of those names is one that our proxy offers, which would then judge the call again."""

    @property
    def alias(self) -> str | None:
        """`<server>_<original name>`, which rules match whatever name the tool is offered under."""
        return f"{self.server}_{self.name_at_server}" if self.server else None


@dataclass(frozen=True, slots=True)
class HookHandoff:
    """What an agent's hook has already done for a call that now reaches the proxy. It has recorded `tool_call` too."""

    counted_limits: Sequence[str]
    """The keys of the limits that have counted the call."""
    first_runs: Sequence[str]
    """The names that are in the conversation's history only through this call, which does not come after itself."""
    approval: GateResult | None = None
    """Set if a person approved the call."""
    agent: str | None = None
    """The coding agent whose hook on this machine reported the call."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """A request to run a tool. It cannot change between its check and its run."""

    tool: str
    """The name that the caller used."""
    arguments: Json = field(repr=False)
    shown_arguments: Json = field(repr=False)
    """The arguments for events, in which those that the tool declares private are marked as hidden."""
    caller: Caller
    conversation: str
    route: Route
    cwd: str | None = None
    """The folder that the caller works in, where that is known."""
    paths: tuple[str, ...] = ()
    """For an agent's own tool, the files that it names."""
    subagent: str | None = None
    """Set if the client says that a subagent made the call, and not the conversation's main agent."""
    is_local: bool = True
    """False if the call's paths are another machine's, so that our file system says nothing about them."""
    handoff: HookHandoff | None = None
    other_fields: Json = field(default_factory=dict, repr=False)
    """The rest of the request, such as `_meta`, which the tool gets as it came."""
    request_id: str | int | None = None
    """The JSON-RPC id of the client's request."""
    id: str = field(default_factory=lambda: str(uuid4()))
    started_at: float = field(default_factory=time.time)
    earlier_gate_result: GateResult | None = None
    """For a later round of a call that asked its client for input, how its first round was let through."""
    names: tuple[str, ...] = field(init=False, repr=False)
    """The names by which a rule, or another part of the config, can mean this call's tool."""

    certain_names: tuple[str, ...] = field(init=False, repr=False)
    """Those of `names` that rest on no guess, and by which a rule can allow the call."""

    def __post_init__(self) -> None:
        route = self.route
        certain = tuple(dict.fromkeys(filter(None, (self.tool, route.alias, route.uncut_name, *route.other_names))))
        likely = [f"{server}_{route.name_at_server}" for server in route.likely_servers]
        object.__setattr__(self, "certain_names", certain)
        object.__setattr__(self, "names", (*certain, *likely))

    @property
    def is_continuation(self) -> bool:
        """Whether an earlier round was let through. A round that only asked for approval was not."""
        return self.earlier_gate_result is not None and self.earlier_gate_result.decision != "waiting"

    @property
    def identity(self) -> tuple[Any, ...]:
        """What must be equal for two calls of one caller to be the same call."""
        route = self.route
        if route.source == "agent":
            remarks = _REMARKS.get(route.kind or "", ())
            arguments = {name: value for name, value in self.arguments.items() if name not in remarks}
            # Where the project is not known, only the conversation keeps an approval from crossing projects.
            return "agent", self.tool, arguments, self.cwd or self.conversation
        # The usual names already say which of a server's tools is meant, and stored approvals were hashed that way.
        is_renamed = route.server is not None and self.tool not in (route.name_at_server, route.alias)
        return route.server, self.tool, self.arguments, *([route.name_at_server] if is_renamed else [])

    def milliseconds(self) -> int:
        """How long ago the call arrived."""
        return max(0, round((time.time() - self.started_at) * 1000))
