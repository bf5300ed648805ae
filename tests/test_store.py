import asyncio
import stat

import pytest

from mcp_hooks.delivery.options import Options
from mcp_hooks.errors import ConfigError, StoreError
from mcp_hooks.events.callers import Caller
from mcp_hooks.store import log, statements
from tests.support import eventually

pytestmark = pytest.mark.anyio

ANN = Caller("ann")


async def test_a_migration_runs_once_keeps_the_data_and_locks_out_older_versions(project_on_each_engine, monkeypatch):
    project, released = project_on_each_engine, statements.migrations
    async with project.hooks(deliver=False) as hooks:
        await hooks.emit("test.tick")
        before = await hooks.database.read(log.state)
    with monkeypatch.context() as newer:
        newer.setattr(statements, "migrations", lambda engine: [*released(engine), ["CREATE TABLE later (n INTEGER)"]])
        for _ in range(2):
            async with project.hooks(deliver=False) as hooks:
                after = await hooks.database.read(log.state)
            assert (after.version, after.head) == (before.version + 1, 1)
    with pytest.raises(ConfigError, match="made by a newer mcp-hooks"):
        async with project.hooks():
            pass


async def test_a_wrong_key_is_a_clear_error_that_loses_nothing(project_on_each_engine, receiver, monkeypatch):
    project = project_on_each_engine
    async with project.hooks() as hooks:
        made = await hooks.subscriptions.create(ANN, receiver.url, None, Options(events="*"))
    with monkeypatch.context() as wrong:
        wrong.setenv("MCP_HOOKS_SECRET_KEY", "another key, of more than 32 characters")
        with pytest.raises(ConfigError, match="secret key is not the one"):
            async with project.hooks():
                pass
    async with project.hooks() as hooks:
        assert (await hooks.subscriptions.test(ANN, made["id"]))["ok"]


async def test_a_failed_transaction_leaves_nothing(project_on_each_engine):
    async with project_on_each_engine.hooks() as hooks:

        def fail_halfway(tx):
            hooks.publisher.publish(tx, [hooks.factory.custom("test.tick", {}, None)])
            raise KeyError

        with pytest.raises(KeyError):
            await hooks.database.write(fail_halfway)
        assert ((await hooks.database.read(log.state)).head, hooks.stats.events) == (0, {})


async def test_the_default_folder_is_private_and_ignores_itself(project):
    async with project.hooks():
        folder = project.database.parent
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.glob("*.db*")]}
    assert (folder / ".gitignore").read_text() == "*\n"
    assert (modes.pop(".mcp-hooks"), set(modes.values()), "mcp.config.db.key" in modes) == (0o700, {0o600}, True)


async def test_a_file_that_is_no_database_is_named_and_left_alone(project):
    (project.folder / "notes.txt").write_text("my notes " * 100)
    project.configure(database="notes.txt")
    with pytest.raises(StoreError, match=r"notes\.txt cannot be used: file is not a database"):
        async with project.hooks():
            pass
    assert (project.folder / "notes.txt").read_text() == "my notes " * 100


async def test_an_event_that_cannot_be_stored_costs_only_itself(project_on_each_engine, caplog):
    async with project_on_each_engine.hooks() as hooks:
        good, bad = (hooks.factory.custom(name, {}, None) for name in ("test.good", "test.bad"))
        bad.id = None
        for event in (good, bad):
            hooks.journal.add(event)
        await hooks.emit("test.tick")
        assert [each["event"] for each in (await hooks.history.events())[0]] == ["test.tick", "test.good"]
    assert (hooks.stats.dropped_events, "is dropped" in caplog.text) == (1, True)


async def test_a_command_without_the_servers_key_neither_fails_nor_locks_the_server_out(project, receiver, monkeypatch):
    without = {"MCP_HOOKS_SECRET_KEY": ""}
    monkeypatch.setenv("MCP_HOOKS_SECRET_KEY", "the server's own key, of 32 characters or more")
    async with project.hooks() as hooks:
        assert (await project.run("events", env=without)).returncode == 0
        made = await hooks.subscriptions.create(ANN, receiver.url, None, Options(events="*"))
    (key_file := project.database.with_suffix(".db.key")).unlink()
    assert (await project.run("approvals", "list", env=without)).returncode == 0
    assert ((await project.run("worker", env=without)).returncode, key_file.exists()) == (2, False)
    async with project.hooks() as hooks:
        assert (await hooks.subscriptions.test(ANN, made["id"]))["ok"]


async def test_a_stop_waits_for_a_locked_database(project):
    await project.emit(0)
    with project.sqlite() as other:
        async with project.hooks() as hooks:
            other.execute("BEGIN IMMEDIATE")
            await hooks.emit("test.tick")
            asyncio.get_running_loop().call_later(0.3, other.rollback)
    assert hooks.stats.events == {"test.tick": 1}


async def test_a_database_deleted_under_a_running_process_is_reported(project, monkeypatch, caplog):
    monkeypatch.setattr("mcp_hooks.store.sqlite._WATCH_SECONDS", 0.01)
    async with project.hooks():
        project.database.unlink()
        assert await eventually(lambda: "was deleted or replaced" in caplog.text)
