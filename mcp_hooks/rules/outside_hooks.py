"""Asks an outside service for a decision."""

import asyncio
import time
import uuid
from dataclasses import replace
from typing import Protocol

from mcp_hooks._util.json import Json, to_json
from mcp_hooks._util.logs import Throttle
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.decision import Decision
from mcp_hooks.calls.recorder import shown_name, shown_reason
from mcp_hooks.config import LiveConfig
from mcp_hooks.config.models.rules import Hook
from mcp_hooks.destinations.web import MAX_REPLY_BYTES
from mcp_hooks.net.connections import Connections
from mcp_hooks.net.guard import AddressRefused, parse_url
from mcp_hooks.net.network_faults import NetworkFault
from mcp_hooks.redaction.redactor import origin
from mcp_hooks.rules.hook_formats import HookFailure, claude_code, opa
from mcp_hooks.signatures import STANDARD


class HookFormat(Protocol):
    """A module of `hook_formats`."""

    def request(self, call: Call, tool: str, arguments: Json) -> Json:
        """The request's body. `tool` and `arguments` are the call's, as the service may see them."""

    def decision(self, reply: bytes) -> Decision | None:
        """Reads the body of a 2xx reply. Raises HookFailure."""


class _TooLarge(HookFailure):
    """The arguments do not fit in a redacted request, so asking again cannot help."""


_FORMATS: dict[str, HookFormat] = {"claude-code": claude_code, "opa": opa}


class OutsideHooks:
    """Asks the services that rules name."""

    def __init__(self, config: LiveConfig, connections: Connections) -> None:
        self._config = config
        self._connections = connections
        self._throttle = Throttle()

    async def ask(self, hook: Hook, call: Call) -> Decision | None:
        """None if the service has no objection. The rule's name is filled in by whoever asks."""
        try:
            async with asyncio.timeout(hook.timeout):
                reply = await self._post(hook, self._body(hook, call))
            answer = _FORMATS[hook.format].decision(reply)
        except TimeoutError:
            return self._failed(hook, HookFailure(f"it did not answer within {hook.timeout:g} s"))
        except (HookFailure, NetworkFault, AddressRefused) as failure:
            return self._failed(hook, failure)
        if answer is None:
            return None
        return replace(answer, reason=shown_reason(answer.reason, call, self._config.current.redactor))

    def _body(self, hook: Hook, call: Call) -> bytes:
        tool, arguments = call.tool, call.arguments
        if hook.redact:
            redactor = self._config.current.redactor
            redaction = redactor.for_tool(call.tool, call.route.server).begin()
            tool, arguments = shown_name(call, redactor), redaction.value(call.shown_arguments)
            if redaction.was_cut:
                raise _TooLarge("a call's arguments were too large to redact whole, so it was not asked")
        # A lone surrogate becomes its JSON escape, so that the service reads the very text that the tool would.
        return to_json(_FORMATS[hook.format].request(call, tool, arguments)).encode(errors="backslashreplace")

    async def _post(self, hook: Hook, body: bytes) -> bytes:
        headers = dict(hook.headers)
        if hook.secret:
            headers |= STANDARD.headers([STANDARD.key(hook.secret)], str(uuid.uuid4()), str(int(time.time())), body)
        request = self._connections.post(parse_url(hook.url), headers, body, trusted=True, timeout=hook.timeout)
        async with request as response:
            if not 200 <= response.status < 300:
                raise HookFailure(f"it answered HTTP {response.status}")
            reply = b""
            while chunk := await response.content.read(MAX_REPLY_BYTES):
                reply += chunk
                if len(reply) > MAX_REPLY_BYTES:
                    raise HookFailure(f"its answer is longer than {MAX_REPLY_BYTES // 1024} KiB")
            return reply

    def _failed(self, hook: Hook, failure: Exception) -> Decision:
        """The operator is told the cause. The model learns nothing about the service."""
        cause = str(failure).rstrip(".")
        message = f"The hook at {origin(hook.url)} failed: {cause}. Its on_failure is {hook.on_failure}."
        self._throttle.warn("hook_failed", f"{hook.url} {cause}", message)
        is_too_large = isinstance(failure, _TooLarge)
        if is_too_large:
            reason = "Its arguments are too large for the policy service to judge."
        else:
            reason = "The policy service gave no decision."
        may_pass = hook.on_failure == "deny" and not is_too_large
        return Decision(hook.on_failure, reason=reason, retry_after=0 if may_pass else None, is_plain=False)
