"""Says which conversation a call belongs to."""

import uuid
from collections import OrderedDict
from contextlib import suppress
from functools import partial

from mcp_hooks._util import times
from mcp_hooks._util.errors import StoreError
from mcp_hooks.events.callers import Caller
from mcp_hooks.store.engine.database import Database
from mcp_hooks.store.tables import conversations
from mcp_hooks.store.vault import Vault

SILENCE_SECONDS = 30 * 60
_SAVE_EVERY_SECONDS = 10
_MOST_REMEMBERED = 10_000
_LONGEST_ID = 200


class Conversations:
    """Gives out conversation ids. A conversation is always of one caller."""

    def __init__(self, database: Database, vault: Vault, session_id: str) -> None:
        self._session_id = uuid.UUID(session_id)
        self._database = database
        self._vault = vault
        self._of_process: dict[str, str] = {}
        self._sessionless: OrderedDict[str, tuple[str, float]] = OrderedDict()
        """For each caller and client, the id and when it was last saved, with the longest unused first."""

    def of_process(self, caller: Caller) -> str:
        """On stdio, a session is one conversation, also when a relay takes it to another process."""
        if caller.name not in self._of_process:
            self._of_process[caller.name] = str(uuid.uuid5(self._session_id, ascii(caller.name)))
        return self._of_process[caller.name]

    def of_session(self, caller: Caller, session_id: str) -> str:
        """The transport's session id works like a password, so the conversation's id is only derived from it."""
        return str(uuid.UUID(self._vault.digest("conversation", caller.name, session_id)[:32]))

    async def of_agent(self, caller: Caller, client: str, session_id: str | None) -> str:
        """An agent's own id for its session, unless that is unfit to be stored and shown."""
        if not session_id:
            return await self.without_session(caller, client)
        is_fit = len(session_id) <= _LONGEST_ID and session_id.isprintable()
        return session_id if is_fit else self.of_session(caller, session_id)

    async def without_session(self, caller: Caller, client: str | None) -> str:
        """The calls of one caller and client are one conversation, in every process, until half an hour of silence."""
        key, now = self._vault.digest(caller.name, client), times.now()
        conversation, saved_at = self._sessionless.get(key) or (str(uuid.uuid4()), 0.0)
        if now - saved_at > _SAVE_EVERY_SECONDS:
            silence = SILENCE_SECONDS + _SAVE_EVERY_SECONDS
            save = partial(
                conversations.continue_sessionless, key=key, new_id=str(uuid.uuid4()), silence_seconds=silence
            )
            with suppress(StoreError):  # The call then stays in the conversation that this process knows.
                conversation = await self._database.write(save, lock=None)
            self._sessionless[key] = conversation, now
            self._sessionless.move_to_end(key)
            if len(self._sessionless) > _MOST_REMEMBERED:
                self._sessionless.popitem(last=False)
        return conversation
