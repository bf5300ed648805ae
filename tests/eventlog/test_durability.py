"""Nothing answered is lost: real server processes, through outages, crashes and a database in trouble."""

import asyncio
import json
import resource
import signal
from collections import Counter
from contextlib import AsyncExitStack

import pytest

from tests.support import eventually
from tests.support.project import call, plain, webhook
from tests.support.receiver import ack

pytestmark = pytest.mark.anyio


def numbers(receiver):
    return {post.data["arguments"].get("n") for post in receiver.of("tool_call")}


async def test_twenty_events_during_an_outage_all_arrive_after_it(project, receiver):
    project.configure(servers={"p": plain()}, webhooks=[webhook(receiver, "tool_call")])
    receiver.stop()
    async with project.client() as client:
        for n in range(20):
            await call(client, "p_echo", n=n)

        async def past_what_evokore_tries():
            return (await call(client, "memory_list_subscriptions"))["subscriptions"][0]["failure_count"] >= 60

        await eventually(past_what_evokore_tries)
        receiver.start()
        await eventually(lambda: numbers(receiver) >= set(range(20)))
    assert project.stderr.count("an attempt failed (network: connection refused)") == 1


@pytest.mark.slow
async def test_fifty_answered_calls_arrive_after_kill_9_and_a_restart(project, receiver):
    project.configure(servers={"p": plain()}, webhooks=[webhook(receiver, "tool_call, tool_result")])
    receiver.answer = receiver.hang
    async with project.start("serve") as server:
        await server.initialize()
        for n in range(50):
            assert "result" in await server.call("p_echo", n=n)
        [in_flight] = await receiver.wait()
        server.process.kill()
    receiver.answer = ack
    async with project.start("serve"):
        posts = (await receiver.wait(101))[1:]
    assert numbers(receiver) == set(range(50))
    assert Counter(post.event for post in posts) == {"tool_call": 50, "tool_result": 50}
    assert [post.raw for post in posts].count(in_flight.raw) == 1


@pytest.mark.slow
async def test_six_processes_started_at_once_on_a_new_database_deliver_each_event_once(
    project_on_each_engine, receiver
):
    project = project_on_each_engine
    project.configure(servers={"p": plain()}, webhooks=[webhook(receiver, "tool_call")])

    async def work(server, first):
        await server.initialize()
        for n in range(first, first + 20):
            assert "result" in await server.call("p_echo", n=n)

    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(project.start("serve")) for _ in range(6)]
        await asyncio.gather(*(work(server, 20 * index) for index, server in enumerate(servers)))
        await receiver.wait(120)
    assert sorted(post.data["arguments"]["n"] for post in receiver.posts) == list(range(120))


@pytest.mark.slow
async def test_twenty_hanging_receivers_delay_neither_a_call_nor_a_healthy_receiver(project, receivers):
    hanging, healthy = receivers(), receivers()
    hanging.answer = hanging.hang
    stuck = [webhook(hanging, name=f"stuck{n}", timeout=100) for n in range(20)]
    project.configure(servers={"p": plain()}, delivery={"concurrency": 4}, webhooks=[*stuck, webhook(healthy)])
    async with project.client() as client:
        await hanging.wait(20)
        for n in range(30):
            await call(client, "p_echo", n=n)
        await healthy.wait(30, "tool_result")
        assert len(hanging.posts) == 20  # All of it happened while each was still stuck on its first attempt.


@pytest.mark.slow
async def test_a_bare_200_to_ai_memory_makes_four_attempts_a_dead_letter_and_an_ack_after_redelivery(
    project, receivers
):
    receiver = receivers(lambda post: 200)
    project.configure(servers={"p": plain()})
    async with project.client() as client:
        options = {"url": receiver.url, "events": "tool_call", "match": {"tool": "p_*"}, "secret": "shared-secret"}
        chosen = {"subscription_id": (await call(client, "memory_subscribe", **options))["id"]}
        await call(client, "p_echo")

        async def listed(tool, key, **more):
            return (await call(client, tool, **chosen, **more))[key]

        [letter] = await eventually(lambda: listed("memory_subscription_dlq_list", "entries"))
        assert (letter["retry_count"], len(receiver.posts)) == (4, 4)
        receiver.answer = ack
        assert await call(client, "memory_subscription_redeliver", **chosen) == {"queued": 1}
        [replayed] = await eventually(lambda: listed("memory_subscription_replay", "events", status="ack"))
        assert await listed("memory_subscription_dlq_list", "entries") == []
    assert {post.body["correlation_id"] for post in receiver.posts} == {letter["correlation_id"]}
    assert (replayed["id"], replayed["delivered_at"]) == (letter["id"], letter["delivered_at"])


async def test_a_locked_database_fails_no_call_and_loses_no_event(project, receiver):
    project.configure(servers={"p": plain()}, webhooks=[webhook(receiver, "tool_call")])
    async with project.client() as client:
        await call(client, "p_echo", n=0)
        with project.sqlite() as other:
            other.execute("BEGIN IMMEDIATE")
            for n in range(1, 5):
                assert json.loads(await call(client, "p_echo", n=n)) == {"n": n}
            assert numbers(receiver) <= {0}
        await eventually(lambda: numbers(receiver) == set(range(5)))
    assert "database is locked" in project.stderr


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit a running process's file size")
async def test_a_full_disk_fails_no_call_and_loses_no_event(project, receiver):
    project.configure(servers={"p": plain()}, webhooks=[webhook(receiver, "tool_call")])
    async with project.start("serve") as server:
        await server.initialize()
        unlimited = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
        for n in range(5):
            assert "result" in await server.call("p_echo", n=n)
        assert (receiver.posts, "Calls go on" in server.stderr) == ([], True)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, unlimited)
        await eventually(lambda: numbers(receiver) == set(range(5)))


async def test_events_that_neither_the_disk_nor_the_buffer_takes_are_dropped_counted_and_logged(
    project, monkeypatch, caplog
):
    monkeypatch.setattr("mcp_hooks.eventlog.journal.MAX_EVENTS", 3)
    async with project.hooks() as hooks:
        hooks.spill.folder.write_text("A file is in the way.")
        with project.sqlite() as other:
            other.execute("BEGIN IMMEDIATE")
            for _ in range(5):
                await hooks.emit("test.tick")
        await eventually(lambda: hooks.stats.events["test.tick"] == 3)
    assert hooks.stats.dropped_events == 2
    assert "dropped so far" in caplog.text


@pytest.mark.parametrize(
    ("how", "reason"), [(signal.SIGTERM, "shutdown"), (signal.SIGINT, "shutdown"), (None, "stdin_closed")]
)
@pytest.mark.slow
async def test_a_stop_sends_session_end_and_releases_what_it_could_not_send(project, receivers, how, reason):
    healthy, hanging = receivers(), receivers()
    hanging.answer = hanging.hang
    project.configure(webhooks=[webhook(healthy), webhook(hanging, name="stuck", timeout=100)])
    async with project.start("serve") as server:
        await hanging.wait()
        server.process.send_signal(how) if how else server.process.stdin.close()
        assert await server.exited() == 0
    assert [(post.event, post.data.get("reason")) for post in healthy.posts] == [
        ("session_start", None),
        ("session_end", reason),
    ]
    with project.sqlite() as database:
        assert database.execute("SELECT leased_by FROM deliveries WHERE status = 'pending'").fetchall() == [(None,)] * 2
    assert "Traceback" not in project.stderr
