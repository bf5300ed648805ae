"""Copies every row of one database into another, on any pair of engines. It learns the tables from the catalogue."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mcp_hooks._util.errors import HooksError
from mcp_hooks.store.bulk import engine_parts
from mcp_hooks.store.bulk.connection import BulkConnection, Progress, Values, reporting
from mcp_hooks.store.engine import statements
from mcp_hooks.store.engine.database import storable


@dataclass(frozen=True)
class Copied:
    """What a copy holds."""

    rows: dict[str, int]
    """The number of rows in each table."""
    left_out: list[str]
    """Tables, columns and sequences that are not this program's, such as a table that someone added by hand."""
    head: int
    """The position of the newest event when the copy began."""


@dataclass
class _Checksum:
    """An order-independent checksum of rows, as the engines sort text differently. Valid only within one process."""

    rows: int = 0
    total: int = 0

    def add(self, row: Values) -> Values:
        self.rows += 1
        self.total += hash(row)
        return row


def copy(source: BulkConnection, target: BulkConnection, progress: Progress) -> Copied:
    """Fill an empty target from one snapshot, in one transaction that commits only if the rows read back the same.

    The source is not changed. Its rows go into the schema of its own version, and then the target is upgraded.
    """
    with source.snapshot(), target.sole_writer():
        with source.errors():
            version, in_source = source.version(), source.tables()
            counts = {table: source.count(table) for table in in_source if table not in engine_parts.REBUILT}
            head = source.identity().head
            given_out = engine_parts.numbers_given_out(source)
        _refuse_unless_empty(target, version)
        target.migrate(version)
        tables, left_out = _match(in_source, target.tables())
        counts = {table: counts[table] for table in tables}

        advance = progress("Copying", sum(counts.values()))
        written = {table: _Checksum() for table in tables}
        for table, columns in tables.items():
            target.clear(table)
            rows = reporting(_without_nul(source.rows(table, columns)), advance)
            target.insert(table, columns, map(written[table].add, rows))

        advance = progress("Checking", sum(counts.values()))
        for table, columns in tables.items():
            found = _Checksum()
            for row in reporting(target.rows(table, columns), advance):
                found.add(row)
            if found != written[table] or found.rows != counts[table]:
                raise HooksError(f"The table {table} reads back differently from {target.label}. Nothing was copied.")

        left_out += engine_parts.advance_sequences(target, given_out)
        target.migrate(target.newest_version())
        target.finish_loading()
        engine_parts.rebuild_indexes(target, progress)
    return Copied(counts, left_out, head)


def _refuse_unless_empty(target: BulkConnection, source_version: int) -> None:
    """Raise if the target holds data. Empty tables and the config's subscribers, which any command adds, are fine."""
    occupied = list(target.tables())
    if occupied and target.version():
        scripts = " ".join(sql for step in statements.migrations(target.engine) for sql in step)
        born_with_rows = set(re.findall(r"INSERT INTO (\w+) \([^)]*\) VALUES", scripts))
        if not target.tx.value("bulk_count_agents_subscriptions"):
            born_with_rows.add("subscriptions")
        occupied = [table for table in occupied if table not in born_with_rows and target.count(table)]
    if occupied:
        raise HooksError(
            f"{target.label} is not empty: it has {', '.join(occupied[:4])}{' and more' * (len(occupied) > 4)}. "
            "Nothing was changed. Copy into a new database."
        )
    if target.version() > source_version:
        raise HooksError(
            f"{target.label} has newer tables than the database to copy. Copy into a new database, or first upgrade "
            "the old one by running `mcp-hooks events` on it."
        )


def _match(source: dict[str, list[str]], target: dict[str, list[str]]) -> tuple[dict[str, list[str]], list[str]]:
    """The columns to copy, by table, and the names of what the target has no place for."""
    tables, left_out = {}, []
    for table, columns in source.items():
        if table in engine_parts.REBUILT:
            continue
        if table not in target:
            left_out.append(table)
            continue
        wanted = [column for column in columns if f"{table}.{column}" not in engine_parts.REBUILT]
        tables[table] = [column for column in wanted if column in target[table]]
        left_out += [f"{table}.{column}" for column in wanted if column not in target[table]]
    return tables, left_out


def _without_nul(rows: Iterable[Values]) -> Iterator[Values]:
    """SQLite can hold a NUL in text and PostgreSQL cannot, so it is replaced as the store does when it writes."""
    for row in rows:
        yield tuple([storable(value) if isinstance(value, str) and "\0" in value else value for value in row])
