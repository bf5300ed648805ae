"""Migrates the schema. A database's "format" is the number of migrations that have been applied to it."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from mcp_hooks.store import migrations
from mcp_hooks.store.engine import statements

if TYPE_CHECKING:
    from mcp_hooks.store.engine.database import Tx


def newest_format(engine: str) -> int:
    return len(statements.migrations(engine))


def stored_format(tx: "Tx") -> int:
    """0 if mcp-hooks has never used the database."""
    return int(tx.value("get_version")) if tx.value("has_schema") else 0


def migrate(tx: "Tx", wanted: int) -> None:
    steps, stored = statements.migrations(tx.engine), stored_format(tx)
    for number, step in enumerate(steps[stored:wanted], start=stored + 1):
        for sql in step:
            # Even with IF NOT EXISTS, this needs a privilege that a role may lack if an admin created the schema.
            if not (sql.strip().startswith("CREATE SCHEMA") and tx.value("schema_exists")):
                tx.run_sql(sql)
        for script in Path(migrations.__file__).parent.glob(f"{number:04}_*.py"):
            importlib.import_module(f"{migrations.__name__}.{script.stem}").backfill(tx)
    if stored < wanted == len(steps):
        for sql in statements.functions(tx.engine):
            tx.run_sql(sql)
    tx.run("set_version", version=wanted)


def size_in_bytes(tx: "Tx") -> int:
    return int(tx.value("get_database_bytes"))
