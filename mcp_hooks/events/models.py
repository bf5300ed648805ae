"""One model for each built-in event type. Defining a model here adds the type everywhere."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

BUILT_IN: dict[str, type["Payload"]] = {}

POLL_TOOL = "memory_events_poll"
"""The poll tool's name.

Events about this tool are hidden from the tool and from listeners, or each poll would wake the next.
"""

QUESTIONS = ("approval_requested", "input_needed")
"""The events that ask a person for something, and are of no use once that is settled."""
OWN_FILES_RULE = "protect_config"
"""The `rule` of a call that names one of our own files or commands."""

Source = Literal["builtin", "native", "plugin", "proxied", "agent", "unknown"]
SOURCES = get_args(Source)
InputReason = Literal["permission", "question", "plan"]
AuthFailureReason = Literal[
    "unknown_token",
    "algorithm",
    "signature",
    "issuer",
    "audience",
    "expired",
    "not_yet_valid",
    "claims",
    "provider_unavailable",
]


def is_about_poll(data: Mapping[str, Any]) -> bool:
    """An agent's hook reports the tool with the client's prefix."""
    tool = data.get("tool")
    return isinstance(tool, str) and tool.endswith(POLL_TOOL)


class Common(BaseModel):
    """The fields that every event's data has."""

    model_config = ConfigDict(defer_build=True)

    session_id: str = Field(description="One for each start of the process.")
    cwd: str | None = Field(None, description="The working folder, on stdio and for an agent's hooks.")
    project: str | None = Field(None, description="The repository, or else the folder, where the conversation began.")
    agent_id: str | None = Field(None, description="The caller: a token's name, `MCP_HOOKS_AGENT_ID`, or a client's.")
    truncated: bool | None = Field(None, description="True if the event was cut to fit the limits.")


