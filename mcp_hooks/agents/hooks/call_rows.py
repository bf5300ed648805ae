"""Keeps the row of each call between the hooks that report it, also while the database cannot."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

from mcp_hooks._util import times
from mcp_hooks._util.errors import StoreError
from mcp_hooks.agents.hooks.firings import Firing, Match
from mcp_hooks.calls.call import Call
from mcp_hooks.store.engine import locks
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import agent_calls
from mcp_hooks.store.tables.agent_calls import AgentCall

_MOST_REMEMBERED = 2000
_POLL_SECONDS = 0.05


class AgentCallRows:
    """The rows are in the database, so that any process can go on with a call. In an outage, this one still can."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._recent: OrderedDict[str, AgentCall] = OrderedDict()
        self._unsaved: dict[str, AgentCall] = {}

    def share_memory_of(self, other: "AgentCallRows") -> None:
        self._recent, self._unsaved = other._recent, other._unsaved  # noqa: SLF001

    async def match(self, firing: Firing, call: Call, choose: Callable[[list[AgentCall]], Match]) -> Match:
        """Have `choose` pick among the rows that the firing may be about, and keep the row as it leaves it."""

        def related(tx: Tx) -> list[AgentCall]:
            return agent_calls.related(tx, firing.fingerprint, firing.use_key)

        def write(tx: Tx) -> Match:
            match = choose(self._with_unsaved(related(tx), firing))
            _save(tx, match.after)
            return match

        with suppress(StoreError):
            match = await self._database.write(write, lock=_lock_of(call))
            self._remember(match.after, is_saved=True)
            return match
        try:
            stored = await self._database.read(related, needs_log=False)
        except StoreError:
            stored = list(self._recent.values())
        match = choose(self._with_unsaved(stored, firing))
        self._remember(match.after, is_saved=False)
        return match

    async def update(
        self, call: Call, change: Callable[[AgentCall], AgentCall], also: Callable[[Tx], None] | None
    ) -> None:
        """Change the call's row. `also` joins the transaction, if there is one."""

        def write(tx: Tx) -> AgentCall | None:
            row = self._unsaved.get(call.id) or agent_calls.get(tx, call.id)
            if row and also:
                also(tx)
            return row and agent_calls.save(tx, change(row))

        try:
            if saved := await self._database.write(write, lock=_lock_of(call)):
                self._remember(saved, is_saved=True)
        except StoreError:
            if row := self._recent.get(call.id):
                self._remember(change(row), is_saved=False)

    async def latest(self, firing: Firing) -> AgentCall | None:
        """The row of the latest such call."""
        rows = await self._database.read(lambda tx: agent_calls.related(tx, firing.fingerprint, None), needs_log=False)
        return next(iter(self._with_unsaved(rows, firing)), None)

    async def once_decided(self, row: AgentCall) -> AgentCall | None:
        """Wait for the answer that another hook's request is working out. None if it has ended without one."""
        found: AgentCall | None = row
        while found and found.state == "deciding":
            if found.changed_at < times.now():
                return None
            await asyncio.sleep(_POLL_SECONDS)
            found = self._unsaved.get(row.id) or await self._database.read(
                lambda tx: agent_calls.get(tx, row.id), needs_log=False
            )
        return found

    async def save(self) -> None:
        """Store the rows that an outage has kept in memory."""

        def write(tx: Tx) -> None:
            for row in rows:
                _save(tx, row)

        if rows := list(self._unsaved.values()):
            await self._database.write(write, lock=None)
            for row in rows:
                if self._unsaved.get(row.id) is row:
                    del self._unsaved[row.id]
                elif row.id in self._recent:  # It changed meanwhile, and this write may have come last.
                    self._unsaved[row.id] = self._recent[row.id]

    def _with_unsaved(self, stored: list[AgentCall], firing: Firing) -> list[AgentCall]:
        rows = {row.id: row for row in stored} | self._unsaved
        related = (
            row
            for row in rows.values()
            if row.fingerprint == firing.fingerprint or (firing.use_key and row.use_key == firing.use_key)
        )
        return sorted(related, key=lambda row: row.started_at, reverse=True)

    def _remember(self, row: AgentCall, *, is_saved: bool) -> None:
        self._recent[row.id] = row
        if is_saved:
            self._unsaved.pop(row.id, None)
        else:
            self._unsaved[row.id] = row
        if len(self._recent) > _MOST_REMEMBERED:
            self._unsaved.pop(self._recent.popitem(last=False)[0], None)


def _save(tx: Tx, row: AgentCall) -> None:
    agent_calls.save(tx, row)
    if row.state == "finished":
        agent_calls.remove_handoff(tx, row.id)


def _lock_of(call: Call) -> locks.Lock:
    """Two hooks that report one call at once must find each other's row."""
    return locks.of_conversation(call.caller.name, call.conversation)
