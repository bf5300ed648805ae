"""Writes an export as a SQLite file that is laid out for people and for Datasette, and not for mcp-hooks."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlite_utils

from mcp_hooks.store.bulk.connection import Progress, Values, quoted
from mcp_hooks.store.bulk.sqlite import insert_statement, prepare_for_long_work, sqlite_errors

_KEYS = {"calls": "id", "events": "position", "approvals": "id"}
_REFERENCES = {"call_id": "calls", "approval_id": "approvals"}
_SEARCHED = {
    "calls": ["tool", "arguments", "error"],
    "events": ["event", "data"],
    "approvals": ["tool", "rule", "reason"],
}
_JSON_COLUMNS = ("arguments", "data")
_INDEXED = {
    "calls": ["started_at", "tool", "conversation_id", "approval_id"],
    "events": ["id", "event", "call_id", "approval_id"],
    "approvals": ["call_id"],
}


class ExportDatabase:
    """The tables `calls`, `events` and `approvals`, with foreign keys and full-text search."""

    def __init__(self, database: sqlite_utils.Database, tables: Mapping[str, Mapping[str, Any]]) -> None:
        self._database = database
        self._tables = tables
        # A file that is not finished is thrown away, so it needs neither a journal nor flushes.
        database.execute("PRAGMA journal_mode = OFF")
        database.execute("PRAGMA synchronous = OFF")
        prepare_for_long_work(database.conn)
        for name, columns in tables.items():
            database.table(name).create(dict(columns), pk=_KEYS[name])
        database.add_foreign_keys([(name, column, other, "id") for name, column, other in self._references()])
        for name, searched in _SEARCHED.items():
            database.table(name).enable_fts(searched)

    def add(self, table: str, rows: Iterable[Values]) -> int:
        """Returns how many rows the table then has. The driver takes them one at a time, unlike `insert_all`."""
        with self._database.conn as connection:
            statement = insert_statement(table, list(self._tables[table]))
            connection.executemany(statement.replace("INSERT", "INSERT OR REPLACE", 1), rows)
        return int(self._database.table(table).count)

    def finish(self, progress: Progress) -> None:
        advance = progress("Indexing", sum(map(len, _INDEXED.values())) + len(_SEARCHED))
        with self._database.conn as connection:
            # What a row refers to may have been pruned, or lie outside the export's time.
            for name, column, other in self._references():
                connection.execute(
                    f"UPDATE {name} SET {column} = NULL WHERE {column} IS NOT NULL "
                    f"AND NOT EXISTS (SELECT 1 FROM {other} WHERE {other}.id = {name}.{column})"
                )
        for name, columns in _INDEXED.items():
            for column in columns:
                self._database.table(name).create_index([column])
                advance(1)
        for name, columns in _SEARCHED.items():
            words = ", ".join(map(_words_of, columns))
            with self._database.conn as connection:
                connection.execute(
                    f"INSERT INTO {name}_fts (rowid, {quoted(*columns)}) SELECT rowid, {words} FROM {name}"
                )
            advance(1)

    def _references(self) -> list[tuple[str, str, str]]:
        """Each foreign key, as its table, its column and the table that it refers to."""
        return [
            (name, column, _REFERENCES[column])
            for name, columns in self._tables.items()
            for column in columns
            if column in _REFERENCES
        ]


def _words_of(column: str) -> str:
    """The SQL for a column's text as it is searched. JSON's escape for a line break would join the next word."""
    sql = quoted(column)
    for escape in (r"\\", r"\n", r"\r", r"\t") if column in _JSON_COLUMNS else ():
        sql = f"replace({sql}, '{escape}', ' ')"
    return sql


@contextmanager
def export_database(file: Path, name: str, tables: Mapping[str, Mapping[str, Any]]) -> Iterator[ExportDatabase]:
    """`tables` gives each table's columns and their types. `name` stands for the file in errors."""
    with (
        sqlite_errors(f"{name} cannot be written"),
        closing(sqlite_utils.Database(file, execute_plugins=False)) as database,
    ):
        yield ExportDatabase(database, tables)
