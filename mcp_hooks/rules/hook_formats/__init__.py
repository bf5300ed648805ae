"""The formats that an outside hook may speak. Each module has `request` and `decision`."""

import json

from mcp_hooks._util.json import Json
from mcp_hooks.calls.decision import Action, Decision


class HookFailure(Exception):
    """A hook gave no clear answer. The message says why, and quotes neither the URL nor the reply."""


def read_object(reply: bytes) -> Json:
    try:
        answer = json.loads(reply)
    except (ValueError, RecursionError):
        answer = None
    if not isinstance(answer, dict):
        raise HookFailure("its answer is not a JSON object")
    return answer


def decision_from(action: Action, reason: object) -> Decision:
    if not isinstance(reason, str | None):
        raise HookFailure("the reason in its answer is not text")
    return Decision(action, reason=reason)
