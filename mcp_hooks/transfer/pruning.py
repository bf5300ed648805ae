"""Prunes at once, where a server would do so at its next turn."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from mcp_hooks._util import times
from mcp_hooks.config import Config
from mcp_hooks.runtime import Runtime
from mcp_hooks.store.bulk import counts
from mcp_hooks.store.tables import log

Count = Callable[[], Awaitable[int]]
Follow = Callable[[str, Count, Count], AbstractAsyncContextManager[object]]
"""Shows progress, given a description and ways to ask how much there is to do and how much is done."""


async def prune(config: Config, follow: Follow) -> int:
    """Delete the history that is past `delivery.retention_days`. Returns how many events went."""
    age = config.settings.delivery.retention_days * 86400
    async with Runtime(config).open(check_key=config.secret_key is not None) as runtime:
        read = runtime.database.read
        start, end = await read(lambda tx: (log.state(tx), log.seq_before(tx, times.now() - age)))

        async def to_do() -> int:
            return max(0, end - start.pruned)

        async def done() -> int:
            return (await read(log.state)).pruned - start.pruned

        async def events_left() -> int:
            return await read(lambda tx: counts.events_between(tx, 0, start.head))

        before = await events_left()
        async with follow("Pruning", to_do, done):
            await runtime.retention.prune(older_than=age)
        return before - await events_left()
