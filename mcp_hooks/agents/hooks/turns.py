"""Keeps each coding agent's state, and emits the events of its turns."""

import hashlib
from dataclasses import replace

from mcp_hooks._util import liveness, times
from mcp_hooks._util.event_size import CUT
from mcp_hooks.agents.clients import CLIENTS
from mcp_hooks.agents.hooks import turn_steps
from mcp_hooks.agents.hooks.conversation_rows import ConversationRows
from mcp_hooks.agents.hooks.turn_steps import Step
from mcp_hooks.agents.reports import HookReport
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.recorder import described
from mcp_hooks.config import LiveConfig
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.events import headlines
from mcp_hooks.events.callers import LOCAL, Caller
from mcp_hooks.store.engine.database import Database
from mcp_hooks.store.tables import conversations
from mcp_hooks.store.tables.conversations import Conversation

_LONGEST_WORDS = 1000


class Turns:
    """Moves a conversation on with each report of a hook, and with what its client's process shows."""

    def __init__(self, config: LiveConfig, database: Database, emitter: Emitter) -> None:
        self._config = config
        self._database = database
        self._emitter = emitter
        self.rows = ConversationRows(database)
        self.are_any_open = False
        """Whether an agent on this machine was in a turn at the last `look_at_clients`."""

    async def note(self, report: HookReport, call: Call, approval_id: str | None = None) -> bool:
        """Returns whether the report changed anything."""
        at = report.hook.started_at if report.hook else times.now()
        report = replace(report, words=self._words_of(report, call))

        def step(row: Conversation) -> Step:
            subject = self._subject_of(report) if report.asks or row.state == "waiting" else None
            changed, event = turn_steps.after(row, report, at, subject, approval_id)
            is_resumed = report.stage == "start"  # In another process, perhaps.
            return Step(_with_client(changed, report) if changed != row or is_resumed else row, event)

        taken = await self.rows.change((call.caller.name, call.conversation), step)
        if taken and taken.event:
            await self._emitter.record(taken.event, call.caller, cwd=call.cwd)
        return taken is not None

    async def look_at_clients(self) -> list[Conversation]:
        """Notice what no hook reports: a client's death, or a key pressed at its prompt. Returns the changed rows."""
        rows = await self._database.read(
            lambda tx: conversations.on_this_machine(tx, ["working", "waiting"]), needs_log=False
        )
        self.are_any_open = bool(rows)
        changed = []
        for row in rows:
            has_changed = _as_client_shows(row).row != row
            if has_changed and (taken := await self.rows.change((row.caller, row.id), _as_client_shows)):
                changed.append(taken.row)
                if taken.event:
                    label = row.client if row.caller == LOCAL else row.caller
                    await self._emitter.record(taken.event, Caller(row.caller, label, project=row.project))
        return changed

    def _subject_of(self, report: HookReport) -> str | None:
        """A hash of the tool and its redacted command or file. Other arguments may differ from hook to hook."""
        subject, _ = headlines.subject_of({"arguments": report.arguments})
        shown = self._config.current.redactor.text(subject[:_LONGEST_WORDS])
        return hashlib.sha256(ascii((report.tool, shown)).encode()).hexdigest() if report.tool else None

    def _words_of(self, report: HookReport, call: Call) -> str | None:
        """They are cut only after redaction, because the start of a secret would not be recognised."""
        redactor = self._config.current.redactor
        if report.words:
            words = redactor.text(report.words)
            return words if len(words) <= _LONGEST_WORDS else words[: _LONGEST_WORDS - len(CUT)] + CUT
        if report.stage == "question" and report.tool:
            shown = {"tool": call.tool, "arguments": call.shown_arguments, **described(call)}
            return headlines.action(
                redactor.for_tool(call.tool, call.route.server).begin().value(shown), _LONGEST_WORDS
            )
        return None


def _with_client(row: Conversation, report: HookReport) -> Conversation:
    client, hook = CLIENTS[report.client], report.hook
    process = liveness.program_behind(hook.parent_pid) if hook and hook.parent_pid else None
    status_file = client.status_file(report, liveness.Process.parse(process).pid) if process else None
    variables = dict(hook.variables) if hook and client.waking == "command" else {}
    turn = replace(row.turn, status_file=status_file, variables=variables)
    return replace(row, client=report.client, process=process, turn=turn)


def _as_client_shows(row: Conversation) -> Step:
    if liveness.is_running(row.process) is False:
        return turn_steps.after_death(row, times.now())
    client = CLIENTS.get(row.client or "")
    if client and row.turn.status_file and (status := client.status_in(row.turn.status_file, row.id)):
        state, since = status
        if since > (row.since or 0) and row.state in ("working", "waiting"):
            # The turn stays open, because the hook that ends it may be just about to report.
            state = "working" if row.turn.awaits_subagents else state
            return Step(row if state == row.state else turn_steps.moved(row, state, since, words=None))
    return Step(row)
