"""On an unusual platform, mcp-hooks works or stops with the cause."""

import ast
import re
import sqlite3
import sys
import tomllib
from importlib.metadata import packages_distributions

import psycopg
import pytest

from mcp_hooks._util.errors import ConfigError
from mcp_hooks.store.engine import postgres as postgres_engine
from mcp_hooks.store.engine import sqlite as sqlite_engine
from tests.support.project import ROOT

pytestmark = pytest.mark.anyio


async def stores(project, text="é 世界 🙂"):
    async with project.hooks() as hooks:
        await hooks.emit("test.tick", text=text, tool=text)
        return (await hooks.history.events())[0][0]["data"]["text"] == text


async def test_a_sqlite_that_is_too_old_or_lacks_an_extension_stops_the_start(project, monkeypatch):
    monkeypatch.setitem(sqlite_engine._EXTENSIONS, "FTS5", "CREATE VIRTUAL TABLE probe USING not_built_in (text)")
    with pytest.raises(ConfigError, match="built without FTS5"):
        await stores(project)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(ConfigError, match=r"needs 3\.35 or newer"):
        await stores(project)
    assert not project.database.exists()


async def test_an_encoding_that_would_drop_events_stops_a_server_but_not_a_reader(
    project_on_postgres, postgres, monkeypatch
):
    project = project_on_postgres
    monkeypatch.setenv("MCP_HOOKS_DB", postgres.new_database("ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0"))
    assert await stores(project)
    monkeypatch.setenv("MCP_HOOKS_DB", postgres.new_database("ENCODING LATIN1 LOCALE 'C' TEMPLATE template0"))
    with pytest.raises(ConfigError, match="has the encoding LATIN1"):
        await stores(project)
    with monkeypatch.context() as unchecked:
        unchecked.setattr(postgres_engine, "_ENCODINGS", ("LATIN1",))
        assert await stores(project, "é")
    with pytest.raises(ConfigError, match="has the encoding LATIN1"):
        await stores(project)
    assert [event["data"]["text"] for event in await project.json("events")] == ["é"]


async def test_a_role_that_cannot_create_a_schema_can_use_a_ready_made_one(project_on_postgres, postgres, monkeypatch):
    url = postgres.new_database()
    monkeypatch.setenv("MCP_HOOKS_DB", url.replace("//tests:", "//modest:"))
    with psycopg.connect(url, autocommit=True) as administrator:
        administrator.execute("CREATE ROLE modest LOGIN")
        with pytest.raises(ConfigError, match=r"permission denied.*CREATE SCHEMA mcp_hooks"):
            await stores(project_on_postgres)
        administrator.execute("CREATE SCHEMA mcp_hooks; GRANT USAGE, CREATE ON SCHEMA mcp_hooks TO modest")
    assert await stores(project_on_postgres)


def test_whatever_is_imported_is_declared():
    def plain(requirement):
        return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name, listed in project["optional-dependencies"].items() if name != "dev" for each in listed]
    declared = set(map(plain, project["dependencies"] + extras))
    imported = set()
    for path in (ROOT / "mcp_hooks").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) else []
            imported |= {name.partition(".")[0] for name in names}
    providers = packages_distributions()
    outside = imported - sys.stdlib_module_names - {"mcp_hooks"}
    assert {name for name in outside if declared.isdisjoint(map(plain, providers[name]))} == set()
