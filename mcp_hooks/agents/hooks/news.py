"""Tells a coding agent of its subscriptions' events, and of late approvals: after a tool, at the end of a turn, or by
waking it."""

import asyncio
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from mcp_hooks._util import liveness, times
from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.logs import log
from mcp_hooks._util.tasks import Tasks
from mcp_hooks.agents.clients import CLIENTS
from mcp_hooks.agents.reports import HookAnswer, HookProcess, HookReport
from mcp_hooks.calls.call import Call
from mcp_hooks.config import LiveConfig
from mcp_hooks.delivery.inbox import Inbox, Waiting
from mcp_hooks.destinations.conversation import message_about, pointer_to
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import approvals, conversations, tickets
from mcp_hooks.store.tables.approvals import Approval
from mcp_hooks.store.tables.conversations import Conversation
from mcp_hooks.store.vault import Vault

WAIT_SECONDS = 20
"""A waiting hook asks again after this long, so that it follows a background process that has been replaced."""
MOST_WAKES_AN_HOUR = 30
MOST_WAKES_IN_A_ROW = 20
"""By events that do not come from a source, and with no turn of the user's between. Two agents could go on for ever."""
_GATHER_SECONDS = 0.3
_LOOK_SECONDS = 0.5
_COMMAND_SECONDS = 30
_NOTHING = HookAnswer()
_NOT_YET = HookAnswer("again")

_Key = tuple[str, str]
"""A caller's name and a conversation's id."""


@dataclass
class _Sleeper:
    """What is known of one conversation that has something to wait for."""

    turn_ended_at: float = 0
    """Of the hooks that wait for it, only the one that started then may wake it."""
    was_woken: bool = False
    wakes_in_a_row: int = 0
    pointed_to: int = 0
    """The delivery of which the model was last told only that it waits. If it does not look, it is not told again."""


