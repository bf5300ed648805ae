"""What may be used only once, whichever process sees it: a console's form, or a session that was logged out."""

import hashlib
from contextlib import suppress

from mcp_hooks._util.errors import StoreError
from mcp_hooks.store.engine.database import Database
from mcp_hooks.store.tables import tickets


class SpentKeys:
    """Keys that have been used up. The database holds only their hashes."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._unsaved: dict[str, float] = {}

    async def spend(self, key: str, seconds: float) -> bool:
        """Remember a key for `seconds`. Returns False if it was spent already."""
        return await self._database.write(lambda tx: tickets.spend(tx, _digest(key), seconds), lock=None)

    async def spend_surely(self, key: str, seconds: float) -> None:
        """Like `spend`, but while the database takes no writes, this process remembers the key for `save`."""
        self._unsaved[key] = seconds
        with suppress(StoreError):
            await self.save()

    async def save(self) -> None:
        for key, seconds in list(self._unsaved.items()):
            await self.spend(key, seconds)
            self._unsaved.pop(key, None)

    async def has(self, key: str) -> bool:
        return key in self._unsaved or await self._database.read(lambda tx: tickets.is_spent(tx, _digest(key)))


def _digest(key: str) -> str:
    # The prefix keeps these apart from the tickets of tool calls, which share their table.
    return "spent " + hashlib.sha256(key.encode(errors="replace")).hexdigest()
