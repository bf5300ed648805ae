"""Remembers which tools have run in each conversation, for the rules' `after`."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from mcp_hooks._util.errors import StoreError
from mcp_hooks.calls.call import Call
from mcp_hooks.events.filters import glob
from mcp_hooks.store.engine.database import Database
from mcp_hooks.store.tables import conversations

_MOST_CONVERSATIONS = 1000
_MOST_UNSAVED = 10_000
_LONGEST_NAME = 256


class ConversationHistory:
    """Every tool is noted, named by a rule or not, so that a rule that is added later knows the past too."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._seen_here: OrderedDict[str, set[str]] = OrderedDict()
        self._unsaved: set[tuple[str, str]] = set()

    async def require_saved_run(self, call: Call) -> None:
        """Make sure that every process knows of the run before it begins. Raises StoreError, and then notes nothing."""
        key, names = _key(call), [name[:_LONGEST_NAME] for name in call.names]
        runs = sorted((key, name) for name in names)
        if not self._seen_here.get(key, set()).issuperset(names) or self._unsaved.intersection(runs):
            await self._database.write(partial(conversations.add_tools, runs=runs), lock=None)
            self._seen_in(key).update(names)
            self._unsaved.difference_update(runs)

    async def note_run(self, call: Call, *, is_awaited: bool) -> None:
        """With `is_awaited`, it tries to tell other processes at once. Otherwise `save` tells them soon."""
        key = _key(call)
        seen = self._seen_in(key)
        for name in call.names:
            if name not in seen and len(self._unsaved) < _MOST_UNSAVED:
                seen.add(name[:_LONGEST_NAME])
                self._unsaved.add((key, name[:_LONGEST_NAME]))
        if is_awaited:
            with suppress(StoreError):
                await self.save()

    async def save(self) -> None:
        if runs := set(self._unsaved):
            await self._database.write(partial(conversations.add_tools, runs=sorted(runs)), lock=None)
            self._unsaved -= runs

    async def has_run(self, call: Call, patterns: Sequence[str]) -> bool | None:
        """Whether such a tool has run before this call. None if the database cannot be read."""
        own_names = call.handoff.first_runs if call.handoff else ()

        def any_named(tools: Sequence[str] | set[str]) -> bool:
            return any(glob(pattern)(tool) for pattern in patterns for tool in tools if tool not in own_names)

        if any_named(self._seen_here.get(_key(call), ())):
            return True
        try:
            return any_named(await self._saved_for(call))
        except StoreError:
            return None

    async def not_yet_run(self, call: Call) -> tuple[str, ...]:
        """Those of the call's names that its conversation has surely not run."""
        try:
            known = {*await self._saved_for(call), *self._seen_here.get(_key(call), ())}
        except StoreError:
            return ()
        return tuple(name for name in call.names if name not in known)

    def _seen_in(self, key: str) -> set[str]:
        seen = self._seen_here.setdefault(key, set())
        self._seen_here.move_to_end(key)
        if len(self._seen_here) > _MOST_CONVERSATIONS:
            self._seen_here.popitem(last=False)
        return seen

    async def _saved_for(self, call: Call) -> list[str]:
        return await self._database.read(partial(conversations.tools_of, conversation=_key(call)), needs_log=False)


def _key(call: Call) -> str:
    """An agent chooses its conversation's id, so the id alone would let one caller write another's history."""
    return f"{call.caller.name}\n{call.conversation}"
