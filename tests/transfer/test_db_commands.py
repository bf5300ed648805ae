"""`db backup`, `db copy` and `db compact`, and the progress of long commands."""

import asyncio
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from mcp_hooks import config
from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.events.callers import Caller
from mcp_hooks.store.bulk import copying
from mcp_hooks.store.bulk.engines import connect
from mcp_hooks.store.engine import checkpoints, statements
from mcp_hooks.store.tables import calls, memories
from mcp_hooks.transfer import databases, source
from tests.support import first_format as release
from tests.support.copies import copy
from tests.support.logs import call_events, event, no_progress, publish
from tests.support.project import plain, webhook
from tests.support.receiver import ack
from tests.support.released import RELEASES, unpack_release
from tests.support.terminal import on_terminal

pytestmark = pytest.mark.anyio

KEY = "a key for the tests, of 32 characters or more"
WHOLE_NUMBERS, FRACTIONS = ("INTEGER", "BIGINT"), ("DOUBLE PRECISION",)


@pytest.fixture(params=["file", "postgres"])
def new_target(request, tmp_path):
    """The name of a database that does not exist yet."""
    is_file = request.param == "file"
    return str(tmp_path / "copy.db") if is_file else request.getfixturevalue("postgres").new_database()


def opened(name):
    return connect(name if "://" in str(name) else Path(name), "the database")


async def back_up(project, file, progress=no_progress):
    return await asyncio.to_thread(databases.back_up, config.load(project.path), str(file), progress, overwrite=False)


async def logged(project, events):
    async with project.hooks(deliver=False) as hooks:
        await publish(hooks, events)


def is_untouched(target):
    if "://" not in target:
        return [
            path for path in Path(target).parent.iterdir() if "copy" in path.name or "unfinished" in path.name
        ] == []
    with opened(target) as database:
        return database.tables() == {}


def contents(file):
    """Every row, read without the code under test. The search indexes, which are rebuilt, are left out."""
    found = {}
    with closing(sqlite3.connect(file)) as database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            if not table.startswith(("search_grams", "search_blocks", "memory_words", "sqlite_")):
                found[table] = sorted(database.execute(f"SELECT * FROM {table}"), key=repr)
    return found


def put_a_row_in_each_empty_table(database):
    for table in empty_tables(database):
        kinds = [kind for (kind,) in database.execute("SELECT type FROM pragma_table_info(?)", [table])]
        text = 'Grüße 🙂\t\\N\n"quoted"'
        row = [7 if kind in WHOLE_NUMBERS else 1766742631.123457 if kind in FRACTIONS else text for kind in kinds]
        database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def empty_tables(database):
    [(_, _, file)] = database.execute("PRAGMA database_list")
    return [table for table, rows in contents(file).items() if not rows]


async def test_every_table_and_column_is_copied_there_and_back(project, new_target, monkeypatch, caplog):
    await logged(project, call_events())
    with project.sqlite() as database:
        put_a_row_in_each_empty_table(database)
        database.execute("UPDATE memories SET number = 1, tags = '[]', metadata = '{}'")
    before = contents(project.database)
    assert all(before.values()) and len(before) >= 20

    written = await copy(project, new_target)
    assert written.rows == {table: len(rows) for table, rows in before.items()}
    monkeypatch.setenv("MCP_HOOKS_DB", new_target)
    monkeypatch.setenv("MCP_HOOKS_SECRET_KEY", KEY)
    await back_up(project, back := project.folder / "back.db")
    assert contents(back) == contents(project.database) == before
    assert back.stat().st_mode & 0o777 == 0o600
    # A table, column or sequence that only one engine has belongs in store/bulk/engine_parts.py.
    assert "not copied" not in caplog.text


