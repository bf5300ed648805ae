"""Chooses the engine."""

from pathlib import Path

from mcp_hooks._util.errors import ConfigError
from mcp_hooks.store.engine.database import Database
from mcp_hooks.store.engine.sqlite import SqliteDatabase


def choose(location: Path | str, label: str) -> Database:
    if isinstance(location, Path):
        return SqliteDatabase(location)
    try:
        from mcp_hooks.store.engine.postgres import PostgresDatabase
    except ImportError:
        raise ConfigError("PostgreSQL needs the extra `postgres`: in a clone, run pip install '.[postgres]'.") from None
    return PostgresDatabase(location, label)
