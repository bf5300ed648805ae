"""Opens a `BulkConnection` on either engine."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mcp_hooks.store.bulk.connection import BulkConnection
from mcp_hooks.store.bulk.sqlite import SqliteConnection
from mcp_hooks.store.engine import engines


@contextmanager
def connect(location: Path | str, label: str) -> Iterator[BulkConnection]:
    """A SQLite file must exist already. `label` names the database in errors, without any password."""
    database = engines.choose(location, label)
    connection: BulkConnection
    if isinstance(location, Path):
        connection = SqliteConnection(database, location)
    else:
        from mcp_hooks.store.bulk.postgres import PostgresConnection

        connection = PostgresConnection(database, location)
    with connection.errors(), closing(connection):
        yield connection
