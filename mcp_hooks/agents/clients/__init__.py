"""Coding agents' own hooks: one module for each client reads its JSON, and writes the answer that it obeys."""

import json
from collections.abc import Awaitable, Callable

from mcp_hooks._util.json import Json
from mcp_hooks.agents.clients.base import CodingAgent, UnreadableHook
from mcp_hooks.agents.clients.claude_code import ClaudeCode
from mcp_hooks.agents.clients.codex import Codex
from mcp_hooks.agents.clients.copilot import Copilot
from mcp_hooks.agents.clients.cursor import Cursor
from mcp_hooks.agents.clients.gemini import Gemini
from mcp_hooks.agents.clients.vscode import VsCode
from mcp_hooks.agents.reports import HookAnswer, HookReport

CLIENTS: dict[str, CodingAgent] = {
    "claude-code": ClaudeCode(Cursor(), VsCode(), Copilot()),
    "codex": Codex(),
    "gemini": Gemini(),
    "cursor": Cursor(),
    "copilot": Copilot(VsCode()),
    "vscode": VsCode(Copilot()),
}
"""Each client, with the other clients that also run the hooks in its settings."""


async def respond(
    client: str,
    event: str | None,
    raw: bytes,
    handle: Callable[[HookReport], Awaitable[HookAnswer]],
    *,
    is_local: bool = True,
) -> bytes:
    """Answer one firing of a hook. `event` is the event's name, if it is known from elsewhere than the JSON.

    Clients run the tool when a hook crashes, so whatever goes wrong before a tool becomes a denial.
    """
    try:
        report = CLIENTS[client].read(_parse(raw), event, is_local=is_local)
        answer = HookAnswer() if report.stage == "other" else await handle(report)
        return _encode(CLIENTS[client].write(report, answer))
    except UnreadableHook as error:
        return refuse(client, event, raw, f"mcp-hooks cannot read this call. {error}")
    except Exception as error:
        from mcp_hooks._util.logs import log  # It is imported here, because a hook must start quickly.

        log.exception("A hook of %s could not be answered.", client)
        return refuse(client, event, raw, f"mcp-hooks failed while checking this call ({type(error).__name__}).")


def refuse(client: str, event: str | None, raw: bytes, reason: str) -> bytes:
    """The sender's denial, or nothing if the hook is known not to be before a tool. `raw` may be cut or empty."""
    try:
        payload = _parse(raw)
    except UnreadableHook:
        payload = {}
    sender = CLIENTS[client].sender_of(payload)
    return _encode(sender.denial(reason)) if sender.stage_of(payload, event) == "before" else b""


def names_no_hook(event: str | None, raw: bytes) -> bool:
    """Whether the input is readable and is plainly something else, such as a webhook that has the wrong URL."""
    try:
        return not event and _parse(raw).keys().isdisjoint(("hook_event_name", "tool_name", "toolName", "toolArgs"))
    except UnreadableHook:
        return False


def _parse(raw: bytes) -> Json:
    try:
        payload = json.loads(raw)
    except (ValueError, RecursionError):
        raise UnreadableHook("The hook's input is not JSON, or is nested too deeply.") from None
    if not isinstance(payload, dict):
        raise UnreadableHook("The hook's input is not a JSON object.")
    return payload


def _encode(answer: Json | None) -> bytes:
    return b"" if answer is None else json.dumps(answer).encode()