class Payload(BaseModel):
    """The data particular to one event type. A field that is None is left out."""

    model_config = ConfigDict(defer_build=True)

    event: ClassVar[str]
    shared: ClassVar[bool] = False
    """Whether every caller receives the event, and not only the caller who caused it."""
    for_operator: ClassVar[bool] = False
    """Whether only the operator and admins receive the event."""

    def __init_subclass__(cls, event: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if event:
            cls.event = event
            BUILT_IN[event] = cls


class _ForOperator(Payload):
    """An event that only the operator and admins receive."""

    for_operator: ClassVar[bool] = True


class _Shared(Payload):
    """An event that every caller receives."""

    shared: ClassVar[bool] = True


class _AboutTool(Payload):
    """An event about one call of a tool."""

    tool: str
    server: str | None = Field(default=None, description="The upstream server, if the tool is proxied.")
    conversation_id: str | None = Field(
        default=None, description="The same for one caller's calls that belong together."
    )


class _AboutCall(_AboutTool):
    """An event that also says what sort of call it is, so that a filter needs no other event."""

    kind: str | None = Field(default=None, description="For an agent's own tool, what sort of thing it does.")
    paths: list[str] | None = Field(default=None, description="For an agent's own tool, the files that it names.")
    subagent: str | None = Field(default=None, description="The subagent that made the call: its type, `:` and its id.")


class _CallOutcome(_AboutCall):
    """An event that ends a call, and says what the gate made of it."""

    decision: Literal["allowed", "approved", "denied", "waiting"] | None = Field(
        default=None, description="Missing if the call ended before a decision, as a malformed one does."
    )
    rule: str | None = Field(default=None, description="The name of the rule that decided, or `default`.")
    would_have: str | None = Field(default=None, description="The action of a rule with `enforce: false` that applied.")
    would_have_rule: str | None = Field(default=None, description="That rule's name.")
    waited_ms: int | None = Field(default=None, description="The part of `duration_ms` spent waiting for a person.")
    approval_id: str | None = None
    request_id: str | None = Field(default=None, description="The JSON-RPC id of the client's request, as text.")
    traceparent: str | None = Field(default=None, description="The W3C trace context in the request's `_meta`.")


class _AboutApproval(_AboutTool):
    """An event about a request for approval."""

    call_id: str | None = Field(default=None, description="The call that asked or, once granted, the call that runs.")
    rule: str | None = Field(default=None, description="The rule that asked for approval.")
    reason: str | None = Field(default=None, description="The reason that the person gave, or else the rule's.")


class ToolCall(_AboutCall, event="tool_call"):
    """A tool was called. Sent once for each call, before any check."""

    source: Source
    arguments: dict[str, Any]
    call_id: str


class ToolResult(_CallOutcome, event="tool_result"):
    """A call returned or was cancelled. Its content is sent only for the tools under `results.record`."""

    call_id: str
    duration_ms: int
    is_error: bool
    error: str | None = None
    cancelled: bool = False
    outcome_unknown: bool | None = Field(
        default=None, description="True if the client or the server did not tell how it ended."
    )
    result: dict[str, Any] | str | None = Field(default=None, description="Redacted, and cut to 16 KiB.")


class ToolError(_CallOutcome, event="tool_error"):
    """A call threw, was denied, was malformed or named no tool. A result with `isError` is a `tool_result`."""

    arguments: dict[str, Any]
    error: str
    call_id: str
    duration_ms: int
    is_error: Literal[True] = True
    error_code: int | None = Field(default=None, description="The JSON-RPC error's code, if the client got one.")


class _Read(Payload):
    """An event about a request for content, which is not itself sent."""

    server: str | None = Field(default=None, description="The upstream server that offers it.")
    conversation_id: str
    duration_ms: int
    is_error: bool


class ResourceRead(_Read, event="resource_read"):
    """A client read a resource, or tried to."""

    uri: str
    error: str | None = None


class PromptGet(_Read, event="prompt_get"):
    """A client got a prompt, or tried to."""

    prompt: str
    arguments: dict[str, Any]
    # Fields are redacted in their order, and an error may quote the secrets among the arguments.
    error: str | None = None


class SessionStart(_Shared, event="session_start"):
    """The server is ready."""

    transport: str
    host: str | None = None
    port: int | None = None


class SessionEnd(_Shared, event="session_end"):
    """The server is stopping."""

    transport: str
    reason: Literal["shutdown", "stdin_closed"]


class _ConversationEdge(Payload):
    """An event about a coding agent's session."""

    conversation_id: str = Field(description="The agent's own id for its session.")
    client: str = Field(description="The agent, as it is named to `mcp-hooks hook`.")


class ConversationStart(_ConversationEdge, event="conversation_start"):
    """A coding agent's hook reported that a session began or was resumed."""


class ConversationEnd(_ConversationEdge, event="conversation_end"):
    """A coding agent's hook reported that a session ended."""


class TurnStart(_ConversationEdge, event="turn_start"):
    """A coding agent began to work on a prompt. The prompt itself is never recorded."""


class TurnEnd(_ConversationEdge, event="turn_end"):
    """A coding agent and its subagents stopped working. A turn that its user interrupts has no such event."""

    status: Literal["finished", "failed"]
    duration_ms: int | None = Field(default=None, description="Missing if no hook reported the turn's start.")
    message: str | None = Field(
        default=None, description="The agent's last words or its error, cut to 1,000 characters."
    )


class InputNeeded(_ConversationEdge, event="input_needed"):
    """A coding agent waits at a prompt of its own."""

    reason: InputReason
    summary: str = Field(description="The command, the file, the question or the plan, cut to 1,000 characters.")
    approval_id: str | None = Field(default=None, description="The request that answers the prompt, if there is one.")


class ApprovalRequested(_AboutApproval, _AboutCall, event="approval_requested"):
    """A call waits until a person decides."""

    tokenPrefix: str = Field(description="The id's first 8 characters and `...`. It grants nothing.")
    approval_id: str
    arguments: dict[str, Any]
    expires_at: str
    approval_url: str | None = Field(default=None, description="The console's page, with `http.public_url`.")
    ran_before_at: str | None = Field(default=None, description="When the same call ran, if in the last ten minutes.")


class ApprovalOutcome(_AboutApproval):
    """An event that says how a request for approval ended."""

    approval_id: str
    decided_by: str | None = None
    grant_id: str | None = Field(default=None, description="The grant that came with the approval, or stood in for it.")


class ApprovalGranted(ApprovalOutcome, event="approval_granted"):
    """An approved call is about to run."""


class ApprovalDenied(ApprovalOutcome, event="approval_denied"):
    """A person refused a call that needed approval."""


class ApprovalExpired(ApprovalOutcome, event="approval_expired"):
    """A request was not decided in time or is no longer needed, or an approval was not used in time."""


class GrantCreated(ApprovalOutcome, event="grant_created"):
    """A person allowed a tool under one rule for one conversation, for a while."""

    expires_at: str


class GrantRevoked(ApprovalOutcome, event="grant_revoked"):
    """A person ended a grant before its time."""


class PluginLoaded(_Shared, event="plugin_loaded"):
    """A plugin was loaded."""

    plugin: str
    version: str
    toolCount: int
    resourceCount: int


class PluginUnloaded(_Shared, event="plugin_unloaded"):
    """A plugin was unloaded, before a reload."""

    plugin: str
    version: str


class PluginLoadError(_Shared, event="plugin_load_error"):
    """A plugin failed to load."""

    file: str
    error: str


class _Memory(_Shared):
    """An event about one memory."""

    memory_id: str
    namespace: str


class MemoryStore(_Memory, event="memory_store"):
    """A memory was stored or updated."""


class MemoryPromote(_Memory, event="memory_promote"):
    """A memory moved to a longer tier, or was cloned into an ancestor namespace."""

    mode: Literal["tier", "vertical"]
    tier: str | None = None
    to_namespace: str | None = None
    clone_id: str | None = None


class MemoryDelete(_Memory, event="memory_delete"):
    """A memory was deleted."""

    title: str
    tier: str


class MemoryLinkCreated(_Memory, event="memory_link_created"):
    """Two memories were linked. `memory_id` is the link's source."""

    target_id: str
    relation: str


class MemoryLinkInvalidated(MemoryLinkCreated, event="memory_link_invalidated"):
    """A link was marked as no longer true."""

    valid_until: str
    previous_valid_until: str | None = None


class MemoryConsolidated(_Memory, event="memory_consolidated"):
    """Several memories were replaced by one. `memory_id` is the new one."""

    source_ids: list[str]
    source_count: int


class ServerConnected(_Shared, event="server_connected"):
    """An upstream server is ready."""

    server: str
    reason: str


class ServerDisconnected(ServerConnected, event="server_disconnected"):
    """An upstream server died, lost its connection, failed to start, or was stopped by a config edit."""


class ConfigReloaded(_ForOperator, event="config_reloaded"):
    """A running process applied an edit of the config or its `.env`. Only the operator and admins receive it."""

    sections: list[str] = Field(description="The config's top-level keys that changed.")
    needs_restart: list[str] = Field(description="Settings that keep their old values until a restart.")


class ConfigRejected(_ForOperator, event="config_rejected"):
    """An edit, or one entry of it, was not applied. Only the operator and admins receive it."""

    reason: str


class AuthFailed(_ForOperator, event="auth_failed"):
    """An HTTP request's token was refused. At most one a minute for each reason, for the operator and admins."""

    reason: AuthFailureReason
    detail: str | None = Field(default=None, description="What to check. It never holds the token.")
    address: str | None = Field(default=None, description="Where the last of the requests came from.")
    count: int = Field(description="How many requests were refused for this reason since the previous such event.")


class ToolChanged(_ForOperator, event="tool_changed"):
    """An upstream server changed a tool's definition, or added a tool. Only the operator and admins receive it."""

    server: str
    tool: str = Field(description="The tool's own name at that server.")
    fields: list[str] = Field(description="The definition's keys that differ. For an added tool all, with `name`.")


class SubscriptionRequested(_ForOperator, event="subscription_requested"):
    """An agent's subscription is held until the operator allows it. Only the operator and admins receive it."""

    subscription_id: str
    host: str = Field(description="Where its events would go.")
    events: list[str] = Field(description="The names or globs of the events that it asks for.")


class DeliveryFailed(Payload, event="delivery_failed"):
    """A delivery was given up. It belongs to that subscription's owner, and is not sent to that subscription."""

    subscription_id: str
    event_type: str
    last_error: str


class SubscriptionFailing(Payload, event="subscription_failing"):
    """A receiver has only failed for 30 s. Like `delivery_failed`, it is the owner's, and skips that subscription."""

    subscription_id: str
    failed_for_seconds: int
    last_error: str
    pending_count: int


class SubscriptionRecovered(Payload, event="subscription_recovered"):
    """A receiver succeeded after `subscription_failing`. It goes to the same subscriptions as that event."""

    subscription_id: str
    failed_for_seconds: int


class Ping(Payload, event="ping"):
    """A test, sent only to the subscription that is tested."""
