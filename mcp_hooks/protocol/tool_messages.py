"""Reads `tools/call` requests and their results."""

from collections.abc import Mapping
from typing import Any

from mcp_hooks._util.json import Json, has_only_finite_numbers
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.outcomes import AskedForInput, Ran, Returned, Threw
from mcp_hooks.protocol.eras import asks_for_input
from mcp_hooks.protocol.lookalikes import TOOL_CALL, lookalike_key

NO_ID = "tools/call needs an id. It was sent as a notification, and did not run."


def request_fault(method: str, params: Mapping[str, Any]) -> str | None:
    """Return the reason to refuse a malformed or ambiguous tool call, or None if the request is sound."""
    if method != TOOL_CALL:
        return f"The method {method[:50]!r} is refused, because a server could take it for '{TOOL_CALL}'."
    arguments = params.get("arguments") or {}
    if not isinstance(params.get("name"), str) or not isinstance(arguments, dict):
        return "tools/call needs a name, and arguments that are an object."
    if not has_only_finite_numbers(arguments):
        return "The arguments hold NaN, or a number that is too large, such as 1e999. The call did not run."
    return lookalike_key(params)


def outcome_of(call: Call, result: Json) -> Ran:
    if asks_for_input(result):
        return AskedForInput(result)
    error = error_text(result)
    if error is None and _is_task_handle(result):
        return Returned(result, is_unknown=True)
    # Some servers answer a call of a tool that they do not have with an error result, and others with an error.
    return Threw(error, result) if error and call.route.source == "unknown" else Returned(result, error)


def _is_task_handle(result: Json) -> bool:
    """A call that is run as a task is answered at once, and its real result is fetched later."""
    task = result.get("task")
    return result.get("resultType") == "task" or (isinstance(task, dict) and "taskId" in task)


def error_result(message: str) -> Json:
    return {"content": [{"type": "text", "text": message}], "isError": True}


def error_text(result: Mapping[str, Any]) -> str | None:
    """The text of an error result, or None for any other result."""
    if not result.get("isError"):
        return None
    content = result.get("content")
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    return "\n".join(str(block["text"]) for block in blocks if "text" in block) or "The tool gave no error text."
