"""On PostgreSQL an event is committed first and numbered afterwards. None is skipped, doubled or reordered for that."""

import asyncio
import os
import secrets
import sqlite3
from contextlib import AsyncExitStack, closing

import pytest

from mcp_hooks._util.errors import ConfigError, HooksError
from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.events.filters import Filter
from mcp_hooks.events.models import ToolCall
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.subscriptions.options import Options
from tests.support import eventually
from tests.support.copies import copy
from tests.support.event_webhooks import occurrences, subscribe
from tests.support.postgres import connect, query
from tests.support.project import plain, webhook
from tests.support.relay import Relay
from tests.support.slow_commits import commit_slowly

pytestmark = pytest.mark.anyio

ANN, BOB = Caller("ann"), Caller("bob")
TICKS = Filter(["test.tick"])


@pytest.fixture
def project(project_on_postgres):
    return project_on_postgres


@pytest.fixture
def lasting_snapshots(monkeypatch):
    """A runtime that does not deliver then never hears of another's subscriptions."""
    monkeypatch.setattr("mcp_hooks.subscriptions.registry._RECENT_SECONDS", 600)


async def test_cursors_replay_and_an_ordered_subscriber_get_each_event_once_in_the_order_of_the_log(
    project, receiver, caplog
):
    project.configure(webhooks=[webhook(receiver, "test.*", ordered=True)])
    writers, each_emits = 4, 30
    total = writers * each_emits

    async def write(writer, hooks):
        for n in range(each_emits):
            await hooks.emit("test.tick", writer=writer, n=n)

    async def follow_cursor(hooks, cursor):
        seen = []

        async def has_all():
            nonlocal cursor
            batch = await hooks.feed.read(OPERATOR, TICKS, cursor, limit=7)
            seen.extend(event.id for event in batch.events)
            cursor = batch.cursor
            return len(seen) >= total

        await eventually(has_all)
        return seen

    async def follow_replay(hooks):
        """Whatever replay shows at one moment must stay the beginning of what it shows later."""
        pages = []

        async def has_all():
            views, _ = await hooks.deliveries.replay(OPERATOR, "audit", limit=total)
            pages.append([view["event_id"] for view in views])
            return len(views) >= total

        await eventually(has_all)
        assert all(page == pages[-1][: len(page)] for page in pages)
        return pages[-1]

    async with AsyncExitStack() as stack:
        runtimes = [await stack.enter_async_context(project.hooks(deliver=n % 2 == 0)) for n in range(writers)]
        start = (await runtimes[0].feed.read(OPERATOR, TICKS, None, limit=1)).cursor
        readers = asyncio.gather(*(follow_cursor(hooks, start) for hooks in runtimes), follow_replay(runtimes[1]))
        await asyncio.gather(readers, *(write(writer, hooks) for writer, hooks in enumerate(runtimes)))
        await receiver.wait(total)

    positions, ids, data = zip(*query("SELECT seq, id, data::json FROM events ORDER BY seq"), strict=True)
    assert positions == tuple(range(1, total + 1))
    assert readers.result() == [list(ids)] * (writers + 1)
    assert [post.data for post in receiver.posts] == list(data)
    for writer in range(writers):
        assert [each["n"] for each in data if each["writer"] == writer] == list(range(each_emits))
    assert "Deliveries wait" not in caplog.text


