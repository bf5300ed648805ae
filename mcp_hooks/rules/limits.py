"""Counts calls against the rules' limits, exactly, across processes and restarts."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from mcp_hooks._util.errors import StoreError
from mcp_hooks.calls.decision import Limit
from mcp_hooks.store.engine import locks
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import limit_uses


class Limits:
    """A sliding window for each limit and caller. A limit with `enforce: false` is counted too, and stops nothing."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def seconds_until_free(self, limit: Limit) -> float:
        """0 if one more call may run now. Raises StoreError."""
        try:
            return await self._database.read(partial(_seconds_until_free, limit), needs_log=False)
        except StoreError:
            if limit.enforce:
                raise
            return 0

    async def count(self, limits: Sequence[Limit]) -> tuple[Limit, float] | None:
        """Count one call against all the limits. If one is used up, count nothing, and return it with its wait."""

        def write(tx: Tx) -> tuple[Limit, float] | None:
            for key in sorted({limit.key for limit in limits if limit.enforce}):
                tx.lock(locks.of_limit(key))
            for limit in limits:
                if limit.enforce and (seconds := _seconds_until_free(limit, tx)):
                    return limit, seconds
            for key, window in {limit.key: limit.rate.seconds for limit in limits}.items():
                limit_uses.add(tx, key, window)
            return None

        if any(limit.enforce for limit in limits):
            return await self._database.write(write, lock=None)
        with suppress(StoreError):
            await self._database.write(write, lock=None)
        return None


def _seconds_until_free(limit: Limit, tx: Tx) -> float:
    return limit_uses.seconds_until_fewer(tx, limit.key, limit.rate.most)