class News:
    """A conversation without subscriptions costs one look at their revision for each hook."""

    def __init__(self, config: LiveConfig, inbox: Inbox, database: Database, vault: Vault) -> None:
        self._config = config
        self._inbox = inbox
        self._database = database
        self._vault = vault
        self._sleepers: dict[_Key, _Sleeper] = {}
        self._watchers = Tasks()
        self.watching = 0
        """How many idle agents this process is to wake by a command."""

    async def after_tool(self, report: HookReport, call: Call) -> HookAnswer:
        if report.subagent or not CLIENTS[report.client].hears_after_tools:
            return _NOTHING
        key = call.caller.name, call.conversation
        return await self._take_events(key) if await self._inbox.peek(self._inbox.of(*key)) else _NOTHING

    async def at_end_of_turn(self, report: HookReport, call: Call) -> HookAnswer:
        client, hook, key = CLIENTS[report.client], report.hook, (call.caller.name, call.conversation)
        if hook is None or report.has_failed or not client.hears_after_tools:  # The answer would not reach the model.
            return _NOTHING
        sleeper = self._sleepers.setdefault(key, _Sleeper())
        if hook.started_at > sleeper.turn_ended_at:
            sleeper.wakes_in_a_row *= sleeper.was_woken
            sleeper.turn_ended_at, sleeper.was_woken = hook.started_at, False
        if client.waking == "hook":
            return await self._wait_in_hook(key, hook)
        answer = await self._look(key, lambda: True, may_quote_events=False)
        if answer == _NOT_YET and client.waking == "command" and report.session_id:
            self._watchers.start(self._wake_by_command(key, hook.started_at))
        return _NOTHING if answer == _NOT_YET else answer

    async def at_end(self, call: Call) -> None:
        self._sleepers.pop((call.caller.name, call.conversation), None)
        await self._inbox.end(call.caller.name, call.conversation)

    async def resume(self) -> None:
        """Watch the idle agents that an earlier background process was to wake."""
        with suppress(StoreError):
            for row in await self._database.read(lambda tx: conversations.on_this_machine(tx, ["idle"])):
                if (
                    row.client in CLIENTS
                    and CLIENTS[row.client].waking == "command"
                    and liveness.is_running(row.process)
                ):
                    self._sleepers[row.caller, row.id] = _Sleeper(row.turn.ended_at)
                    self._watchers.start(self._wake_by_command((row.caller, row.id), row.turn.ended_at))

    async def stop(self) -> None:
        await self._watchers.cancel()

    def _is_latest(self, key: _Key, turn_ended_at: float) -> bool:
        return key in self._sleepers and self._sleepers[key].turn_ended_at == turn_ended_at

    async def _wait_in_hook(self, key: _Key, hook: HookProcess) -> HookAnswer:
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            answer = await self._look(key, lambda: self._is_latest(key, hook.started_at), may_quote_events=True)
            if answer != _NOT_YET or self._inbox.closing or time.monotonic() > deadline or not hook.can_wait:
                return answer if hook.can_wait or answer != _NOT_YET else _NOTHING
            await asyncio.sleep(_LOOK_SECONDS)

    async def _wake_by_command(self, key: _Key, turn_ended_at: float) -> None:
        def is_idle(row: Conversation | None) -> bool:
            return row is not None and row.state == "idle" and liveness.is_running(row.process) is not False

        self.watching += 1
        try:
            while not self._inbox.closing:
                await asyncio.sleep(_LOOK_SECONDS)
                with suppress(StoreError):
                    row = await self._database.read(lambda tx: conversations.get(tx, *key), needs_log=False)
                    if not (row and row.client and is_idle(row)):
                        return
                    answer = await self._look(key, lambda: self._is_latest(key, turn_ended_at), may_quote_events=False)
                    if answer.action == "tell":
                        words = CLIENTS[row.client].wake_command(row.id, answer.reason)
                        await _run(words, {**self._config.current.inherited_variables(), **row.turn.variables})
                    if answer != _NOT_YET:
                        return
        finally:
            self.watching -= 1

    async def _look(self, key: _Key, is_listening: Callable[[], bool], *, may_quote_events: bool) -> HookAnswer:
        """What to tell the agent; or `_NOT_YET`; or `_NOTHING` if there is nothing that this listener can wait for."""
        chosen = self._inbox.of(*key)
        subscriptions, requests = await self._database.read(lambda tx: (chosen(tx), self._left_requests(tx, key)))
        waiting = await self._inbox.peek(chosen) if subscriptions else []
        if not is_listening():
            return _NOTHING
        if not (subscriptions or requests):
            self._sleepers.pop(key, None)
            return _NOTHING
        for request in requests:
            if request.status == "approved" and await self._is_first_telling(request):
                return HookAnswer("tell", _told_to_repeat(request))
        sleeper = self._sleepers.get(key) or _Sleeper()
        news = [(subscription, delivery) for subscription, delivery in waiting if delivery.id > sleeper.pointed_to]
        if not (news and await self._may_wake(key, sleeper, news)):
            return _NOT_YET
        if not may_quote_events:
            sleeper.pointed_to = max(delivery.id for _, delivery in news)
            return HookAnswer("tell", pointer_to(news[0][0].id))
        await asyncio.sleep(_GATHER_SECONDS)
        answer = await self._take_events(key)
        return _NOT_YET if answer == _NOTHING else answer

    async def _take_events(self, key: _Key) -> HookAnswer:
        events = await self._inbox.take(self._inbox.of(*key))
        return HookAnswer("tell", message_about(events)) if events else _NOTHING

    def _left_requests(self, tx: Tx, key: _Key) -> list[Approval]:
        """The requests whose calls have stopped waiting. A user who answers from a phone cannot tell the agent."""
        return [
            each
            for each in (approvals.open_in_conversation(tx, *key) if self._config.current.has_buttons else ())
            if not each.is_prompt and (each.waiting_until or 0) < times.now() and not tickets.is_spent(tx, _told(each))
        ]

    async def _is_first_telling(self, request: Approval) -> bool:
        return await self._database.write(lambda tx: tickets.spend(tx, _told(request), request.ttl_seconds), lock=None)

    async def _may_wake(self, key: _Key, sleeper: _Sleeper, waiting: Waiting) -> bool:
        """Counts the wake, if it is allowed. Otherwise the events wait for the agent's next tool."""

        def spend(tx: Tx) -> bool:
            turns = (self._vault.digest("wake", *key, number) for number in range(MOST_WAKES_AN_HOUR))
            return any(tickets.spend(tx, turn, 3600) for turn in turns)

        is_from_source = any(delivery.event.data.get("origin") == "source" for _, delivery in waiting)
        if sleeper.wakes_in_a_row >= MOST_WAKES_IN_A_ROW and not is_from_source:
            return False
        if not await self._database.write(spend, lock=None):
            return False
        sleeper.was_woken = True
        sleeper.wakes_in_a_row += not is_from_source
        return True


def _told(request: Approval) -> str:
    return f"told of approval {request.id}"


def _told_to_repeat(request: Approval) -> str:
    """It holds nothing that the model or a stranger wrote, because some clients pass it off as the user's words."""
    return f"mcp-hooks: request {request.id[:8]} is now approved. Repeat its call, with exactly the same arguments."


async def _run(words: list[str], variables: dict[str, str]) -> None:
    quiet = asyncio.subprocess.DEVNULL
    try:
        program = shutil.which(words[0], path=variables.get("PATH")) or words[0]
        process = await asyncio.create_subprocess_exec(
            program, *words[1:], stdin=quiet, stdout=quiet, stderr=quiet, env=variables
        )
    except OSError as error:
        return log.warning(
            "An idle agent could not be woken, because %s cannot be started: %s.", words[0], error.strerror
        )
    try:
        await asyncio.wait_for(process.wait(), _COMMAND_SECONDS)
    except TimeoutError:
        process.kill()
    if code := await process.wait():
        log.warning("An idle agent could not be woken: %s ended with %s.", words[0], code)
    return None
