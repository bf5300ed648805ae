"""Reads the SQL of the store's `.sql` files, which is written once for both engines.

A statement starts with `-- name: x`, and its parameters are `:name`. `IN :name` takes a list. A line that ends in
`-- if word` is kept only if that word is the engine, or a parameter that is not None. A migration whose
name ends in `.postgres.sql` does nothing on SQLite.
"""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path

_STORE = Path(__file__).parents[1]
_FUNCTIONS = _STORE / "engine/functions.sql"
_CONDITION = re.compile(r"-- if (\w+)$", re.MULTILINE)
_STATEMENT = re.compile(r"(?:\$\$.*?\$\$|[^;])+", re.DOTALL)  # The body of a function has semicolons of its own.


@cache
def _named() -> dict[str, str]:
    files = [*_STORE.glob("tables/*.sql"), _STORE / "engine/schema.sql", _STORE / "bulk/bulk.sql"]
    parts = re.split(r"(?m)^-- name: (\w+)$", "".join(path.read_text("utf-8") for path in files))
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def _select_lines(sql: str, words: Collection[str]) -> str:
    lines = (line for line in sql.splitlines() if not (need := _CONDITION.search(line)) or need[1] in words)
    return "\n".join(line.partition("--")[0] for line in lines).strip()


@cache
def conditions(name: str) -> tuple[str, ...]:
    return tuple(set(_CONDITION.findall(_named()[name])))


@cache
def statement(name: str, engine: str, present: tuple[str, ...]) -> str:
    return for_driver(_select_lines(_named()[name], (engine, *present)), engine)


def for_driver(sql: str, engine: str) -> str:
    """Spell a statement's parameters as the engine's driver takes them."""
    if engine == "sqlite":
        return re.sub(r"IN (:\w+)", r"IN (SELECT value FROM json_each(\1))", sql)
    return re.sub(r"(?<!:):(\w+)", r"%(\1)s", re.sub(r"IN (:\w+)", r"= ANY(\1)", sql))


def migrations(engine: str) -> list[list[str]]:
    """The statements of each migration, oldest first. A database's version is how many it has had."""
    steps = []
    for path in sorted(_STORE.glob("migrations/*.sql")):
        is_for_engine = path.suffixes in ([".sql"], [f".{engine}", ".sql"])
        steps.append(_script(path, engine) if is_for_engine else [])
    return steps


def functions(engine: str) -> list[str]:
    return _script(_FUNCTIONS, engine) if engine == "postgres" else []


def _script(path: Path, engine: str) -> list[str]:
    return [sql for sql in _STATEMENT.findall(_select_lines(path.read_text("utf-8"), [engine])) if sql.strip()]
