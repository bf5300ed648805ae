"""Lets a built-in tool put a question to the person at a local client."""

from contextvars import ContextVar

from mcp_hooks._util.json_text import Json
from mcp_hooks.operations.subscriptions import AskUser

current_ask_user: ContextVar[AskUser | None] = ContextVar("current_ask_user", default=None)
"""Set during a built-in tool's call. The tool must have changed nothing when it asks, since it may be run again."""


class AskInAnswer(Exception):
    """Ends a round of the call with a question, for a client that can be asked only so. The tool then runs again."""

    def __init__(self, result: Json) -> None:
        self.result = result
