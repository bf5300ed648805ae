"""An ordered subscriber, and a worker that is suspended for longer than its lease while another takes over."""

import asyncio
import json
import signal
import sys
from contextlib import asynccontextmanager

import pytest

from mcp_hooks.delivery import sender, worker
from mcp_hooks.store.tables import queue
from tests.support import eventually
from tests.support.project import webhook

pytestmark = pytest.mark.anyio

STOPS_AT_ITS_FIRST_ATTEMPT = """
import os, signal
import mcp_hooks.net.http_pool  # Otherwise the first attempt would spend its lease on this.
from mcp_hooks.cli import main
from mcp_hooks.delivery import sender
from mcp_hooks.store.tables import queue

def stop(moment):
    if moment == os.environ["STOPS"]:
        sender.attempt = attempt
        print(flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)

async def attempt_and_stop(*arguments):
    stop("before sending")
    results = await attempt(*arguments)
    stop("after sending")
    return results

attempt, sender.attempt = sender.attempt, attempt_and_stop
queue.LEASE_SECONDS = 1
main()
"""


async def queue_two_events(project, subscriber):
    # Writes that wait for the disk run in a thread, which the suspension could catch with the database's lock.
    project.configure(webhooks=[subscriber], delivery={"durability": "process"})
    async with project.hooks(deliver=False) as hooks:
        for n in range(2):
            await hooks.emit("test.tick", n=n)


@asynccontextmanager
async def suspended_worker(project, stops):
    """Yields a function that lets the worker go on, and waits until it has found nothing more to do."""
    command = ["-c", STOPS_AT_ITS_FIRST_ATTEMPT, "worker", "--drain"]
    async with project.start(*command, program=sys.executable, env={"STOPS": stops}) as suspended:

        async def resume():
            suspended.process.send_signal(signal.SIGCONT)
            await suspended.exited()

        await suspended.line()
        yield resume


def hold_attempts(monkeypatch):
    """Returns two events: an attempt of this process has its lease, and it may go on to send."""
    has_lease, may_send, attempt = asyncio.Event(), asyncio.Event(), sender.attempt

    async def wait_and_attempt(*arguments):
        has_lease.set()
        await may_send.wait()
        return await attempt(*arguments)

    monkeypatch.setattr(sender, "attempt", wait_and_attempt)
    return has_lease, may_send


@pytest.mark.parametrize("first_answer", [200, 500], ids=["acknowledged", "given up"])
async def test_nothing_is_posted_once_its_lease_has_run_out(project, receiver, first_answer):
    receiver.answer = lambda post: first_answer if len(receiver.posts) == 1 else 200
    await queue_two_events(project, webhook(receiver, "test.*", ordered=True, retry_schedule=[], timeout=30))
    async with suspended_worker(project, "before sending") as resume:
        async with project.hooks():
            await receiver.wait(2)
        await resume()
    assert [post.data["n"] for post in receiver.posts] == [0, 1]


async def test_no_command_is_run_once_its_lease_has_run_out(project):
    (heard := project.folder / "heard").touch()
    subscriber = {"name": "tee", "format": "command", "command": ["tee", "-a", str(heard)], "events": ["test.*"]}
    await queue_two_events(project, subscriber)
    async with suspended_worker(project, "before sending") as resume:
        async with project.hooks():
            await eventually(lambda: heard.read_text().count("\n") == 2)
        await resume()
    assert [json.loads(line)["data"]["n"] for line in heard.read_text().splitlines()] == [0, 1]


async def test_a_late_acknowledgement_lets_no_event_pass_the_worker_that_took_over(project, receiver, monkeypatch):
    await queue_two_events(project, webhook(receiver, "test.*", ordered=True))
    has_lease, may_send = hold_attempts(monkeypatch)
    async with suspended_worker(project, "after sending") as resume, project.hooks():
        await eventually(has_lease.is_set)
        await resume()
        may_send.set()
        await receiver.wait(3)
    assert [post.data["n"] for post in receiver.posts] == [0, 0, 1]


async def test_a_worker_that_renews_its_lease_may_take_longer_than_one_to_send(project, receiver, monkeypatch):
    monkeypatch.setattr(queue, "LEASE_SECONDS", 2)
    monkeypatch.setattr(worker, "_RENEW_SECONDS", 0)
    await queue_two_events(project, webhook(receiver, "test.*", ordered=True, retry_schedule=[], timeout=2))
    has_lease, may_send = hold_attempts(monkeypatch)
    async with project.hooks():
        await eventually(has_lease.is_set)
        await asyncio.sleep(queue.LEASE_SECONDS)
        may_send.set()
        assert (await receiver.wait())[0].data["n"] == 0
