"""The Data API of Open Policy Agent."""

from mcp_hooks._util.json import Json
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.decision import Decision
from mcp_hooks.config.models.field_types import LEVELS
from mcp_hooks.rules.hook_formats import HookFailure, decision_from, read_object


def request(call: Call, tool: str, arguments: Json) -> Json:
    return {
        "input": {
            "tool": tool,
            "server": call.route.server,
            "caller": call.caller.name,
            "roles": list(call.caller.roles),
            "arguments": arguments,
            "kind": call.route.kind,
            "paths": list(call.paths),
            "cwd": call.cwd,
            "project": call.caller.project,
        }
    }


def decision(reply: bytes) -> Decision:
    answer = read_object(reply)
    if "result" not in answer:
        raise HookFailure("its answer has no result, which is how OPA answers for an undefined rule or a wrong path")
    result = answer["result"]
    if isinstance(result, bool):
        return Decision("allow" if result else "deny")
    if not isinstance(result, dict) or result.get("action") not in LEVELS:
        raise HookFailure("its result is not true, false or an object whose action is allow, require_approval or deny")
    # A further key may be a condition or a rewritten input, which would be ignored.
    if result["action"] != "deny" and result.keys() - {"action", "reason"}:
        raise HookFailure("its result has other keys than action and reason")
    return decision_from(result["action"], result.get("reason"))
