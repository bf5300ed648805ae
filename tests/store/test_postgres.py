"""What is particular to PostgreSQL. The store and delivery tests run on it too."""

import os

import psycopg
import pytest

from mcp_hooks import config
from mcp_hooks._util.errors import ConfigError
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.filters import Filter
from tests.support import eventually
from tests.support.pgbouncer import pgbouncer
from tests.support.postgres import query
from tests.support.project import webhook
from tests.support.slow_commits import commit_slowly

pytestmark = pytest.mark.anyio

EVERYTHING = Filter(["*"])


@pytest.fixture
def project(project_on_postgres):
    return project_on_postgres


async def test_a_slow_commit_holds_nobody_up_and_is_not_skipped_by_a_cursor_or_an_ordered_subscriber(project, receiver):
    project.configure(webhooks=[webhook(receiver, ordered=True)])
    async with project.hooks() as hooks:
        start = (await hooks.feed.read(OPERATOR, EVERYTHING, None, limit=9)).cursor
        with psycopg.connect(os.environ["MCP_HOOKS_DB"], options="-c search_path=mcp_hooks") as slow:
            commit_slowly(slow, hooks, n=0)
            await hooks.emit("test.tick", n=1)
            meanwhile = await hooks.feed.read(OPERATOR, EVERYTHING, start, limit=9)
            assert [event.data["n"] for event in meanwhile.events] == [1]
            assert [post.data["n"] for post in await receiver.wait(1)] == [1]
        later = await hooks.feed.read(OPERATOR, EVERYTHING, meanwhile.cursor, limit=9)
        assert [(event.data["n"], event.seq) for event in later.events] == [(0, meanwhile.cursor.seq + 1)]
        assert [post.data["n"] for post in await receiver.wait(2)] == [1, 0]


async def test_another_process_is_woken_by_a_notification_and_not_by_its_own_beat(project, receiver, monkeypatch):
    monkeypatch.setattr("mcp_hooks.delivery.worker.SURVEY_SECONDS", 600)
    project.configure(webhooks=[webhook(receiver)])
    async with project.hooks() as sender, project.hooks(deliver=False) as emitter:
        await sender.worker.drain()

        async def arrives():
            await emitter.emit("test.tick")
            return receiver.posts

        assert await eventually(arrives)


async def test_events_wait_out_a_crash_of_the_database(project, postgres, receiver):
    project.configure(webhooks=[webhook(receiver, ordered=True)])
    async with project.hooks() as hooks:
        await hooks.emit("test.tick", n=0)
        await hooks.worker.drain()
        postgres.stop()
        try:
            for n in (1, 2):
                await hooks.emit("test.tick", n=n)
        finally:
            postgres.start()
        assert [post.data["n"] for post in await receiver.wait(3)] == [0, 1, 2]


async def test_a_commit_whose_answer_is_lost_is_not_logged_twice(project, monkeypatch):
    execute, lost = psycopg.Cursor.execute, []

    def lose_one_answer(cursor, query, *arguments, **options):
        result = execute(cursor, query, *arguments, **options)
        if query.startswith("INSERT INTO arrivals") and not lost:
            lost.append(query)
            raise psycopg.OperationalError("the connection was lost")
        return result

    async with project.hooks() as hooks:
        monkeypatch.setattr(psycopg.Cursor, "execute", lose_one_answer)
        for n in range(2):
            await hooks.emit("test.tick", n=n)
        await hooks.journal.flush()  # After a failure, an emit returns as soon as its event is spilled.
        assert ([each["data"]["n"] for each in (await hooks.history.events())[0]], len(lost)) == ([1, 0], 1)
    assert hooks.stats.dropped_events == 0


async def test_the_key_is_required_and_must_agree_even_before_anything_is_encrypted(project, monkeypatch):
    async with project.hooks():
        pass
    for key, message in [("", "needs MCP_HOOKS_SECRET_KEY"), ("short", "too short"), ("x" * 32, "not the one")]:
        monkeypatch.setenv("MCP_HOOKS_SECRET_KEY", key)
        with pytest.raises(ConfigError, match=message):
            async with project.hooks():
                pass


async def test_a_database_out_of_reach_is_a_sentence_without_the_password(project):
    done = await project.run("events", env={"MCP_HOOKS_DB": os.environ["MCP_HOOKS_DB"] + "_missing"})
    assert (done.returncode, "does not exist" in done.stderr, done.stderr.count("\n")) == (1, True, 2)
    assert "db-password" not in done.stderr


@pytest.mark.parametrize("address", ["u:se@cret@db/x", "u:se?cret@db/x", "db/x?password=se@cret", "db/x?password=cret"])
def test_no_part_of_a_password_is_in_the_name_by_which_a_database_is_shown(project, monkeypatch, address):
    monkeypatch.setenv("MCP_HOOKS_DB", f"postgresql://{address}")
    assert "cret" not in config.load(project.path).database_label


@pytest.mark.parametrize("mode", ["transaction", "session"])
async def test_a_pooler_that_changes_sessions_is_named_before_anything_is_made(project, postgres, mode):
    project.configure()
    async with pgbouncer(postgres.port, mode) as port:
        pooled = os.environ["MCP_HOOKS_DB"].replace(f":{postgres.port}/", f":{port}/")
        done = await project.run("events", env={"MCP_HOOKS_DB": pooled})
    tables = query("SELECT 1 FROM pg_tables WHERE schemaname IN ('public', 'mcp_hooks')")
    is_refused = mode == "transaction"
    assert (done.returncode != 0, "pool_mode = session" in done.stderr, not tables) == (is_refused,) * 3
