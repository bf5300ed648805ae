import asyncio
import shutil
import sqlite3
import stat
from contextlib import closing, suppress
from pathlib import Path

import pytest

from mcp_hooks._util.errors import ConfigError, StoreError
from mcp_hooks.events.callers import Caller
from mcp_hooks.store.bulk import engines as bulk
from mcp_hooks.store.engine import statements
from mcp_hooks.store.tables import log
from mcp_hooks.subscriptions.options import Options
from tests.support.agent_reports import fire, shell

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


async def test_an_event_that_cannot_be_stored_holds_up_no_other_and_is_kept(project_on_each_engine, caplog):
    async with project_on_each_engine.hooks() as hooks:
        good, bad = (hooks.factory.custom(name, {}, None) for name in ("test.good", "test.bad"))
        bad.id = None
        for event in (good, bad):
            hooks.journal.add(event)
        await hooks.emit("test.tick")
        assert [each["event"] for each in (await hooks.history.events())[0]] == ["test.tick", "test.good"]
    assert (hooks.stats.dropped_events, f"is kept in {hooks.spill.rejected_file}" in caplog.text) == (0, True)
    assert "test.bad" in hooks.spill.rejected_file.read_text()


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


async def test_a_process_whose_database_is_deleted_says_so_and_keeps_its_events_for_the_next(project, caplog):
    async with project.hooks() as hooks:
        shutil.rmtree(project.database.parent)
        await hooks.emit("test.tick", n=1)
        assert "was deleted or replaced" in caplog.text
        async with project.hooks(deliver=False) as afresh:
            assert [each["data"]["n"] for each in (await afresh.history.events())[0]] == [1]
    assert (project.database.parent / ".gitignore").exists()


async def test_a_process_that_finds_a_newer_format_spills_and_asks_for_a_restart(project_on_each_engine, caplog):
    project = project_on_each_engine
    async with project.hooks() as outdated, project.hooks(deliver=False) as idle:
        known = outdated.database.format
        await outdated.database.write(lambda tx: tx.run("set_version", version=known + 1))
        await outdated.emit("test.tick", n=1)
        assert (outdated.spill.count(), outdated.database.needs_restart()) == (1, True)
        assert "upgraded by a newer mcp-hooks" in caplog.text
        with pytest.raises(StoreError, match="needs a restart"):
            await idle.database.write(lambda tx: tx.run("set_key_check", key_check="changed"), lock=None)
    with bulk.connect(outdated.config.current.database, "it") as database:
        assert (database.count("events"), database.identity().key_check != "changed") == (0, True)
        database.tx.run("set_version", version=known)
    async with project.hooks(deliver=False) as newer:
        assert [each["data"]["n"] for each in (await newer.history.events())[0]] == [1]


def test_migrations_are_numbered_without_a_gap():
    names = sorted(path.name for path in Path(statements.__file__).parent.with_name("migrations").glob("*.sql"))
    assert [int(name[:4]) for name in names] == list(range(1, len(names) + 1))


@pytest.mark.parametrize("durability", ["power", "process"])
@pytest.mark.slow
async def test_the_write_ahead_log_stays_small_and_is_checkpointed_only_under_the_write_lock(
    project, monkeypatch, durability
):
    project.configure(delivery={"durability": durability})
    connect, could_write = sqlite3.connect, []

    def try_to_write_during_checkpoint(sql):
        if "wal_checkpoint" in sql:
            with closing(connect(project.database, timeout=0)) as other, suppress(sqlite3.OperationalError):
                could_write.append(False)
                other.execute("BEGIN IMMEDIATE")
                could_write[-1] = True

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(try_to_write_during_checkpoint)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    async with project.hooks(deliver=False) as hooks:
        assert await hooks.database.append(lambda tx: tx.run_sql("PRAGMA wal_autocheckpoint")) == [(0,)]
        for _ in range(200):
            await hooks.emit("test.tick", text="word " * 40_000)
        assert Path(f"{project.database}-wal").stat().st_size < 17_000_000
        with bulk.connect(project.database, "it") as database:
            assert database.tx.run_sql("PRAGMA wal_autocheckpoint") == [(0,)]
            assert database.compact(lambda *_: int).is_complete
    assert len(could_write) >= 2 and not any(could_write)


async def test_with_events_turned_off_the_other_tables_are_still_pruned(project, monkeypatch):
    monkeypatch.setenv("MCP_HOOKS_ENABLED", "false")
    project.configure(permissions={"rules": {"Write": "require_approval"}}, approvals={"wait_seconds": 0})
    tables = ["agent_calls", "conversation_tools", "conversations", "sessionless_conversations", "approvals"]

    def counts():
        with project.sqlite() as database:
            return [database.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables]

    async with project.hooks(deliver=False) as hooks:
        for report in (shell(), shell(session_id=None), shell(tool="Write")):
            await fire(hooks, report)
        await hooks.approvals.decide((await hooks.approvals.pending())[0]["id"], approve=False, by="test")
        await fire(hooks, shell(tool="Write"))
        assert all(counts())
        await hooks.retention.prune(older_than=0)
        assert not any(counts())
