"""A receiver is treated as one thing: its circuit breaker, and the notices of its outages."""

import time

import pytest

from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.subscriptions.options import Options
from tests.support import eventually
from tests.support.deliveries import ANN, reaches, state
from tests.support.project import webhook
from tests.support.receiver import ack

pytestmark = pytest.mark.anyio

BACKLOG = 110


async def queue_up(project, count=BACKLOG):
    async with project.hooks(deliver=False) as hooks:
        for n in range(count):
            hooks.emit("test.tick", n=n)
        await hooks.journal


@pytest.fixture
def slow_probes(monkeypatch):
    """The first probe is the only one, and no event counts as new."""
    monkeypatch.setattr("mcp_hooks.delivery.breaker.FASTEST_PROBE_SECONDS", 30)
    monkeypatch.setattr("mcp_hooks.delivery.breaker.FRESH_FOR_SECONDS", 0)


async def test_processes_share_the_breaker_and_the_backlog_drains_after_a_probe_succeeds(
    project_on_each_engine, receivers, slow_probes
):
    project, receiver = project_on_each_engine, receivers(lambda post: 503)
    project.configure(webhooks=[webhook(receiver, retry_schedule=[3600])])
    await queue_up(project)
    async with project.hooks() as first:
        await first.worker.drain()
        assert len(receiver.posts) == 6
        assert "only probed" in (await state(first))["backoff"]
        async with project.hooks() as second:
            await second.worker.drain()
            assert len(receiver.posts) == 6
            receiver.answer = ack
            await second.worker.probe_and_drain()
            await reaches(first, pending_count=0, dlq_count=0, backoff=None)


async def test_retry_after_holds_even_a_fresh_event_until_it_ends(project, receivers):
    receiver = receivers(lambda post: (429, None, {"Retry-After": "1"}) if len(receiver.posts) <= 5 else 200)
    project.configure(webhooks=[webhook(receiver)])
    await queue_up(project, 10)
    async with project.hooks() as hooks:
        await reaches(hooks, failure_count=5)
        assert "Retry-After" in (await state(hooks))["backoff"]
        await hooks.emit("test.tick", n=10)
        await reaches(hooks, pending_count=0)
    assert receiver.posts[5].at >= receiver.posts[4].at + 1


@pytest.mark.slow
async def test_runs_of_rejected_events_do_not_stop_those_between_them(project, receivers):
    good = range(40, 80)
    receiver = receivers(lambda post: 200 if post.data["n"] in good else 400)
    project.configure(webhooks=[webhook(receiver, retry_schedule=[3600])])
    await queue_up(project)
    async with project.hooks() as hooks:
        await hooks.worker.probe_and_drain()
        await eventually(lambda: {post.data["n"] for post in receiver.posts} >= set(good))


async def test_a_fresh_event_is_tried_ahead_of_the_probe(project, receivers, slow_probes, monkeypatch):
    receiver = receivers(lambda post: 200 if post.data["n"] == "fresh" else 400)
    project.configure(webhooks=[webhook(receiver, retry_schedule=[3600])])
    await queue_up(project)
    async with project.hooks() as hooks:
        await hooks.worker.drain()
        await hooks.emit("test.tick", n="fresh")
        monkeypatch.setattr("mcp_hooks.delivery.breaker.FRESH_FOR_SECONDS", 5)
        assert (await receiver.wait(7))[6].data["n"] == "fresh"


async def test_only_deliveries_that_were_tried_are_given_up_behind_the_breaker(
    project_on_each_engine, receivers, slow_probes
):
    project, receiver = project_on_each_engine, receivers(lambda post: 503)
    project.configure(webhooks=[webhook(receiver, retry_schedule=[0.1, 0.1])])
    await queue_up(project)
    async with project.hooks() as hooks:
        await hooks.worker.drain()
        await eventually(lambda: time.time() > receiver.posts[-1].at + 0.4)
        await hooks.worker.probe_and_drain()
        await reaches(hooks, dlq_count=6, pending_count=BACKLOG - 6, dispatch_count=7)
        letters, _ = await hooks.deliveries.dead_letters(OPERATOR, "audit")
    assert {(each["retry_count"], each["last_error"]) for each in letters} == {(1, "http-503")}


async def test_an_ordered_backlog_is_probed_with_its_oldest_ahead_of_a_long_wait(project, receivers, monkeypatch):
    monkeypatch.setattr("mcp_hooks.delivery.breaker.SLOWEST_PROBE_SECONDS", 0.05)
    monkeypatch.setattr("mcp_hooks.delivery.breaker.FRESH_EVERY_SECONDS", 0.01)
    receiver = receivers(lambda post: 503 if len(receiver.posts) <= 8 else 200)
    project.configure(webhooks=[webhook(receiver, ordered=True, retry_schedule=[0.01] * 4 + [3600])])
    await queue_up(project)
    async with project.hooks() as hooks:
        await reaches(hooks, pending_count=0, dlq_count=0)
    assert [post.data["n"] for post in receiver.posts] == [0] * 8 + list(range(BACKLOG))


@pytest.mark.parametrize("action", ["resume", "redeliver", "test", "correct"])
async def test_a_person_can_close_the_breaker(project, receivers, slow_probes, action):
    receiver = receivers(lambda post: 503)
    project.configure(webhooks=[webhook(receiver, retry_schedule=[3600])])
    await queue_up(project)
    async with project.hooks() as hooks:
        await hooks.worker.drain()
        receiver.answer = ack
        if action == "resume":
            await hooks.subscriptions.update(OPERATOR, "audit", paused=False)
        elif action == "redeliver":
            await hooks.deliveries.redeliver(OPERATOR, "audit")
        elif action == "test":
            await hooks.subscriptions.test(OPERATOR, "audit")
        else:
            project.configure(webhooks=[webhook(receivers(), retry_schedule=[3600])])
    async with project.hooks() as hooks:
        await hooks.worker.drain()
        assert (await state(hooks))["pending_count"] <= 6
        assert (await state(hooks))["backoff"] is None


async def test_an_outage_and_its_end_are_told_once_to_those_who_may_know(
    project_on_each_engine, receivers, monkeypatch
):
    monkeypatch.setattr("mcp_hooks.delivery.outages.REPORT_AFTER_SECONDS", 0)
    project, failing = project_on_each_engine, receivers(lambda post: 503)
    operator, owner, stranger = receivers(), receivers(), receivers()
    project.configure(webhooks=[webhook(operator, "subscription_*")])
    async with project.hooks() as hooks, project.hooks():
        made = await hooks.subscriptions.create(ANN, failing.url, None, Options(events="*", retry_schedule=[3600]))
        for caller, receiver in [(ANN, owner), (Caller("bob"), stranger)]:
            await hooks.subscriptions.create(caller, receiver.url, None, Options(events="subscription_*"))
        await hooks.emit("test.tick")
        await owner.wait()
    async with project.hooks() as hooks:
        await hooks.worker.drain()
        failing.answer = ack
        await hooks.deliveries.redeliver(ANN, made["id"])
        await hooks.worker.drain()
    for receiver in (operator, owner):
        assert [(post.event, post.data["subscription_id"]) for post in receiver.posts] == [
            ("subscription_failing", made["id"]),
            ("subscription_recovered", made["id"]),
        ]
    assert ({post.event for post in failing.posts}, stranger.posts) == ({"test.tick"}, [])