async def test_an_event_that_was_matched_with_old_subscriptions_goes_to_the_present_ones_that_may_have_it(
    project, receivers, lasting_snapshots
):
    endpoints = {name: receivers() for name in ("config", "kept", "removed", "new", "stranger")}
    project.configure(webhooks=[webhook(endpoints["config"], "tool_call")])

    async def create(caller, name):
        options = Options(events="tool_call", ordered=True, match={"tool": "wanted"})
        return (await hooks.subscriptions.create(caller, endpoints[name].url, None, options))["id"]

    async def emit(n, tool="wanted"):
        await emitter.record(ToolCall(tool=tool, source="proxied", arguments={"n": n}, call_id=str(n)), ANN)

    async with project.hooks() as hooks, project.hooks(deliver=False) as emitter:
        kept, removed = await create(ANN, "kept"), await create(ANN, "removed")
        await emit(0)
        await endpoints["removed"].wait(1)
        await hooks.subscriptions.remove(ANN, removed)
        new, _ = await create(ANN, "new"), await create(BOB, "stranger")
        await emit(1)
        await emit(2, tool="unwanted")
        assert emitter.registry.snapshot.by_id.keys() == {"audit", kept, removed}
        # This event is matched at once, and must still not overtake those that are matched again.
        await emitter.database.read(emitter.registry.current)
        await emit(3)
        await hooks.late_matcher.drain()
        await hooks.worker.drain()
    received = {name: [post.data["arguments"]["n"] for post in each.posts] for name, each in endpoints.items()}
    received["config"].sort()
    assert received == {"config": [0, 1, 2, 3], "kept": [0, 1, 3], "removed": [0], "new": [1, 3], "stranger": []}
    assert {name for (name,) in query("SELECT subscription_id FROM deliveries")} == {"audit", kept, removed, new}


async def test_a_subscription_from_a_cursor_gets_every_later_event_once_while_another_process_emits(
    project, receiver, lasting_snapshots
):
    async with project.hooks() as hooks, project.hooks(deliver=False) as emitter:
        await emitter.emit("test.tick", n="before the cursor")
        cursor = (await hooks.feed.read(ANN, TICKS, None, limit=1)).cursor
        await emitter.emit("test.tick", n=0)
        with connect() as slow:
            commit_slowly(slow, emitter, n=-1)
            subscribing, emitted = asyncio.create_task(subscribe(hooks, receiver, cursor)), 1
            while not subscribing.done():
                await emitter.emit("test.tick", n=emitted)
                emitted += 1
        await emitter.emit("test.tick", n=emitted)
        assert (subscribing.result().cursor, emitter.registry.snapshot.by_id) == (cursor, {})
        await hooks.late_matcher.drain()
        await hooks.worker.drain()
    assert sorted(post.data["n"] for post in occurrences(receiver)) == list(range(-1, emitted + 1))


async def test_calls_go_on_while_the_log_is_locked_and_their_events_outlive_a_process_killed_before_numbering(
    project, receiver
):
    project.configure(servers={"p": plain()}, webhooks=[webhook(receiver, "tool_call", ordered=True)])
    async with project.start("serve") as server:
        await server.initialize()
        await server.call("p_echo", n=0)
        await eventually(lambda: query("SELECT 1 FROM deliveries WHERE status = 'ack'"))
        with connect() as holder:
            holder.execute("SELECT FROM state FOR UPDATE")
            for n in (1, 2):
                assert not (await server.call("p_echo", n=n))["result"].get("isError")
            server.process.kill()
            # A session of the killed process that still waits for the lock would number the events by itself.
            await eventually(lambda: not query("SELECT 1 FROM pg_locks WHERE NOT granted"))
    assert query("SELECT count(*) FROM arrivals WHERE type = 'tool_call'") == [(2,)]

    async with project.hooks() as hooks:
        await hooks.worker.drain()
    assert [post.data["arguments"]["n"] for post in receiver.posts] == [0, 1, 2]
    assert query("SELECT count(*) FROM arrivals") == [(0,)]