async def test_a_copy_is_searchable_and_gives_out_no_number_twice(project, new_target, receiver, monkeypatch):
    monkeypatch.setenv("MCP_HOOKS_SECRET_KEY", KEY)
    project.configure(webhooks=[webhook(receiver, "tool_call")])
    now = times.now()
    memory = memories.Memory("m", "n", "Rota", "The keeper is Åsa.", "long", ["sea"], 5, {}, None, now, now, None)
    async with project.hooks(deliver=False) as hooks:
        await publish(hooks, [each for n in range(100) for each in call_events(arguments={"text": f"word{n}x"})])
        await hooks.indexer.catch_up()
        await publish(hooks, call_events(arguments={"text": "not indexed yet"}))
        await hooks.database.write(lambda tx: memories.save(tx, memory))
    with project.sqlite() as database:
        database.execute("DELETE FROM deliveries WHERE id > 90")
        database.execute("UPDATE deliveries SET last_error = 'a' || char(0) || 'b'")
    await copy(project, new_target)

    monkeypatch.setenv("MCP_HOOKS_DB", new_target)
    async with project.hooks(deliver=False) as hooks:
        assert (await hooks.database.read(calls.index_positions)).search == 192
        await publish(hooks, call_events(arguments={"text": "after the copy"}))
        for text in ("word0x", "word50x", "word99x", "not indexed", "after the copy"):
            assert len((await hooks.calls.list(search=text))[0]) == 1, text
        assert await hooks.database.read(lambda tx: memories.search(tx, Caller("ann"), "asa sea", None, None, 5)) == [
            memory
        ]
    with opened(new_target) as database, database.snapshot():
        assert sorted(seq for (seq,) in database.rows("events", ["seq"])) == list(range(1, 205))
        assert sorted(database.rows("deliveries", ["id", "last_error"]))[-2:] == [(90, "a\ufffdb"), (102, None)]


async def test_only_an_empty_target_that_nobody_has_open_is_filled(project, new_target, receiver, monkeypatch):
    monkeypatch.setenv("MCP_HOOKS_SECRET_KEY", KEY)
    project.configure(webhooks=[webhook(receiver)])
    await logged(project, call_events())
    from_the_source = config.load(project.path)
    monkeypatch.setenv("MCP_HOOKS_DB", new_target)

    async def copy_again():
        return await asyncio.to_thread(databases.copy, from_the_source, new_target, no_progress)

    async with project.hooks(deliver=False):
        with pytest.raises(HooksError, match="open"):
            await copy_again()
    assert (await copy_again()).rows["deliveries"] == 2
    await logged(project, call_events())
    with pytest.raises(HooksError, match="is not empty: it has events"):
        await copy_again()
    with opened(new_target) as database:
        assert database.count("events") == 4


async def test_a_copy_that_fails_or_reads_back_differently_leaves_nothing(project, new_target, monkeypatch):
    await logged(project, call_events())

    def interrupt_at_the_end(description, total):
        if description == "Indexing events":
            raise HooksError("Interrupted.")
        return int

    with pytest.raises(HooksError, match="Interrupted"):
        await copy(project, new_target, interrupt_at_the_end)
    assert is_untouched(new_target)

    migrate = copying.BulkConnection.migrate

    def migrate_to_a_column_that_rounds(target, version):
        migrate(target, version)
        target.tx.run_sql(
            "ALTER TABLE events ALTER COLUMN time TYPE REAL"
            if target.engine == "postgres"
            else "CREATE TRIGGER rounds AFTER INSERT ON events BEGIN UPDATE events SET time = round(time); END"
        )

    monkeypatch.setattr(copying.BulkConnection, "migrate", migrate_to_a_column_that_rounds)
    with pytest.raises(HooksError, match="events reads back differently"):
        await copy(project, new_target)
    assert is_untouched(new_target)


async def test_a_copy_warns_of_servers_and_of_tables_that_are_not_its_own(project_on_each_engine, caplog):
    project, loop = project_on_each_engine, asyncio.get_running_loop()
    async with project.hooks(deliver=False) as hooks:
        await publish(hooks, call_events())
        await hooks.database.write(lambda tx: tx.run_sql("CREATE TABLE notes (text TEXT)"))

        def write_meanwhile(description, total):
            if description == "Copying":
                asyncio.run_coroutine_threadsafe(publish(hooks, call_events()), loop).result()
            return int

        assert (await copy(project, project.folder / "1.db", write_meanwhile)).rows["events"] == 2
        assert "the copy lacks 2 events" in caplog.text and "were not copied: notes." in caplog.text
        await copy(project, project.folder / "2.db")
        assert "Another process has" in caplog.text
    caplog.clear()
    await copy(project, project.folder / "3.db")
    assert "stop every server" not in caplog.text


async def test_spilled_events_are_copied_or_else_stop_the_copy(project, monkeypatch, caplog):
    async with project.hooks(deliver=False) as hooks:
        pass
    assert hooks.spill.append(call_events())
    with monkeypatch.context() as turned_off:
        turned_off.setenv("MCP_HOOKS_ENABLED", "false")
        with pytest.raises(HooksError, match=r"Nothing was copied.*holds 2 events"):
            await copy(project, project.folder / "copy.db")
        await back_up(project, project.folder / "backup.db")
        assert "The backup lacks the newest events" in caplog.text
    assert (await copy(project, project.folder / "copy.db")).rows["events"] == 2


