"""A connection for work that takes minutes, where `Database` is made for transactions that take milliseconds."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from mcp_hooks._util.errors import ConfigError
from mcp_hooks.store.engine import schema
from mcp_hooks.store.engine.database import Database, Tx

T = TypeVar("T")
Values = tuple[Any, ...]

Advance = Callable[[int], object]
"""A callback that takes how many more units of a step are done."""
Progress = Callable[[str, int | None], Advance]
"""Begins a step of long work, given its description and, if known, its number of units."""

_REPORT_EVERY = 500


@dataclass(frozen=True)
class Compaction:
    """The bytes that a database took before and after it was compacted."""

    before: int
    after: int
    is_complete: bool
    """False if another process kept some of the space in use."""


@dataclass(frozen=True)
class Identity:
    """The part of `log.State` that every version of the schema has."""

    log_id: str
    key_check: str | None
    head: int


class BulkConnection(ABC):
    """One blocking connection with no deadlines. It never upgrades a database unless it is asked to."""

    def __init__(self, database: Database, driver_connection: Any) -> None:
        self.label = database.label
        self.engine = database.engine
        self.tx = Tx(database, driver_connection.cursor())
        """Runs the store's named statements, in whatever transaction this connection is in."""
        self._connection = driver_connection

    def close(self) -> None:
        """Whatever is not committed by now is rolled back."""
        self._connection.close()

    def version(self) -> int:
        """How many migrations the database has had, or 0 if mcp-hooks has never used it."""
        version = schema.stored_format(self.tx)
        if version > self.newest_version():
            raise ConfigError(f"The database {self.label} was made by a newer mcp-hooks. Upgrade mcp-hooks.")
        return version

    def newest_version(self) -> int:
        return schema.newest_format(self.engine)

    def identity(self) -> Identity:
        return Identity(**self.tx.rows("bulk_identity")[0])

    def migrate(self, version: int) -> None:
        schema.migrate(self.tx, version)

    def tables(self) -> dict[str, list[str]]:
        """Each table's columns, from the engine's own catalogue."""
        found = defaultdict(list)
        for row in self.tx.rows("bulk_columns"):
            found[row["table_name"]].append(row["column_name"])
        return dict(found)

    def count(self, table: str) -> int:
        return int(self._value(f"SELECT count(*) FROM {quoted(table)}"))

    def largest(self, table: str, column: str) -> int:
        return int(self._value(f"SELECT max({quoted(column)}) FROM {quoted(table)}") or 0)

    def clear(self, table: str) -> None:
        self._connection.execute(f"DELETE FROM {quoted(table)}")

    def rows(self, table: str, columns: Sequence[str]) -> Iterator[Values]:
        """Every row, a few at a time and in no particular order."""
        return self.guarded(self._stream(f"SELECT {quoted(*columns)} FROM {quoted(table)}"))

    def guarded(self, reader: Iterable[T]) -> Iterator[T]:
        """Attribute an iterator's errors to this database, even while another database is consuming its rows."""
        with self.errors():
            yield from reader

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Every read within the block sees the database as it was at the first read. Writers are not held up."""
        self._begin_snapshot()
        yield
        self._connection.execute("COMMIT")

    @contextmanager
    def sole_writer(self) -> Iterator[None]:
        """One transaction that keeps other writers out. After an error, only `close` may be called."""
        self._begin_alone()
        yield
        self._connection.execute("COMMIT")

    def _value(self, sql: str) -> Any:
        return self._connection.execute(sql).fetchone()[0]

    @abstractmethod
    def errors(self) -> AbstractContextManager[None]:
        """Turns the driver's errors into a StoreError that names this database."""

    @abstractmethod
    def insert(self, table: str, columns: Sequence[str], rows: Iterable[Values]) -> None: ...

    @abstractmethod
    def finish_loading(self) -> None:
        """Call this after many inserts."""

    @abstractmethod
    def has_other_users(self) -> bool:
        """Whether a server or another command has the database open. Call this outside a transaction."""

    @abstractmethod
    def compact(self, progress: Progress) -> Compaction: ...

    @abstractmethod
    def _stream(self, sql: str) -> Iterator[Values]: ...

    @abstractmethod
    def _begin_snapshot(self) -> None: ...

    @abstractmethod
    def _begin_alone(self) -> None: ...


def quoted(*names: str) -> str:
    return ", ".join('"' + name.replace('"', '""') + '"' for name in names)


def reporting(items: Iterable[T], advance: Advance) -> Iterator[T]:
    """Pass the items on, and report them as done in batches, since a report costs more than most items."""
    count = 0
    for count, item in enumerate(items, 1):
        yield item
        if count % _REPORT_EVERY == 0:
            advance(_REPORT_EVERY)
    advance(count % _REPORT_EVERY)
