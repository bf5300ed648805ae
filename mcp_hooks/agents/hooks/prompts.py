"""Makes a request for approval of a client's own prompt, so that it can be answered from elsewhere."""

import asyncio
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, replace

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.agents.clients import CLIENTS
from mcp_hooks.agents.hooks.call_rows import AgentCallRows
from mcp_hooks.agents.hooks.firings import Firing
from mcp_hooks.agents.hooks.news import WAIT_SECONDS
from mcp_hooks.agents.hooks.turns import Turns
from mcp_hooks.agents.reports import HookAnswer, HookProcess, HookReport
from mcp_hooks.approvals.ledger import GRANTED
from mcp_hooks.approvals.requests import Approvals, ApprovalSubject
from mcp_hooks.approvals.watcher import ApprovalWatcher
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.lifecycle import Lifecycle
from mcp_hooks.calls.outcomes import Denied, GateResult
from mcp_hooks.calls.recorder import described, shown_name
from mcp_hooks.config import LiveConfig
from mcp_hooks.delivery.inbox import Inbox
from mcp_hooks.events.models import OWN_FILES_RULE
from mcp_hooks.rules.protect_config.own_files import OwnFiles
from mcp_hooks.store.engine.database import Database
from mcp_hooks.store.tables import approvals
from mcp_hooks.store.tables.agent_calls import AgentCall, State
from mcp_hooks.store.tables.approvals import PROMPT, Approval
from mcp_hooks.store.vault import Vault

_LONGEST_SECONDS = 86400 - 60
"""A request lasts as long as its prompt, or until just before the client ends the hook."""
_JUST_DECIDED_SECONDS = 10
_LEAVE_IT = HookAnswer()


