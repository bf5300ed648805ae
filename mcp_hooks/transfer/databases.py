"""Backs up, copies and prunes the config's database."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.logs import log
from mcp_hooks.config import Config
from mcp_hooks.events.summary import counted
from mcp_hooks.runtime import Runtime
from mcp_hooks.store.bulk import copying, engine_parts
from mcp_hooks.store.bulk.connection import BulkConnection, Progress
from mcp_hooks.store.bulk.engines import connect
from mcp_hooks.store.bulk.sqlite import SqliteConnection
from mcp_hooks.store.tables import log as event_log
from mcp_hooks.transfer import key_advice, places, source

Count = Callable[[], Awaitable[int]]
Follow = Callable[[str, Count, Count], AbstractAsyncContextManager[object]]
"""Shows progress, given a description and two callbacks that return the total and the amount done."""


@dataclass(frozen=True)
class Written:
    """A finished backup or copy."""

    label: str
    """Where it is, without any password."""
    rows: dict[str, int]
    """By table. A backup names only `events`."""
    about_the_key: str


def back_up(config: Config, name: str, progress: Progress, *, overwrite: bool) -> Written:
    """Write a snapshot of either engine as a SQLite file."""
    path = places.output_file(name, config)
    if not overwrite:
        places.refuse_to_overwrite(path)
    with source.opened(config) as database:
        if notice := source.take_in_spill(config, database):
            log.warning("The backup lacks the newest events. %s", notice)
        about_the_key = key_advice.for_backup(config, database)
        with places.draft_of(path, replace=overwrite) as draft:
            if isinstance(database, SqliteConnection):
                events = database.back_up(draft, str(path), progress)
            else:
                with connect(draft, str(path)) as target:
                    events = _copy(database, target, progress).rows["events"]
    return Written(str(path), {"events": events}, about_the_key)


def copy(config: Config, name: str, progress: Progress) -> Written:
    location = places.file_or_url(name, config)
    label = replace(config, database=location).database_label
    with source.opened(config) as database:
        if notice := source.take_in_spill(config, database):
            raise HooksError(f"Nothing was copied. {notice}")
        about_the_key = key_advice.for_copy(config, database, location)
        with _target(location, label) as target:
            copied = _copy(database, target, progress)
        _warn_if_in_use(database, copied.head)
    return Written(label, copied.rows, about_the_key)


@contextmanager
def _target(location: Path | str, label: str) -> Iterator[BulkConnection]:
    if isinstance(location, Path) and not location.exists():
        with places.draft_of(location, replace=False) as draft, connect(draft, label) as target:
            yield target
        return
    with connect(location, label) as target:
        # A server keeps the identity and the subscriptions of its database in memory.
        if target.has_other_users():
            raise HooksError(
                f"Another mcp-hooks process has {label} open. Nothing was changed. Copy into a new database."
            )
        yield target
    if isinstance(location, Path):
        places.keep_private(location)


def _copy(database: BulkConnection, target: BulkConnection, progress: Progress) -> copying.Copied:
    copied = copying.copy(database, target, progress)
    if copied.left_out:
        log.warning("These are not known to mcp-hooks, and were not copied: %s.", ", ".join(copied.left_out))
    return copied


def _warn_if_in_use(database: BulkConnection, copied_upto: int) -> None:
    cure = "To move for good, stop every server, and copy again into a new database."
    with database.snapshot():  # Another process may move arrivals into the log between the two counts.
        missed = event_log.events_between(database.tx, copied_upto) + engine_parts.arrivals(database)
    if missed:
        log.warning("%s is still written to: the copy lacks %s. %s", database.label, counted(missed, "event"), cure)
    elif database.has_other_users():
        log.warning(
            "Another process has %s open, and the copy lacks what it does from now on. %s", database.label, cure
        )


async def prune(config: Config, follow: Follow) -> int:
    """Delete the history that is past `delivery.retention_days`. Returns how many events were deleted."""
    age = config.settings.delivery.retention_days * 86400
    async with Runtime(config).open(check_key=config.secret_key is not None) as runtime:
        read = runtime.database.read
        start, end = await read(lambda tx: (event_log.state(tx), event_log.seq_before(tx, times.now() - age)))

        async def to_do() -> int:
            return max(0, end - start.pruned)

        async def done() -> int:
            return (await read(event_log.state)).pruned - start.pruned

        async def events_left() -> int:
            return await read(lambda tx: event_log.events_between(tx, 0, start.head))

        before = await events_left()
        async with follow("Pruning", to_do, done):
            await runtime.retention.prune(older_than=age)
        return before - await events_left()
