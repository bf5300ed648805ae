"""A worker that is suspended for longer than its lease, while another takes over."""

import signal
import sys

import pytest

from tests.support.project import webhook

pytestmark = pytest.mark.anyio

STOPS_BETWEEN_LEASE_AND_POST = """
import os, signal
from mcp_hooks.cli import main
from mcp_hooks.delivery import sender
from mcp_hooks.store.tables import queue

def stop_and_attempt(*arguments):
    print(flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
    return attempt(*arguments)

attempt, sender.attempt = sender.attempt, stop_and_attempt
queue.LEASE_SECONDS = 0.5
main()
"""


@pytest.mark.parametrize("first_answer", [200, 500], ids=["acknowledged", "given up"])
async def test_an_ordered_delivery_is_not_sent_once_its_lease_has_run_out(project, receiver, first_answer):
    receiver.answer = lambda post: first_answer if len(receiver.posts) == 1 else 200
    # Writes that wait for the disk run in a thread, which the suspension could catch with the database's lock.
    subscriber = webhook(receiver, "test.*", ordered=True, retry_schedule=[], timeout=0.5)
    project.configure(webhooks=[subscriber], delivery={"durability": "process"})
    async with project.hooks(deliver=False) as hooks:
        for n in range(2):
            await hooks.emit("test.tick", n=n)
    command = ["-c", STOPS_BETWEEN_LEASE_AND_POST, "worker", "--drain"]
    async with project.start(*command, program=sys.executable) as suspended:
        await suspended.line()
        try:
            async with project.hooks():
                await receiver.wait(2)
        finally:
            suspended.process.send_signal(signal.SIGCONT)
        await suspended.exited()
    assert [post.data["n"] for post in receiver.posts] == [0, 1]
