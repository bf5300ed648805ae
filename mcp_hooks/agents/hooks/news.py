"""Tells a coding agent of its subscriptions' events: after a tool, at the end of a turn, or by waking it."""

import asyncio
import shutil
from dataclasses import dataclass

from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.logs import log
from mcp_hooks._util.tasks import Tasks
from mcp_hooks.agents.clients import CLIENTS
from mcp_hooks.agents.reports import HookAnswer, HookReport, Waiter
from mcp_hooks.calls.call import Call
from mcp_hooks.config import LiveConfig
from mcp_hooks.delivery.inbox import Choose, Inbox, Waiting
from mcp_hooks.destinations.conversation import message_about, pointer_to
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import tickets
from mcp_hooks.store.vault import Vault

WAIT_SECONDS = 20
"""A waiting hook asks again after this long, so that it follows a background process that has been replaced."""
MOST_WAKES_AN_HOUR = 30
MOST_WAKES_IN_A_ROW = 20
"""By events that do not come from a source, and with no turn of the user's between. Two agents could go on for ever."""

_GATHER_SECONDS = 0.3
_COMMAND_SECONDS = 30
_NOTHING = HookAnswer()


@dataclass
class _Sleeper:
    """What is known of one conversation that has subscriptions."""

    turn_ended_at: float = 0
    """Of the hooks that wait for it, only the one that started then may wake it."""
    was_woken: bool = False
    wakes_in_a_row: int = 0
    pointed_to: int = 0
    """The delivery of which the model was last told only that it waits. If it does not look, it is not told again."""
    is_idle: bool = False


class News:
    """A conversation without subscriptions costs one look at their revision for each hook."""

    def __init__(self, config: LiveConfig, inbox: Inbox, database: Database, vault: Vault) -> None:
        self._config = config
        self._inbox = inbox
        self._database = database
        self._vault = vault
        self._sleepers: dict[tuple[str, str], _Sleeper] = {}
        self._watchers = Tasks()
        self.watching = 0
        """How many idle agents this process is to wake by a command."""

    def note_activity(self, call: Call) -> None:
        if sleeper := self._sleepers.get((call.caller.name, call.conversation)):
            sleeper.is_idle = False

    async def after_tool(self, report: HookReport, call: Call) -> HookAnswer:
        if report.subagent or not CLIENTS[report.client].hears_after_tools:
            return _NOTHING
        return await self._told(self._inbox.of(call.caller.name, call.conversation))

    async def at_end_of_turn(self, report: HookReport, call: Call, waiter: Waiter) -> HookAnswer:
        key = call.caller.name, call.conversation
        chosen = self._inbox.of(*key)
        if not await self._inbox.subscriptions(chosen):
            self._sleepers.pop(key, None)
            return _NOTHING
        sleeper = self._sleepers.setdefault(key, _Sleeper())
        if waiter.started_at > sleeper.turn_ended_at:
            sleeper.wakes_in_a_row *= sleeper.was_woken
            sleeper.turn_ended_at, sleeper.was_woken = waiter.started_at, False
        if CLIENTS[report.client].waking == "hook":
            return await self._wait_in_hook(key, sleeper, waiter)
        if pointer := await self._pointer(key, sleeper, await self._inbox.peek(chosen)):
            return HookAnswer("tell", pointer)
        if CLIENTS[report.client].waking == "command" and report.session_id:
            sleeper.is_idle = True
            self._watchers.start(self._wake_by_command(key, sleeper, report, waiter))
        return _NOTHING

    async def at_end(self, call: Call) -> None:
        self.note_activity(call)
        self._sleepers.pop((call.caller.name, call.conversation), None)
        await self._inbox.end(call.caller.name, call.conversation)

    async def stop(self) -> None:
        await self._watchers.cancel()

    async def _told(self, chosen: Choose) -> HookAnswer:
        events = await self._inbox.take(chosen) if await self._inbox.peek(chosen) else []
        return HookAnswer("tell", message_about(events)) if events else _NOTHING

    async def _wait_in_hook(self, key: tuple[str, str], sleeper: _Sleeper, waiter: Waiter) -> HookAnswer:
        chosen = self._inbox.of(*key)
        for _ in range(WAIT_SECONDS):
            waiting = await self._inbox.peek(chosen, wait=1 if waiter.can_wait else 0)
            if waiter.started_at < sleeper.turn_ended_at or not await self._inbox.subscriptions(chosen):
                return _NOTHING
            if waiting and await self._may_wake(key, sleeper, waiting):
                await asyncio.sleep(_GATHER_SECONDS)
                if (answer := await self._told(chosen)) != _NOTHING:
                    return answer
            if not waiter.can_wait:
                return _NOTHING
            if self._inbox.closing:
                break
            await asyncio.sleep(bool(waiting))
        return HookAnswer("again")

    async def _wake_by_command(
        self, key: tuple[str, str], sleeper: _Sleeper, report: HookReport, waiter: Waiter
    ) -> None:
        chosen = self._inbox.of(*key)

        def is_idle() -> bool:
            return sleeper.is_idle and sleeper.turn_ended_at == waiter.started_at and not self._inbox.closing

        self.watching += 1
        try:
            while is_idle():
                try:
                    waiting = await self._inbox.peek(chosen, wait=1)
                    if not await self._inbox.subscriptions(chosen):
                        return None
                    if is_idle() and (pointer := await self._pointer(key, sleeper, waiting)):
                        words = CLIENTS[report.client].wake_command(report.session_id or "", pointer)
                        return await _run(words, {**self._config.current.inherited_variables(), **waiter.variables})
                    await asyncio.sleep(bool(waiting))
                except StoreError:
                    await asyncio.sleep(1)
        finally:
            self.watching -= 1

    async def _pointer(self, key: tuple[str, str], sleeper: _Sleeper, waiting: Waiting) -> str | None:
        news = [(subscription, delivery) for subscription, delivery in waiting if delivery.id > sleeper.pointed_to]
        if not (news and await self._may_wake(key, sleeper, news)):
            return None
        sleeper.pointed_to = max(delivery.id for _, delivery in news)
        return pointer_to(news[0][0].id)

    async def _may_wake(self, key: tuple[str, str], sleeper: _Sleeper, waiting: Waiting) -> bool:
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
