"""Calls for an outside hook to judge, and its answers."""

from mcp_hooks.calls.call import Call, Route
from mcp_hooks.events.callers import Caller


def a_call(tool, **arguments):
    caller, route = Caller("ann", roles=("intern",)), Route(source="builtin", server="db", name_at_server=tool)
    return Call(tool=tool, arguments=arguments, shown_arguments=arguments, caller=caller, conversation="c", route=route)


def says(word, **more):
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": word, **more}}
