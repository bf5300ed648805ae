"""What may be used only once, whichever process sees it: a console's form, or a session that was logged out."""

import hashlib

from mcp_hooks.store.engine.database import Database
from mcp_hooks.store.tables import tickets


class SpentKeys:
    """Keys that have been used up. The database holds only their hashes."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def spend(self, key: str, seconds: float) -> bool:
        """Remember a key for `seconds`. Returns False if it was spent already."""
        return await self._database.write(lambda tx: tickets.spend(tx, _digest(key), seconds), lock=None)

    async def has(self, key: str) -> bool:
        return await self._database.read(lambda tx: tickets.is_spent(tx, _digest(key)))


def _digest(key: str) -> str:
    # The prefix keeps these apart from the tickets of tool calls, which share their table.
    return "spent " + hashlib.sha256(key.encode(errors="replace")).hexdigest()
