"""Keeps a coding agent's conversation in the project where it began, whichever folder the agent changes to."""

import math
import time
from collections import OrderedDict
from contextlib import suppress
from functools import partial

from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.projects import UNKNOWN, project_of
from mcp_hooks.store.engine.database import Database
from mcp_hooks.store.tables import conversations

_MOST_REMEMBERED = 10_000
_SAVE_EVERY_SECONDS = 600  # Often enough for retention to spare a conversation that goes on.


class ConversationProjects:
    """The first hook that reports a conversation decides its project, for every process."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: OrderedDict[tuple[str, str], tuple[str, float]] = OrderedDict()
        """For each conversation, its project and when that was last saved, with the longest unused first."""

    async def of(self, caller: str, conversation: str | None, cwd: str | None) -> str:
        """`conversation` is None if the client names no session, and then each call's own folder counts."""
        if conversation is None:
            return project_of(cwd) if cwd else UNKNOWN
        key = caller, conversation
        try:
            project, saved_at = self._known.get(key) or (
                await self._stored(key) or (cwd and project_of(cwd)),
                -math.inf,
            )
        except StoreError:  # It may have begun elsewhere, and a wrong guess would show its calls to another project.
            return UNKNOWN
        if not project:
            return UNKNOWN
        if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
            with suppress(StoreError):  # The conversation's next hook tries again.
                save = partial(conversations.begin_in, caller=caller, conversation=conversation, project=project)
                project, saved_at = await self._database.write(save, wait=0.1, lock=None), time.monotonic()
        self._known[key] = project, saved_at
        self._known.move_to_end(key)
        if len(self._known) > _MOST_REMEMBERED:
            self._known.popitem(last=False)
        return project

    async def _stored(self, key: tuple[str, str]) -> str | None:
        row = await self._database.read(lambda tx: conversations.get(tx, *key), needs_log=False)
        return row.project if row else None
