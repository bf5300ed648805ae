"""Takes what a coding agent's hooks report through the same steps as an MCP call."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

from mcp_hooks._util import times
from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.logs import log
from mcp_hooks.agents.hooks import firings
from mcp_hooks.agents.hooks.call_rows import AgentCallRows
from mcp_hooks.agents.hooks.conversation_projects import ConversationProjects
from mcp_hooks.agents.hooks.firings import Firing
from mcp_hooks.agents.hooks.handoffs import HookHandoffs
from mcp_hooks.agents.hooks.news import News
from mcp_hooks.agents.hooks.prompts import Prompts
from mcp_hooks.agents.hooks.routes import route_of
from mcp_hooks.agents.hooks.turns import Turns
from mcp_hooks.agents.reports import HookAnswer, HookReport
from mcp_hooks.calls import private_arguments
from mcp_hooks.calls.call import Call, HookHandoff
from mcp_hooks.calls.conversations import Conversations
from mcp_hooks.calls.lifecycle import CallProgress, Lifecycle
from mcp_hooks.calls.outcomes import Cancelled, Denied, GateResult, Returned, StillWaiting
from mcp_hooks.config import LiveConfig
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.events.callers import Caller, current_caller
from mcp_hooks.events.models import ConversationEnd, ConversationStart
from mcp_hooks.rules.conditions.path_spellings import DRIVE, LONGEST_PATH
from mcp_hooks.rules.conversation_history import ConversationHistory
from mcp_hooks.store.engine.database import Database, storable
from mcp_hooks.store.tables import agent_calls, tickets
from mcp_hooks.store.tables.agent_calls import State
from mcp_hooks.store.vault import Vault

_RESERVE_SECONDS = 1.5
"""The wait for a person ends this long before the deadline, which leaves time to record the outcome."""
_SAME_EDGE_SECONDS = 2
_NO_OBJECTION = HookAnswer()
_TOO_SLOW = HookAnswer("deny", "The call did not run: mcp-hooks could not decide in time. Trying again may help.")
_FAILED = HookAnswer(
    "deny", "The call did not run: mcp-hooks could not check it. The operator can read why in its log."
)


class AgentCalls:
    """Answers the hooks of coding agents. The tools run in the agent, between two firings of a hook."""

    def __init__(
        self,
        *,
        config: LiveConfig,
        database: Database,
        vault: Vault,
        emitter: Emitter,
        lifecycle: Lifecycle,
        conversations: Conversations,
        history: ConversationHistory,
        handoffs: HookHandoffs,
        rows: AgentCallRows,
        turns: Turns,
        prompts: Prompts,
        news: News,
    ) -> None:
        self._config = config
        self._database = database
        self._vault = vault
        self._emitter = emitter
        self._lifecycle = lifecycle
        self._conversations = conversations
        self._history = history
        self._handoffs = handoffs
        self._news = news
        self._rows = rows
        self._turns = turns
        self._prompts = prompts
        self._projects = ConversationProjects(database)

    def take_over(self, other: "AgentCalls") -> None:
        """Go on with the calls that began while there was no database."""
        self._rows.share_memory_of(other._rows)  # noqa: SLF001
        self._turns.rows.share_memory_of(other._turns.rows)  # noqa: SLF001

    async def save(self) -> None:
        """Store what an outage has kept in memory."""
        await self._turns.rows.save()
        await self._rows.save()

    async def handle(self, report: HookReport, caller: Caller, *, is_local: bool, seconds: float) -> HookAnswer:
        """Answers within `seconds`, and never raises. Before a tool, whatever goes wrong is a denial."""
        if report.stage == "other":
            return _NO_OBJECTION
        token, deadline = current_caller.set(caller), time.monotonic() + seconds
        try:
            async with asyncio.timeout(seconds - min(0.1, seconds / 10)):
                call = await self._call_from(report, caller, is_local)
                current_caller.set(call.caller)
                return await self._answer(report, call, deadline)
        except TimeoutError:
            failure = _TOO_SLOW
        except StoreError as error:
            log.warning("A report of an agent's hook could not be handled. %s", error)
            failure = _FAILED
        except Exception:
            log.exception("A report of an agent's hook could not be handled.")
            failure = _FAILED
        finally:
            current_caller.reset(token)
        if report.hook and report.hook.can_wait:
            return HookAnswer("again")
        return failure if report.stage == "before" else _NO_OBJECTION

    async def _answer(self, report: HookReport, call: Call, deadline: float) -> HookAnswer:
        if report.stage == "question":
            return await self._prompts.answer(report, call)
        if report.stage == "before":
            await self._turns.note(replace(report, asks=None, words=None), call)
            answer = await self._before(report, call, deadline)
            if report.asks and answer == _NO_OBJECTION:
                await self._turns.note(report, call)
            return answer
        ran = await self._after(report, call) if report.stage == "after" else None
        if report.stage in ("start", "end"):
            await self._record_edge(report, call)
        has_moved = await self._turns.note(report, call)
        with suppress(StoreError):  # The events stay in the queue, and a subscription or a request lapses by itself.
            if ran or (has_moved and report.stage != "start"):
                await self._prompts.withdraw(call.caller.name, call.conversation, ran)
            if report.stage == "end":
                await self._news.at_end(call)
            elif report.stage == "after":
                return await self._news.after_tool(report, call)
        return await self._news.at_end_of_turn(report, call) if report.stage == "turn_end" else _NO_OBJECTION

    async def _call_from(self, report: HookReport, caller: Caller, is_local: bool) -> Call:
        conversation = await self._conversations.of_agent(caller, report.client, report.session_id)
        cwd = _folder(report.cwd)
        if not caller.has_token:  # Without a token, even a hook over HTTP comes from this machine.
            project = await self._projects.of(caller.name, conversation if report.session_id else None, cwd)
            caller = replace(caller, project=project)
        return Call(
            tool=report.tool,
            arguments=report.arguments,
            shown_arguments=private_arguments.shown_for(report.mcp_names, report.arguments),
            caller=caller,
            conversation=conversation,
            route=route_of(report, self._config.current),
            cwd=cwd,
            paths=report.paths,
            subagent=report.subagent,
            is_local=is_local,
        )

    async def _before(self, report: HookReport, call: Call, deadline: float) -> HookAnswer:
        seconds = deadline - time.monotonic()
        may_ask = self._config.current.settings.approvals.ask_in_client and call.is_local and report.can_ask
        firing, decide_by = Firing.of(report, call, self._vault), times.now() + seconds
        match = await self._rows.match(firing, call, partial(firings.arrive, firing, call, decide_by))
        if match.before:
            row = await self._rows.once_decided(match.after)
            answer = self._answer_again(row, may_ask)
            # Cursor names an MCP tool's server only in its second hook, and the rules on that server must hold too.
            if not (report.server and answer == _NO_OBJECTION and firing.hook not in match.before.hooks):
                return answer
            call = await self._handoffs.adopt(call, trusts_client=False)
        if report.fault:
            await self._lifecycle.reject(call, report.fault)
            answer = HookAnswer("deny", f"{call.tool} did not run. {report.fault}")
            await self._save_decision(CallProgress(call), "denied", answer, (), None)
            return answer
        first_runs = await self._history.not_yet_run(call) if report.mcp_names else ()
        wait_until = deadline - min(_RESERVE_SECONDS, seconds / 3)
        progress = await self._lifecycle.begin(call, wait_until=wait_until, client_asks=may_ask)
        state, answer = _answer_to(progress)
        await self._save_decision(progress, state, answer, first_runs, report.client if call.is_local else None)
        return answer

    def _answer_again(self, row: agent_calls.AgentCall | None, may_ask: bool) -> HookAnswer:
        if row is None or row.answer is None:
            return _TOO_SLOW
        answer = HookAnswer(**self._vault.unseal(row.answer))
        # A client that cannot be asked safely would take the question for leave to run the tool.
        return replace(answer, action="deny") if answer.action == "ask" and not may_ask else answer

    async def _save_decision(
        self, progress: CallProgress, state: State, answer: HookAnswer, first_runs: tuple[str, ...], agent: str | None
    ) -> None:
        call, gate_result, sealed = progress.call, asdict(progress.gate_result()), self._vault.seal(asdict(answer))

        def decide(row: agent_calls.AgentCall) -> agent_calls.AgentCall:
            return replace(row, state=state, changed_at=times.now(), admission=gate_result, answer=sealed)

        leave_handoff = None
        if state == "running" and call.route.other_names and progress.decision:
            earlier = call.handoff or HookHandoff((), ())
            counted = (*earlier.counted_limits, *(limit.key for limit in progress.decision.limits))
            handoff = HookHandoff(counted, (*earlier.first_runs, *first_runs), agent=agent)
            leave_handoff = partial(self._handoffs.leave, call=call, names=call.route.other_names, handoff=handoff)
        await self._rows.update(call, decide, leave_handoff)

    async def _after(self, report: HookReport, call: Call) -> Call:
        """Returns the call under the id that it had before it ran."""
        firing = Firing.of(report, call, self._vault)
        row = (await self._rows.match(firing, call, partial(firings.leave, firing, call))).before
        outcome = (
            Cancelled() if report.cancelled else Returned(report.result or {}, report.error, report.outcome_unknown)
        )
        if row is None:
            await self._lifecycle.record_unchecked(call, outcome)
            return call
        joined = replace(call, id=row.id, started_at=row.started_at)
        if row.state == "running":
            await self._lifecycle.finish(joined, GateResult(**row.admission), outcome)
        return joined

    async def _record_edge(self, report: HookReport, call: Call) -> None:
        """Record a conversation's start or end. A resumed session starts again, so only a quick echo is dropped."""
        key = self._vault.digest("conversation edge", call.caller.name, call.conversation, report.stage)
        with suppress(StoreError):
            if not await self._database.write(lambda tx: tickets.spend(tx, key, _SAME_EDGE_SECONDS), lock=None):
                return
        model = ConversationStart if report.stage == "start" else ConversationEnd
        await self._emitter.record(
            model(conversation_id=call.conversation, client=report.client), call.caller, cwd=call.cwd
        )


def _answer_to(progress: CallProgress) -> tuple[State, HookAnswer]:
    match progress.refusal:
        case Denied(message=message):
            return "denied", HookAnswer("deny", message)
        case StillWaiting(message=message):
            return "waiting", HookAnswer("deny", message)
    if progress.is_left_to_client and progress.decision:
        why = progress.decision.reason or f"The rule '{progress.decision.rule}' asks for it."
        return "running", HookAnswer("ask", f"{progress.call.tool} needs your approval. {why}")
    return "running", _NO_OBJECTION


def _folder(cwd: str | None) -> str | None:
    """None unless it is an absolute path, because a relative one would be taken to start from our own folder."""
    if not cwd or len(cwd) > LONGEST_PATH:
        return None
    with_slashes = cwd.replace("\\", "/")
    if DRIVE.match(with_slashes):
        return storable(with_slashes)
    return storable(cwd) if cwd.startswith("/") else None