async def test_an_event_that_postgres_has_not_numbered_yet_is_copied(project_on_postgres):
    project = project_on_postgres
    await logged(project, call_events())
    with source.opened(config.load(project.path)) as database:
        columns = ["id", "type", "time", "data", "arrived_at", "matched_revision"]
        database.insert("arrivals", columns, [(str(n), "test.tick", 1.0, "{}", 1.0, "") for n in range(3)])
    assert (await copy(project, project.folder / "copy.db")).rows["events"] == 5


async def test_the_advice_names_the_key_that_the_database_was_written_with(project, monkeypatch):
    await logged(project, call_events())
    key_file = Path(f"{project.database}.key")
    monkeypatch.setenv("MCP_HOOKS_SECRET_KEY", KEY)
    async with project.hooks(deliver=False) as hooks:
        variables_fingerprint = hooks.vault.key_id
    advice = []
    for number, fingerprint in enumerate([None, variables_fingerprint, "of a third key"]):
        with project.sqlite() as database:
            database.execute("UPDATE state SET key_check = ?", [fingerprint])
        advice.append((await copy(project, project.folder / f"{number}.db")).about_the_key)
    assert f"copy {key_file} to {project.folder / '0.db.key'}" in advice[0] and "instead" in advice[0]
    assert advice[1] == "It needs the same MCP_HOOKS_SECRET_KEY." and "neither" in advice[2]
    assert "their database's .key file" in advice[2]  # This is so whenever a backup is restored.
    assert KEY not in str(advice) and key_file.read_text() not in str(advice)


async def test_no_error_shows_a_password(project):
    await logged(project, call_events())
    targets = [
        "postgresql://ann:hunter22@127.0.0.1:1/hooks",
        "postgresql://127.0.0.1:1/hooks?password=hunter22",
        "postgresql://127.0.0.1:1/hooks?password=a@hunter22",
        "postgresql://ann:hunter22/x@127.0.0.1:1/hooks",
        "postgresql://ann:x@hunter22@127.0.0.1:1/hooks",
        "postgresql://ann:hunter22%zz@127.0.0.1:1/hooks",
        "postgresql:/ann:hunter22@127.0.0.1:1/hooks",
        "mysql://ann:hunter22@127.0.0.1:1/hooks",
        "host=127.0.0.1 password=hunter22",
    ]
    for command in (copy, back_up):
        for target in targets:
            with pytest.raises(HooksError) as error:
                await command(project, target)
            assert "hunter22" not in str(error.value)


async def test_a_backup_taken_while_a_server_writes_is_whole_and_can_be_used(project_on_each_engine, monkeypatch):
    project = project_on_each_engine
    async with project.hooks(deliver=False) as hooks:
        await publish(hooks, call_events())
        backing_up = asyncio.ensure_future(back_up(project, file := project.folder / "backup.db"))
        while not backing_up.done():
            await publish(hooks, call_events())
            await asyncio.sleep(0.002)
    events = backing_up.result().rows["events"]
    with closing(sqlite3.connect(file)) as database:
        assert list(database.execute("SELECT head, count(*) FROM state, events")) == [(events, events)]
    with pytest.raises(HooksError, match="--force"):
        await back_up(project, file)
    monkeypatch.setenv("MCP_HOOKS_DB", str(file))
    async with project.hooks(deliver=False) as hooks:
        assert (await hooks.calls.summary([0]))["calls"] == events / 2


async def test_a_backup_of_an_older_database_upgrades_neither_file(project):
    project.database.parent.mkdir()
    project.database.touch()
    with opened(project.database) as database:
        database.migrate(1)
    await back_up(project, project.folder / "backup.db")
    assert contents(project.folder / "backup.db") == contents(project.database)
    assert contents(project.database)["state"][0][0] == 1
    with project.sqlite() as database:
        database.execute("UPDATE state SET version = ?", [len(statements.migrations("sqlite")) + 1])
    with pytest.raises(HooksError, match="newer mcp-hooks"):
        await copy(project, project.folder / "copy.db")


async def test_compacting_beside_a_server_gives_back_what_pruning_freed(project_on_each_engine):
    project = project_on_each_engine
    async with project.hooks(deliver=False) as hooks:
        await publish(hooks, [event("test.tick", text=f"{n} " * 400) for n in range(1500)])
        await hooks.indexer.catch_up()
        await hooks.retention.prune(older_than=0)

        def compact():
            with source.opened(config.load(project.path)) as database:
                return database.compact(no_progress)

        compacting, emitted = asyncio.ensure_future(asyncio.to_thread(compact)), 0
        while not compacting.done():
            await hooks.emit("test.during", n=(emitted := emitted + 1))
            await asyncio.sleep(0.02)
        await hooks.journal.flush()
        assert len((await hooks.history.events(limit=1000))[0]) == emitted
    result = compacting.result()
    assert result.is_complete and result.before - result.after > 2_000_000