async def test_an_event_with_subscribers_is_committed_in_exactly_one_round_trip(
    project, postgres, receiver, lasting_snapshots, monkeypatch
):
    monkeypatch.setattr(
        "mcp_hooks.store.engine.postgres._GATHER_SECONDS", 600
    )  # Numbering is not what a call waits for.
    project.configure(webhooks=[webhook(receiver)])
    async with Relay(postgres.port).running() as relay:
        with monkeypatch.context() as relayed:
            relayed.setenv("MCP_HOOKS_DB", os.environ["MCP_HOOKS_DB"].replace(f":{postgres.port}/", f":{relay.port}/"))
            runtime = project.hooks(deliver=False)
        async with runtime as hooks:
            await hooks.subscriptions.create(ANN, receiver.url, None, Options(events="*"))
            await hooks.emit("test.tick")  # The first event also prepares the statement.
            await eventually(lambda: query("SELECT 1 FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"))
            before = relay.requests
            for n in range(1, 11):
                await hooks.emit("test.tick", n=n)
                assert (relay.requests - before, query("SELECT count(*) FROM arrivals")) == (n, [(n + 1,)])
    assert query("SELECT pending_count FROM subscriptions") == [(11,), (11,)]


async def test_nothing_that_an_index_cannot_hold_gets_in_the_way_of_numbering(project, receiver):
    too_long = secrets.token_hex(3000)  # PostgreSQL would compress a text that repeats itself until it fitted.
    async with project.hooks() as hooks:
        with pytest.raises(HooksError, match="is too long"):
            await hooks.subscriptions.create(Caller(too_long), receiver.url, None, Options(events="*"))
        for field in ("id", "type"):
            damaged = hooks.factory.custom("test.damaged", {}, None)
            setattr(damaged, field, too_long)
            hooks.journal.add(damaged)
        await hooks.emit("test.tick", tool=too_long, text="\0 ' \\ % $1 :now")
        [event], _ = await hooks.history.events()
    assert (event["event"], event["data"]["text"]) == ("test.tick", "\0 ' \\ % $1 :now")
    assert hooks.spill.rejected_file.read_text().count(too_long) == 2


def commit_unnumbered(hooks, events):
    with connect() as connection:
        tx = Tx(hooks.database, connection.cursor())
        hooks.publisher.publish(tx, events)
        connection.execute(*tx.final_statements[0])


async def test_a_backup_holds_the_events_that_no_process_has_numbered(project, receiver):
    project.configure(webhooks=[webhook(receiver)])
    count = 5001  # One call of `number_arrivals` moves 5,000.
    async with project.hooks(deliver=False) as hooks:
        events = [hooks.factory.custom("test.tick", {}, None) for _ in range(count)]
    commit_unnumbered(hooks, events)
    done = await project.run("db", "backup", "copy.db")
    assert (done.returncode, "not copied" in done.stderr) == (0, False), done.stderr
    with closing(sqlite3.connect(project.folder / "copy.db")) as backup:
        counts = backup.execute("SELECT (SELECT count(*) FROM events), pending_count FROM subscriptions").fetchall()
    assert counts == [(count, count)]


async def test_a_copy_counts_unnumbered_events_among_those_that_it_lacks(project, caplog):
    async with project.hooks(deliver=False) as hooks:
        events = [hooks.factory.custom("test.tick", {}, None) for _ in range(3)]

    def write_meanwhile(description, total):
        if description == "Copying":
            commit_unnumbered(hooks, events)
        return int

    await copy(project, project.folder / "copy.db", write_meanwhile)
    assert "the copy lacks 3 events" in caplog.text


async def test_a_server_that_is_too_old_is_refused_before_anything_is_made_in_it(project, monkeypatch):
    monkeypatch.setattr("mcp_hooks.store.engine.postgres.OLDEST_VERSION", 999)
    with pytest.raises(ConfigError, match=r"runs on PostgreSQL \d\d, and mcp-hooks needs 999 or later"):
        async with project.hooks():
            pass
    assert query("SELECT 1 FROM pg_namespace WHERE nspname = 'mcp_hooks'") == []


async def test_a_copy_refuses_a_server_that_is_too_old(project, postgres, monkeypatch):
    async with project.hooks(deliver=False) as hooks:
        await hooks.emit("test.tick")
    monkeypatch.setattr("mcp_hooks.store.engine.postgres.OLDEST_VERSION", 999)
    with pytest.raises(ConfigError, match="needs 999 or later"):
        await copy(project, postgres.new_database())
