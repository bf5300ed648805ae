"""Opens the config's database for bulk reading, and first commits spilled events and updates the indexes."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcp_hooks._util.errors import HooksError
from mcp_hooks.config import Config
from mcp_hooks.events.summary import counted
from mcp_hooks.runtime import Runtime
from mcp_hooks.store.bulk import engine_parts
from mcp_hooks.store.bulk.connection import BulkConnection, Progress
from mcp_hooks.store.bulk.engines import connect
from mcp_hooks.store.tables import calls

_INDEX_SECONDS = 0.5
"""How long the indexer works between two reports of progress."""
_MOST_FRUITLESS_TURNS = 5
_NUMBERED_BY_A_READ = 5000
"""On PostgreSQL, a read first gives this many arrivals their positions."""


@contextmanager
def opened(config: Config) -> Iterator[BulkConnection]:
    """The database as it is. Unlike a server, this neither creates nor upgrades it."""
    absent = HooksError(f"There is no mcp-hooks database at {config.database_label}. Check --config and MCP_HOOKS_DB.")
    if isinstance(config.database, Path) and not config.database.exists():
        raise absent
    with connect(config.database, config.database_label) as source:
        if not source.version():
            raise absent
        yield source


def take_in_spill(config: Config, source: BulkConnection) -> str | None:
    """Commit the events that this machine spilled in an outage. If some remain, returns a sentence that says so."""
    runtime, arrivals = Runtime(config), engine_parts.arrivals(source)
    runtime.spill.log_id = source.identity().log_id

    async def take_in() -> None:
        async with runtime.open(check_key=False):
            await runtime.journal.catch_up()
            for _ in range(arrivals // _NUMBERED_BY_A_READ):
                await runtime.database.read(calls.index_positions)

    # A runtime would upgrade an older database, of which the user may want a backup first.
    if (arrivals or runtime.spill.count()) and source.version() == source.newest_version():
        asyncio.run(take_in())
    if waiting := runtime.spill.count():
        return (
            f"{runtime.spill.folder} holds {counted(waiting, 'event')} that the database has not taken in. "
            "Run `mcp-hooks worker --drain` with events turned on, and then this command again."
        )
    return None


def upgrade(config: Config, source: BulkConnection) -> None:
    async def open_and_close() -> None:
        async with Runtime(config).open(check_key=False):
            pass

    if source.version() < source.newest_version():
        asyncio.run(open_and_close())


def index_calls(config: Config, source: BulkConnection, progress: Progress) -> None:
    """Bring the calls table up to date with the log, however long that takes."""
    start = calls.index_positions(source.tx)

    async def index() -> None:
        advance = progress("Indexing calls", start.head - start.calls)
        reached, fruitless_turns = start.calls, 0
        async with Runtime(config).open(check_key=False) as runtime:
            while reached < start.head:
                await runtime.indexer.catch_up(_INDEX_SECONDS)
                previous, reached = reached, (await runtime.database.read(calls.index_positions)).calls
                advance(reached - previous)
                fruitless_turns = fruitless_turns + 1 if reached == previous else 0
                if fruitless_turns == _MOST_FRUITLESS_TURNS:
                    raise HooksError(
                        f"The index of calls is {counted(start.head - reached, 'event')} behind the log, and "
                        f"{config.database_label} takes no writes, so calls would be missing. Nothing was written. "
                        "A .jsonl file with no filter but --since and --until needs no index."
                    )

    if start.calls < start.head:
        asyncio.run(index())
