"""A database that is frozen, locked or slow: no wait is endless, and the process says what state it is in."""

import asyncio
import logging
import os

import httpx2
import psycopg
import pytest

from mcp_hooks._util.errors import StoreError
from mcp_hooks.store.engine import postgres as engine
from mcp_hooks.store.engine import postgres_watchdog
from mcp_hooks.store.engine.availability import UncertainCommitError
from mcp_hooks.store.engine.database import PATIENT_SECONDS
from mcp_hooks.store.tables import tickets
from tests.support import DEADLINE, eventually
from tests.support.project import plain
from tests.support.relay import Relay

pytestmark = pytest.mark.anyio

TOKEN = "an-admin-token-for-the-tests-0123456789"


@pytest.fixture
async def relay(project_on_postgres, postgres, monkeypatch):
    """Stands between the project and PostgreSQL. In this process, the watchdog is also made quicker."""
    monkeypatch.setattr(postgres_watchdog, "SLOW_SECONDS", 0.1)
    monkeypatch.setattr(postgres_watchdog, "_LOOK_SECONDS", 0.05)
    async with Relay(postgres.port).running() as relay:
        monkeypatch.setenv("MCP_HOOKS_DB", os.environ["MCP_HOOKS_DB"].replace(f":{postgres.port}/", f":{relay.port}/"))
        yield relay


def setting(tx, sql):
    return tx._cursor.execute(sql).fetchone()[0]


async def test_an_unanswered_commit_is_uncertain_and_then_nobody_waits_until_the_database_is_back(
    project_on_postgres, relay, monkeypatch, caplog
):
    monkeypatch.setattr(postgres_watchdog, "ANSWER_SECONDS", 0.3)
    caplog.set_level(logging.INFO, "mcp_hooks")
    runs = []

    def spend(tx):
        runs.append(tickets.spend(tx, "key", 600))
        relay.freeze_after = b"COMMIT"

    async with project_on_postgres.hooks(deliver=False) as hooks:
        database = hooks.database
        database.availability.is_reported = True
        caplog.clear()
        with pytest.raises(UncertainCommitError, match="may have been saved"):
            await database.write(spend, wait=PATIENT_SECONDS)
        assert database.is_away
        for transact in (database.read, database.write, database.lease):
            with pytest.raises(StoreError, match="does not answer"):
                transact(spend).send(None)  # The error comes before the first pause.
        relay.resume()
        await eventually(lambda: database.takes_writes)
        assert (len(runs), await database.read(lambda tx: tickets.is_spent(tx, "key"))) == (1, True)
    assert [record.action for record in caplog.records] == ["database_away", "database_back"]


async def test_slow_work_goes_on_but_an_overdue_write_and_a_forgotten_connection_are_cut(
    project_on_postgres, relay, monkeypatch
):
    def slowly(tx):
        tx.run_sql("SELECT pg_sleep(0.5)")
        return "done"

    async with project_on_postgres.hooks(deliver=False) as hooks:
        database = hooks.database
        monkeypatch.setitem(engine.LONGEST_STATEMENT_SECONDS, "lease", 0.1)
        slow = [database.read(slowly, wait=0), database.lease(slowly, wait=PATIENT_SECONDS)]
        assert await asyncio.gather(*slow) == ["done", "done"]
        with pytest.raises(StoreError, match="does not answer"):
            await database.lease(lambda tx: tx.run_sql("SELECT pg_sleep(600)"), wait=0)
        relay.forget_connections()
        assert await database.read(lambda tx: setting(tx, "SELECT 1"), wait=DEADLINE) == 1
        assert not database.is_away


async def test_a_server_answers_and_stops_while_postgres_is_frozen(project_on_postgres, relay):
    rules = [{"tool": "p_echo", "action": "require_approval"}]
    project_on_postgres.configure(
        mcpServers={"p": plain()},
        permissions={"rules": rules},
        approvals={"wait_seconds": 600},
        http={"tokens": {"ops": {"token": TOKEN, "admin": True}}},
    )
    async with project_on_postgres.http() as server, httpx2.AsyncClient(base_url=server.url, timeout=DEADLINE) as http:
        http.headers["Authorization"] = f"Bearer {TOKEN}"
        async with server.client(TOKEN) as client:
            held = asyncio.create_task(client.call_tool("p_echo", {}))
            await eventually(lambda: "waits for" in server.stderr)
            assert (await http.get("/ready")).status_code == 200
            relay.freeze()
            assert "approvals cannot be reached" in (await held).content[0].text
            assert "p_echo" in [tool.name for tool in (await client.list_tools()).tools]
        stranger = {"Host": "balancer.test", "Authorization": ""}
        health, ready = await http.get("/health"), await http.get("/ready", headers=stranger)
        assert (health.status_code, health.json()["database"], ready.status_code) == (200, "away", 503)
        metrics = (await http.get("/metrics")).text
        assert "mcp_hooks_database_up 0.0" in metrics
        assert f"mcp_hooks_events_waiting {health.json()['events_waiting']}.0" in metrics
        assert health.json()["events_waiting"] > 0
        assert (await http.get("/console/calls")).status_code == 503
        server.process.terminate()
        await server.exited()
        assert "does not answer" in server.stderr
        assert "Traceback" not in server.stderr


@pytest.mark.slow
async def test_a_locked_file_is_not_ready_although_it_can_be_read(project):
    project.configure(mcpServers={"p": plain()})
    async with project.http() as server, httpx2.AsyncClient(base_url=server.url, timeout=DEADLINE) as http:

        async def is_ready():
            return (await http.get("/ready")).status_code == 200

        with project.sqlite() as neighbour:
            neighbour.execute("BEGIN IMMEDIATE")
            async with server.client() as client:
                await client.call_tool("p_echo", {})
            await eventually(lambda: "Nothing is stored in it until it is back" in server.stderr)
            health = await http.get("/health")
            assert (health.status_code, health.json()["database"], await is_ready()) == (200, "writes_failing", False)
            assert "mcp_hooks_database_up 0.0" in (await http.get("/metrics")).text
        await eventually(is_ready)
        assert "is back, after" in server.stderr
        assert "mcp_hooks_database_up 1.0" in (await http.get("/metrics")).text


async def test_postgres_waits_for_the_disk_if_asked_whatever_its_default(project_on_postgres, caplog):
    with psycopg.connect(os.environ["MCP_HOOKS_DB"], autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET synchronous_commit = off")
    for durability, expected in [("process", "off"), ("power", "on")]:
        project_on_postgres.configure(delivery={"durability": durability})
        async with project_on_postgres.hooks(deliver=False) as hooks:
            assert await hooks.database.write(lambda tx: setting(tx, "SHOW synchronous_commit")) == expected
    assert caplog.text.count("runs with fsync off") == 1


async def test_a_full_file_takes_no_writes_even_if_an_empty_one_commits(project):
    def fill(tx):
        tx.run_sql("PRAGMA max_page_count = 1")
        tx.run_sql("CREATE TABLE ballast AS SELECT zeroblob(1000000)")

    async with project.hooks(deliver=False) as hooks:
        database = hooks.database
        with pytest.raises(StoreError, match="is full"):
            await database.write(fill)
        await database.write(lambda tx: tx.run_sql("PRAGMA max_page_count = 1000000"))
        assert (database.takes_writes, database.is_away) == (False, False)
        await eventually(lambda: database.takes_writes)