async def test_compacting_cuts_the_log_although_another_write_follows_its_checkpoint(project, monkeypatch):
    checkpoint = checkpoints.checkpoint

    def checkpoint_and_be_overtaken(*arguments):
        monkeypatch.setattr(checkpoints, "checkpoint", checkpoint)
        has_finished = checkpoint(*arguments)
        with project.sqlite() as other:
            other.execute("CREATE TABLE overtaking (n)")
        return has_finished

    async with project.hooks(deliver=False) as hooks:
        await publish(hooks, [event("test.tick", text=f"{n} " * 400) for n in range(1500)])
        await hooks.retention.prune(older_than=0)
        monkeypatch.setattr(checkpoints, "checkpoint", checkpoint_and_be_overtaken)
        with source.opened(config.load(project.path)) as database:
            result = database.compact(no_progress)
    assert result.is_complete and result.after < 1_000_000


@pytest.mark.slow
async def test_long_commands_draw_progress_on_a_terminal_and_keep_it_out_of_stdout(project, receiver):
    project.configure(webhooks=[webhook(receiver)], permissions={"default": "deny"})
    await logged(project, [*call_events(), *call_events()])
    with project.sqlite() as database:
        database.execute("UPDATE events SET logged_at = 1 WHERE seq <= 2")

    stdout, drawn = await asyncio.to_thread(on_terminal, project, "worker", "--drain")
    assert "Delivering" in drawn and "Delivered 4." in drawn
    stdout, drawn = await asyncio.to_thread(on_terminal, project, "rules", "replay", "--json")
    assert "Replaying" in drawn and [finding["action"] for finding in json.loads(stdout)] == ["deny", "deny"]
    with project.sqlite() as database:
        database.execute("UPDATE deliveries SET waiting_since = 1")
    stdout, drawn = await asyncio.to_thread(on_terminal, project, "db", "compact", "--prune")
    assert "Pruning" in drawn and "Compacting" in drawn and stdout.startswith("Pruned 2 events.\n")


async def test_a_backlog_of_the_released_version_goes_to_postgres_and_back_and_delivers_the_same_bodies(
    project, postgres, receivers, tmp_path_factory, monkeypatch
):
    released = unpack_release(tmp_path_factory.mktemp("released"), RELEASES[1])
    endpoints = {name: receivers(release.refuse_events) for name in ("backlog", "dead", "agent", "events")}
    project.configure(
        servers={"p": plain()},
        webhooks=[
            webhook(endpoints["backlog"], "tool_call", name="backlog", retry_schedule=[3600], **release.ONLY_ECHOES),
            webhook(endpoints["dead"], "tool_call", name="dead", retry_schedule=[0.1], **release.ONLY_ECHOES),
        ],
        permissions={"rules": {"p_mark": "require_approval"}},
        approvals={"wait_seconds": 0},
    )
    written = await release.write_every_kind_of_thing(project, released, endpoints)
    promised, before = release.bodies_promised(written, endpoints), contents(project.database)

    url, key_file = postgres.new_database(), Path(f"{project.database}.key")
    there = await project.run("db", "copy", url)
    assert f"set MCP_HOOKS_SECRET_KEY to the text in {key_file}" in there.stdout, there.stderr
    assert "db-password" not in there.stdout + there.stderr and "warning" not in there.stderr
    assert contents(project.database) == before
    monkeypatch.setenv("MCP_HOOKS_SECRET_KEY", key_file.read_text())
    shutil.rmtree(project.database.parent)
    monkeypatch.setenv("MCP_HOOKS_DB", url)
    async with project.hooks(deliver=False) as hooks:
        approvals = await hooks.approvals.pending()
    await release.command(project, "db", "copy", "back.db")

    for receiver in endpoints.values():
        receiver.answer = ack
    for database in (str(project.folder / "back.db"), url):
        monkeypatch.setenv("MCP_HOOKS_DB", database)
        for receiver in endpoints.values():
            receiver.posts.clear()
        for arguments in (release.APPROVED_CALL, release.PENDING_CALL):
            (project.folder / arguments["mark"]).unlink(missing_ok=True)
        async with project.start("serve") as server:
            reads = await release.read_through_tools(server, written.memory, written.agent_subscription)
            release.assert_kept(written.reads, reads, "tools")
            await release.check_what_waited_is_delivered_unchanged(project, server, written, endpoints, promised)
            await release.check_the_log_goes_on(server, written, endpoints)
            await release.check_the_approvals_still_count(project, server, approvals)
    assert "Traceback" not in project.stderr