class Prompts:
    """The prompt stays up, and the first answer wins. Whatever goes wrong here leaves it to the keyboard."""

    def __init__(
        self,
        *,
        config: LiveConfig,
        database: Database,
        vault: Vault,
        approvals: Approvals,
        watcher: ApprovalWatcher,
        inbox: Inbox,
        lifecycle: Lifecycle,
        rows: AgentCallRows,
        turns: Turns,
    ) -> None:
        self._config = config
        self._database = database
        self._vault = vault
        self._approvals = approvals
        self._watcher = watcher
        self._inbox = inbox
        self._lifecycle = lifecycle
        self._rows = rows
        self._turns = turns

    async def answer(self, report: HookReport, call: Call) -> HookAnswer:
        hook = report.hook
        # A subagent in the background shows its prompt only once the hook has ended, as other clients always do.
        if hook and report.tool and CLIENTS[report.client].shows_prompt_beside_hook:
            if not hook.can_wait:
                return _LEAVE_IT  # There is no terminal, and so no prompt.
            if report.asks == "permission" and not report.subagent:
                return await self._answer_from_elsewhere(report, call, hook)
        await self._turns.note(report, call)
        return _LEAVE_IT

    async def withdraw(self, caller: str, conversation: str, ran: Call | None = None) -> None:
        """End the requests of a conversation's prompts, or only of the one whose call has now run."""
        for each in await self._open_in(caller, conversation):
            if each.is_prompt and (ran is None or (each.call_id == ran.id if each.call_id else each.tool == ran.tool)):
                await self._approvals.abandon(each)

    async def look_at_clients(self) -> None:
        for row in await self._turns.look_at_clients():
            for each in await self._open_in(row.caller, row.id):
                # The hook of a client that was killed goes on waiting, and would use up an approval.
                if each.is_prompt or (row.state == "ended" and (each.waiting_until or 0) > times.now()):
                    await self._approvals.abandon(each)

    async def _open_in(self, caller: str, conversation: str) -> list[Approval]:
        return await self._database.read(
            lambda tx: approvals.open_in_conversation(tx, caller, conversation), needs_log=False
        )

    async def _answer_from_elsewhere(self, report: HookReport, call: Call, hook: HookProcess) -> HookAnswer:
        # The waiting hook asks again and again, perhaps of a new process, and must find the same request.
        request_id = str(uuid.UUID(self._vault.digest("prompt", call.conversation, hook.started_at)[:32], version=4))
        request = await self._stored(request_id)
        if request is None and not self._config.current.has_buttons:
            await self._turns.note(report, call)
            return _LEAVE_IT
        latest = await self._rows.latest(Firing.of(report, call, self._vault))
        if request is None and await self._has_passed(call, hook, latest):
            return _LEAVE_IT
        row = latest if latest and latest.state == "running" else None
        subject = self._subject(call, row, request_id)
        if request is None:
            if row and await self._was_just_approved(row):
                return HookAnswer("allow")
            with suppress(HooksError):  # It is too large, or too many wait.
                request = await self._approvals.request(subject)
            await self._turns.note(report, call, request.id if request else None)
        if request is None:
            return _LEAVE_IT
        try:
            if not await self._changes_soon(request):
                return HookAnswer("again")
        except asyncio.CancelledError:  # The client ends its hook at a No or an Esc.
            await self._approvals.abandon(request)
            raise
        await self.look_at_clients()  # The keyboard may have come first.
        return await self._apply(await self._approvals.follow(request, subject), report, call, row)

    async def _stored(self, request_id: str) -> Approval | None:
        return await self._database.read(lambda tx: approvals.get(tx, request_id), needs_log=False)

    async def _has_passed(self, call: Call, hook: HookProcess, row: AgentCall | None) -> bool:
        """Whether the prompt was answered at the keyboard while its hook waited for the database."""
        conversation = await self._turns.rows.get((call.caller.name, call.conversation))
        ran_at = row.changed_at if row and row.state == "finished" else 0
        return max(ran_at, conversation.turn.ended_at) > hook.started_at

    async def _was_just_approved(self, row: AgentCall) -> bool:
        """A person who has approved this very call for one of our rules need not do so again for the client."""
        request_id = row.admission.get("approval_id")
        if not request_id or row.admission["decision"] != "approved":
            return False
        request = await self._stored(request_id)
        is_fresh = times.now() - row.changed_at < _JUST_DECIDED_SECONDS
        return is_fresh and request is not None and not request.is_prompt and not request.is_under_anothers_grant

    def _subject(self, call: Call, row: AgentCall | None, request_id: str) -> ApprovalSubject:
        config, rule, reason = self._config.current, None, None
        if own_files := OwnFiles(config).judge(call):  # Even with `protect_config` off, no button may change the gate.
            rule, reason = OWN_FILES_RULE, own_files.reason
        elif row and row.answer and (ours := self._vault.unseal(row.answer)) and ours["action"] == "ask":
            rule, reason = row.admission["rule"], ours["reason"].removeprefix(f"{call.tool} needs your approval. ")
        return ApprovalSubject(
            id=request_id,
            caller=call.caller,
            tool=shown_name(call, config.redactor),
            server=call.route.server,
            shown_arguments=call.shown_arguments,
            identity=(PROMPT, request_id),
            cwd=call.cwd,
            **described(call),
            call_id=row.id if row else None,
            conversation_id=call.conversation,
            rule=rule,
            reason=reason,
            waiter=PROMPT,
            waiting_until=times.now() + _LONGEST_SECONDS,
            ttl_seconds=_LONGEST_SECONDS,
        )

    async def _changes_soon(self, request: Approval) -> bool:
        """False if it is still pending after `WAIT_SECONDS`, or when this process begins to end."""
        deadline = time.monotonic() + WAIT_SECONDS
        with self._watcher.watching(request) as watch:
            while request.status == "pending" and watch.revision == request.revision:
                if self._inbox.closing or time.monotonic() > deadline:
                    return False
                await watch.bell.wait(watch.bell.rings, 0.5)
        return True

    async def _apply(self, request: Approval, report: HookReport, call: Call, row: AgentCall | None) -> HookAnswer:
        if request.status not in (GRANTED, "denied"):
            return HookAnswer("again") if request.status == "pending" else _LEAVE_IT
        is_approved = request.status == GRANTED
        reason = f" The reason: {request.reason}" if request.reason else ""
        refusal = f"{call.tool} did not run: a person denied it. Do not repeat it unless asked to.{reason}"
        await self._turns.note(replace(report, stage="after", asks=None), call)
        if row:
            waited_ms = round((times.now() - request.requested_at) * 1000)
            decision = replace(GateResult(**row.admission), approval_id=request.id, waited_ms=waited_ms)
            decision = replace(decision, decision="approved" if is_approved else "denied")
            call = replace(call, id=row.id, started_at=row.started_at)
            state: State = "running" if is_approved else "denied"
            await self._rows.update(call, lambda stored: replace(stored, state=state, admission=asdict(decision)), None)
            if not is_approved:  # No hook follows a call that does not run.
                await self._lifecycle.finish(call, decision, Denied(refusal))
        return HookAnswer("allow") if is_approved else HookAnswer("deny", refusal)
