"""Claude Code's `PreToolUse` hook over HTTP, so that a service written for that product works unchanged."""

from mcp_hooks._util.json import Json
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.decision import Action, Decision
from mcp_hooks.rules.hook_formats import HookFailure, decision_from, read_object

_ACTIONS: dict[str, Action] = {"allow": "allow", "ask": "require_approval", "deny": "deny"}


def request(call: Call, tool: str, arguments: Json) -> Json:
    return {
        "hook_event_name": "PreToolUse",
        "session_id": call.conversation,
        "cwd": call.cwd or "",
        "tool_name": tool,
        "tool_input": arguments,
        "tool_use_id": call.id,
    }


def decision(reply: bytes) -> Decision | None:
    """None for an empty reply, which is no objection."""
    answer = read_object(reply) if reply.strip() else {}
    if not answer:
        return None
    if answer.get("continue") is False:
        return decision_from("deny", answer.get("stopReason"))
    if answer.get("decision") == "block":
        return decision_from("deny", answer.get("reason"))
    output = answer.get("hookSpecificOutput")
    if not isinstance(output, dict) or output.get("hookEventName", "PreToolUse") != "PreToolUse":
        raise HookFailure("its answer has no hookSpecificOutput for PreToolUse")
    word = output.get("permissionDecision")
    if not isinstance(word, str) or word not in _ACTIONS:
        raise HookFailure("its permissionDecision is not allow, ask or deny")
    # The service has agreed only to its own version of the call, and that version is not what would run.
    if word != "deny" and any(part.get("updatedInput") is not None for part in (answer, output)):
        raise HookFailure("its answer has updatedInput, but a hook cannot rewrite a call")
    return decision_from(_ACTIONS[word], output.get("permissionDecisionReason"))
