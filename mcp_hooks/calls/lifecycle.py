"""The steps around a tool call, in their order: record, decide, wait for a person, run, redact, record."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from mcp_hooks._util.errors import describe
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.decision import Decision
from mcp_hooks.calls.outcomes import (
    AskedForInput,
    Cancelled,
    Denied,
    GateResult,
    Outcome,
    Ran,
    Refusal,
    StillWaiting,
    Threw,
)
from mcp_hooks.calls.recorder import CallRecorder
from mcp_hooks.calls.results import ResultRedactor
from mcp_hooks.calls.steps import Decider, Wait, Waiter, WaitingClient
from mcp_hooks.events.models import OWN_FILES_RULE

Execute = Callable[[Call], Awaitable[Ran]]


@dataclass(slots=True)
class CallProgress:
    """A call on its way through the gate. It is filled in step by step, so that a cancelled call's event has it too."""

    call: Call
    decision: Decision | None = None
    wait: Wait | None = None
    refusal: Refusal | AskedForInput | None = None
    """Set if the call does not run now."""
    is_left_to_client: bool = False
    """Whether the client is to ask its own user, so that the call was approved if it runs at all."""
    adopted_approval: GateResult | None = None
    """The approval that a person gave when an agent's hook reported the call."""

    def gate_result(self) -> GateResult:
        decision, wait = self.decision, self.wait
        if self.call.earlier_gate_result and self.call.is_continuation and not self.refusal:
            return self.call.earlier_gate_result
        if decision is None:
            return GateResult()
        gate_result = GateResult("allowed", decision.rule, decision.would_have, decision.would_have_rule)
        if isinstance(self.refusal, Denied):
            gate_result = replace(gate_result, decision="denied")
        elif isinstance(self.refusal, StillWaiting) or (wait and decision.action != "allow"):
            gate_result = replace(gate_result, decision="approved" if wait and wait.is_approved else "waiting")
        elif self.is_left_to_client:
            gate_result = replace(gate_result, decision="approved")
        elif self.adopted_approval:
            return self.adopted_approval
        return (
            replace(gate_result, waited_ms=wait.milliseconds(), approval_id=wait.approval_id) if wait else gate_result
        )


class Lifecycle:
    """Takes a call through its steps. `run` does them all; `begin` and `finish` are for a call that runs elsewhere."""

    def __init__(self, recorder: CallRecorder, gate: Decider, approval_wait: Waiter, results: ResultRedactor) -> None:
        self._recorder = recorder
        self._gate = gate
        self._approval_wait = approval_wait
        self._results = results

    async def run(
        self, call: Call, execute: Execute, client: WaitingClient | None = None
    ) -> tuple[Ran | Refusal, GateResult]:
        progress = await self.begin(call, client)
        gate_result = progress.gate_result()
        if progress.refusal:
            return progress.refusal, gate_result
        try:
            outcome = await self._execute(call, execute)
            outcome = await self._results.redacted(call, outcome)
        except BaseException as error:
            await self._record_failure(progress, error)
            raise
        await self.finish(call, gate_result, outcome)
        return outcome, gate_result

    async def begin(
        self,
        call: Call,
        client: WaitingClient | None = None,
        *,
        wait_until: float = math.inf,
        client_asks: bool = False,
    ) -> CallProgress:
        """The steps before the tool. Without a `refusal`, the call may run now. A refusal is already on record.

        No wait for a person goes past `wait_until`, on the monotonic clock. With `client_asks`, the client can put
        the question to its own user instead.
        """
        progress = CallProgress(call)
        try:
            await self._record_and_decide(progress, client, wait_until, client_asks)
        except BaseException as error:
            await self._record_failure(progress, error)
            raise
        if progress.refusal:
            await self.finish(call, progress.gate_result(), progress.refusal)
        return progress

    async def finish(self, call: Call, gate_result: GateResult, outcome: Outcome) -> None:
        """The step after the tool. It returns once the outcome is committed, so that the answer comes after that."""
        await self._recorder.finished(call, gate_result, outcome)

    async def reject(self, call: Call, reason: str, code: int | None = None) -> None:
        """Record a call that is malformed or names no tool. There is nothing to decide, and it never runs."""
        self._recorder.started(call)
        await self.finish(call, GateResult(), Threw(reason, code=code))

    async def record_unchecked(self, call: Call, outcome: Outcome) -> None:
        """Record a call that has run elsewhere without our being asked. Its outcome has no decision."""
        self._recorder.started(call)
        await self._gate.note_run(call)
        await self.finish(call, GateResult(), outcome)

    async def _record_and_decide(
        self, progress: CallProgress, client: WaitingClient | None, wait_until: float, client_asks: bool
    ) -> None:
        call = progress.call
        if call.earlier_gate_result is None and call.handoff is None:
            progress.decision = await self._recorder.started_or_denied(call)
        progress.decision = progress.decision or await self._gate.decide(call)
        progress.adopted_approval = _adoptable_approval(call, progress.decision)
        is_approved = call.is_continuation or progress.adopted_approval is not None
        needs_person = progress.decision.action == "require_approval" and not is_approved
        if needs_person and client_asks and progress.decision.rule != OWN_FILES_RULE:
            progress.is_left_to_client = True
        elif needs_person:
            progress.wait = Wait(call, progress.decision, latest_end=wait_until)
            if call.earlier_gate_result:  # The wait began in an earlier round, whose answer asked the client's user.
                progress.wait.waited_before_ms = call.milliseconds()
            progress.refusal = await self._approval_wait.wait(progress.wait, client)
            progress.decision = progress.wait.decision
        if not (progress.refusal or progress.decision.denies):
            progress.decision = await self._gate.let_through(call, progress.decision)
        if progress.decision.denies:
            progress.refusal = _denial(call, progress.decision)

    async def _execute(self, call: Call, execute: Execute) -> Ran:
        try:
            return await execute(call)
        except Exception as error:
            if not self._results.covers(call):
                raise
            return Threw(describe(error))  # If it were raised, its text could reach the client unmasked.

    async def _record_failure(self, progress: CallProgress, error: BaseException) -> None:
        if isinstance(error, asyncio.CancelledError):  # A cancelled task cannot wait for the commit.
            self._recorder.finished(progress.call, progress.gate_result(), Cancelled())
        elif isinstance(error, Exception):
            await self.finish(progress.call, progress.gate_result(), Threw(describe(error)))


def _adoptable_approval(call: Call, decision: Decision) -> GateResult | None:
    """A person who was not told that a call names our own files has not approved that."""
    approval = call.handoff.approval if call.handoff else None
    if approval and decision.rule == OWN_FILES_RULE and approval.rule != OWN_FILES_RULE:
        return None
    return approval


def _denial(call: Call, decision: Decision) -> Denied:
    """Tells the model the rule's reason, and whether trying again can help."""
    reason = f" {decision.reason.strip()}" if decision.reason else ""
    reason += "." if reason and reason[-1] not in ".!?" else ""
    if decision.retry_after is None:
        advice = "It did not run, and will not if repeated."
    elif decision.retry_after:
        advice = f"It did not run. Try again in {math.ceil(decision.retry_after)} s."
    else:
        advice = "It did not run. Trying again later may help."
    return Denied(f"{call.tool} is denied by the operator's permissions.{reason} {advice}")
