"""Keeps the state of each coding agent's conversation, also while the database cannot."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mcp_hooks._util import times
from mcp_hooks._util.errors import StoreError
from mcp_hooks.agents.hooks.turn_steps import Step
from mcp_hooks.store.engine import locks
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import conversations
from mcp_hooks.store.tables.conversations import Conversation

_MOST_REMEMBERED = 2000

_Key = tuple[str, str]
"""A caller's name and a conversation's id."""


class ConversationRows:
    """The rows are in the database, so that every process can show them. Most hooks change nothing, and only read.

    In an outage this process goes by what it last knew. Otherwise a hook that asks again would end its turn again.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._recent: dict[_Key, Conversation] = {}
        self._unsaved: dict[_Key, Conversation] = {}

    def share_memory_of(self, other: "ConversationRows") -> None:
        self._recent, self._unsaved = other._recent, other._unsaved  # noqa: SLF001

    async def get(self, key: _Key) -> Conversation:
        try:
            return await self._database.read(partial(self._current, key), needs_log=False)
        except StoreError:
            return self._recent.get(key) or Conversation(*key, times.now())

    async def change(self, key: _Key, step: Callable[[Conversation], Step]) -> Step | None:
        """None if the step changes nothing."""
        row = await self.get(key)
        taken = step(row)
        if taken.row == row:
            self._remember(key, row)
            return None
        try:
            taken = await self._write(key, step)
        except StoreError:
            self._unsaved[key] = taken.row
        self._remember(key, taken.row)
        return taken

    async def save(self) -> None:
        """Store the rows that an outage has kept in memory."""
        for key in list(self._unsaved):
            await self._write(key, Step)

    async def _write(self, key: _Key, step: Callable[[Conversation], Step]) -> Step:
        def write(tx: Tx) -> Step:
            taken = step(self._current(key, tx))
            conversations.save_state(tx, replace(taken.row, seen_at=times.now()))
            return taken

        unsaved = self._unsaved.get(key)
        taken = await self._database.write(write, wait=0.1, lock=locks.of_conversation(*key))
        if self._unsaved.get(key) is unsaved:
            self._unsaved.pop(key, None)
        return taken

    def _current(self, key: _Key, tx: Tx) -> Conversation:
        """Another process may have stored a later state than the one that this process could not."""
        stored = conversations.get(tx, *key) or Conversation(*key, times.now())
        unsaved = self._unsaved.get(key)
        return unsaved if unsaved and (unsaved.since or 0) >= (stored.since or 0) else stored

    def _remember(self, key: _Key, row: Conversation) -> None:
        self._recent.pop(key, None)
        self._recent[key] = row
        if len(self._recent) > _MOST_REMEMBERED:
            oldest = next(iter(self._recent))
            del self._recent[oldest]
            self._unsaved.pop(oldest, None)
