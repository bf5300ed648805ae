"""Lets a local client ask its own user for an approval, with `approvals.ask_in_client`."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import anyio
from mcp import MCPError

from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.json import Json
from mcp_hooks._util.logs import printable
from mcp_hooks.approvals.requests import Approvals
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.decision import Decision
from mcp_hooks.calls.outcomes import AskedForInput
from mcp_hooks.events.models import OWN_FILES_RULE
from mcp_hooks.protocol import eras
from mcp_hooks.protocol.eras import Context
from mcp_hooks.protocol.sdk_internals import request_channel
from mcp_hooks.store.tables.approvals import Approval
from mcp_hooks.tools.specs import AskInAnswer

DECIDED_BY = "client"
_QUESTION_KEY = "mcp-hooks-approval"
_TOOLS_QUESTION_KEY = "mcp-hooks-question"
_LONGEST_QUESTION = 16_000  # A client may cut a longer one, and its user would approve what they have not seen.


class McpWaitingClient:
    """The `WaitingClient` of one MCP request. `may_ask` says whether the config trusts this client to ask a person."""

    def __init__(self, ctx: Context, approvals: Approvals, *, may_ask: bool) -> None:
        self._ctx = ctx
        self._approvals = approvals
        self._may_ask = may_ask
        self._has_answered = False

    @property
    def wants_progress(self) -> bool:
        return (self._ctx.meta or {}).get("progress_token") is not None

    async def report(self, count: int, message: str) -> None:
        # Progress must rise, and the tool's own progress comes after ours, so our steps are tiny.
        await self._ctx.session.report_progress(count / 1e9, message=message)

    @contextmanager
    def asking(self, approval: Approval, decision: Decision) -> Iterator[AskedForInput | None]:
        is_allowed = self._may_ask and decision.rule != OWN_FILES_RULE and not self._has_answered
        question = _question(approval, decision) if is_allowed and self._can_ask() else None
        if question is None or len(question["message"]) > _LONGEST_QUESTION:
            yield None
        elif eras.is_modern(self._ctx):
            yield AskedForInput(_input_required(_QUESTION_KEY, question))
        else:
            asking = asyncio.create_task(self._ask_now(approval.id, question))
            try:
                yield None
            finally:
                asking.cancel()  # This also tells the client to take its question down.

    async def take_answer(self, call: Call) -> Call:
        """If the call comes back with its user's answer, apply that. Returns the call as the tool is to get it."""
        gate_result = call.earlier_gate_result
        if gate_result is None or call.is_continuation or gate_result.approval_id is None:
            return call
        other_fields = dict(call.other_fields)
        answer = other_fields.pop("inputResponses", {}).get(_QUESTION_KEY)
        self._has_answered = True
        if self._may_ask:
            await self._apply(gate_result.approval_id, answer)
        return replace(call, other_fields=other_fields)

    async def ask_for_tool(self, call: Call, seconds: float, message: str) -> bool:
        """Put a built-in tool's own question to the user. Anything but a yes within `seconds` is a no."""
        if not (self._may_ask and self._can_ask()) or len(message) > _LONGEST_QUESTION:
            return False
        answer = None
        if not eras.is_modern(self._ctx):
            with suppress(MCPError), anyio.move_on_after(seconds):
                answer = await request_channel(self._ctx).send_raw_request("elicitation/create", _form(message))
        elif call.is_continuation:
            answer = call.other_fields.get("inputResponses", {}).get(_TOOLS_QUESTION_KEY)
        else:
            raise AskInAnswer(_input_required(_TOOLS_QUESTION_KEY, _form(message)))
        return isinstance(answer, dict) and answer.get("action") == "accept"

    def _can_ask(self) -> bool:
        capabilities = self._ctx.session.client_capabilities
        elicitation = capabilities.elicitation if capabilities else None
        return elicitation is not None and (elicitation.form is not None or elicitation.url is None)

    async def _ask_now(self, approval_id: str, question: Json) -> None:
        with suppress(MCPError):  # The request stays open for a decision elsewhere.
            answer = await request_channel(self._ctx).send_raw_request("elicitation/create", question)
            await self._apply(approval_id, answer)

    async def _apply(self, approval_id: str, answer: Any) -> None:
        """`cancel` decides nothing. Nor does an answer to a request that was settled elsewhere meanwhile."""
        action = answer.get("action") if isinstance(answer, dict) else None
        if action in ("accept", "decline"):
            with suppress(HooksError):
                await self._approvals.decide(
                    approval_id, approve=action == "accept", by=DECIDED_BY, expected_status="pending"
                )


def _question(approval: Approval, decision: Decision) -> Json:
    why = f" {decision.reason}" if decision.reason else ""
    lines = [f"Allow {approval.tool} to run once? The rule '{decision.rule}' asks for approval.{why}", ""]
    if approval.ran_before_at:
        seconds = round(approval.requested_at - approval.ran_before_at)
        lines.insert(1, f"The same call already ran {seconds} s before this request.")
    for name, value in json.loads(approval.arguments).items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        # Later lines are indented, so that a value cannot pass for another argument.
        lines.append(f"{name}: {text}".replace("\n", "\n    "))
    return _form("\n".join(lines).rstrip())


def _form(message: str) -> Json:
    """A question with no fields, which the user accepts or declines."""
    return {"message": printable(message), "requestedSchema": {"type": "object", "properties": {}}}


def _input_required(key: str, question: Json) -> Json:
    return {
        "resultType": "input_required",
        "inputRequests": {key: {"method": "elicitation/create", "params": question}},
    }
