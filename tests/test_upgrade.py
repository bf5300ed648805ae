"""Processes of the released version go on working while today's code migrates their database and shares it."""

import asyncio
import json
import re
from collections import Counter
from pathlib import Path

import httpx2
import pytest

from mcp_hooks.config import load
from mcp_hooks.store import engines, statements
from tests.support import eventually
from tests.support.project import plain, webhook
from tests.test_released_database import ONLY_ECHOES, ask, is_held, use

pytestmark = pytest.mark.anyio

TOKEN = "an-admin-token-for-the-tests-0123456789"


def labels(receiver):
    return Counter(post.body.get("label") or post.data["arguments"]["label"] for post in receiver.posts)


class Upgrade:
    """A project with the config of the released processes, and beside it a config that uses today's features."""

    def __init__(self, project, receivers):
        self.project = project
        self.receivers = {name: receivers() for name in ("old", "both", "new", "old agent", "new agent")}
        self.sent = Counter()
        shared = {
            "servers": {"p": plain()},
            "permissions": {"rules": {"p_mark": "require_approval"}},
            "http": {"tokens": {"olga": {"token": TOKEN, "admin": True}}},
            "database": str(project.database),
        }
        project.configure(
            **shared, webhooks=[self._subscriber("old"), self._subscriber("both")], approvals={"wait_seconds": 0}
        )
        template = {"format": "template", "template": {"label": "{{data.arguments.label}}"}, "rate_limit": "500/second"}
        webhooks = [self._subscriber("both"), self._subscriber("new", **template)]
        self.new_config = project.folder / "new.json"
        self.new_config.write_text(json.dumps(shared | {"webhooks": webhooks, "approvals": {"wait_seconds": 2}}))

    def _subscriber(self, name, **more):
        return webhook(self.receivers[name], "tool_call", name=name, **ONLY_ECHOES, **more)

    async def echo(self, server, label):
        await use(server, "p_echo", label=label)
        self.sent[label] += 1

    async def subscribe(self, server, name):
        await use(server, "memory_subscribe", url=self.receivers[name].url, events="tool_call", **ONLY_ECHOES)

    async def check_deliveries(self, expected):
        """`expected` has the labels of the calls that each receiver must have got, each call once."""
        for name, wanted in expected.items():
            counts = {label: self.sent[label] for label in wanted}
            await self.receivers[name].wait(sum(counts.values()))
            assert labels(self.receivers[name]) == counts, name


async def approve_in_released_console(console, request_id):
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}) as http:
        answer = await http.post(f"{console.url}/console/approvals/{request_id}/approve")
    assert answer.status_code == 200, answer.text


async def check_memories_are_shared(old, new):
    first = await use(old, "memory_store", title="Rota", content="The keeper is Åsa.")
    merged = await use(new, "memory_store", title="Rota", content="The keeper is Bo.")
    other = await use(new, "memory_store", title="Lamps", content="Two are lit.")
    await use(old, "memory_link", source_id=first["id"], target_id=other["id"])
    for server in (old, new):
        memory = await use(server, "memory_get", id=merged["id"])
        assert (memory["id"], memory["content"], len(memory["links"])) == (first["id"], "The keeper is Bo.", 1)


async def check_approvals_are_shared(project, old, old_console, new):
    async with project.hooks(deliver=False) as operator:
        assert await is_held(old, {"mark": "asked by old"})
        [request] = await operator.approvals.pending()
        await operator.approvals.decide(request["id"], approve=True, by="olga")
        await use(old, "p_mark", mark="asked by old")

        waiting = asyncio.create_task(use(new, "p_mark", mark="asked by new"))
        [request] = await eventually(operator.approvals.pending)
        await approve_in_released_console(old_console, request["id"])
        await waiting
        assert (await operator.approvals.get(request["id"]))["status"] == "used"
    assert await is_held(old, {"mark": "asked by new"})
    assert [(project.folder / f"asked by {side}").read_text() for side in ("old", "new")] == ["mark\n"] * 2


async def test_released_processes_keep_answering_storing_and_delivering_through_an_upgrade(
    project_on_each_engine, released, receivers
):
    project, upgrade = project_on_each_engine, Upgrade(project_on_each_engine, receivers)
    async with (
        project.start("serve", env=released) as old,
        project.listening("console", "--port", "0", env=released) as old_console,
    ):
        await upgrade.subscribe(old, "old agent")
        for _ in range(6):  # The driver prepares a statement that has run this often, which a migration may break.
            await upgrade.echo(old, "old")
            await use(old, "memory_list_subscriptions")

        async with project.start("serve", "--config", upgrade.new_config) as new:
            starting = asyncio.create_task(ask(new, "tools/list"))
            while not starting.done():
                await upgrade.echo(old, "old")
                await asyncio.wait([starting], timeout=0.02)
            await upgrade.subscribe(new, "new agent")
            for _ in range(10):
                await asyncio.gather(upgrade.echo(old, "old beside new"), upgrade.echo(new, "new"))
            await check_memories_are_shared(old, new)
            await check_approvals_are_shared(project, old, old_console, new)
            await upgrade.check_deliveries({"new": ["new"]})

        await upgrade.echo(old, "old alone")
        listed = await use(old, "memory_list_subscriptions")
        assert len(listed["subscriptions"]) == len(upgrade.receivers)
        await upgrade.check_deliveries(
            {
                "old": ["old", "old beside new", "old alone"],
                "both": upgrade.sent,
                "old agent": upgrade.sent,
                "new agent": ["old beside new", "new", "old alone"],
            }
        )
    assert (old.process.returncode, old_console.process.returncode, new.process.returncode) == (0, 0, 0)
    assert not re.search("Traceback|cannot be used|dropped", project.stderr, re.IGNORECASE), project.stderr

    refused = await project.run("events", env=released)
    assert (refused.returncode, "made by a newer mcp-hooks" in refused.stderr) == (2, True)


async def test_no_migration_changes_the_columns_of_a_table_that_the_released_version_reads_whole(
    project_on_each_engine, released, monkeypatch
):
    """A running process fails on a column that it does not know. Put a new column in a table beside these."""
    released_sql = "".join(path.read_text() for path in Path(released["PYTHONPATH"]).glob("mcp_hooks/store/sql/*.sql"))
    tables = {"".join(found) for found in re.findall(r"SELECT (?:\* FROM (\w+)|(\w+)\.\*)", released_sql)}
    assert {"state", "subscriptions", "approvals", "deliveries"} < tables

    def columns(tx):
        results = ((table, tx._cursor.execute(f"SELECT * FROM {table} LIMIT 0")) for table in tables)
        return {table: [tuple(column)[:2] for column in result.description] for table, result in results}

    async def columns_after(steps):
        database = engines.choose(config.database, config.database_label)
        monkeypatch.setattr(statements, "migrations", lambda engine: migrations(engine)[:steps])
        try:
            await database.open()
            return await database.read(columns, needs_log=False)
        finally:
            await database.close()

    config, migrations = load(project_on_each_engine.path), statements.migrations
    assert await columns_after(1) == await columns_after(None)
