"""Keeps three processes alive, and busy with calls."""

import asyncio
from collections import Counter
from contextlib import contextmanager

from tests.faults.subscribers import arguments_for
from tests.support import eventually
from tests.support.pipeline import Pipeline
from tests.support.project import COMMAND

SLOTS = range(3)
SURVIVOR = 0
"""The slot whose process is never killed, so that its memory can be compared early and late."""
CALLS_IN_FLIGHT = 16
MOST_BACKLOG = 20_000
"""Calls pause while the receiver is this many events behind."""
PATIENCE_SECONDS = 180


class Load:
    """One process in each slot, which is replaced when it is killed. Calls go on until `allowed` are answered."""

    def __init__(self, folder, stderr, evidence, subscribers, receiver):
        self.servers = [None for _ in SLOTS]
        self.allowed = self.answered = self.next_label = self.kills = self.bad_exits = 0
        self.answered_by = Counter()
        self._folder, self._stderr = folder, stderr
        self._evidence, self._subscribers, self._receiver = evidence, subscribers, receiver
        self._last_label = {}
        self._pressed_slot = None
        self._is_over = False
        self._may_start = asyncio.Event()
        self._may_start.set()

    @property
    def backlog(self):
        """Roughly how many events have yet to reach the receiver. It is known even while the database is away."""
        return max(0, 2 * self.answered - self._receiver.accepted["everything"])

    async def run(self):
        async with asyncio.TaskGroup() as group:
            for slot in SLOTS:
                group.create_task(self._serve(slot))

    def end(self):
        self._is_over = True

    async def press(self, slot, until=lambda: True):
        """Call one process, whatever is allowed, until the condition holds and it has answered calls begun since.

        Returns the label of its latest answer.
        """
        self._pressed_slot = slot
        await eventually(until, PATIENCE_SECONDS)
        enough = self.answered_by[slot] + 2 * CALLS_IN_FLIGHT
        await eventually(lambda: self.answered_by[slot] >= enough, PATIENCE_SECONDS)
        self._pressed_slot = None
        return self._last_label[slot]

    async def kill(self, slot):
        process, self.servers[slot] = self.servers[slot].process, None
        process.kill()
        await process.wait()
        self.kills += 1

    @contextmanager
    def no_starts(self):
        """A process does not start without its database, so a killed one is replaced only after the trouble."""
        self._may_start.clear()
        yield
        self._may_start.set()

    async def _serve(self, slot):
        while not self._is_over:
            await self._may_start.wait()
            self.servers[slot] = server = await Pipeline.start(
                [COMMAND, "serve"], cwd=self._folder, stderr=self._stderr
            )
            try:
                await asyncio.gather(*(self._keep_calling(slot, server) for _ in range(CALLS_IN_FLIGHT)))
                await server.stop()
            finally:
                if server.process.returncode is None:  # The run has broken off, and the process may be suspended.
                    server.process.kill()
                    await server.process.wait()
            if self.servers[slot] is server:
                assert self._is_over, f"A process that nobody killed ended with {server.process.returncode}."
                self.bad_exits += server.process.returncode != 0

    async def _keep_calling(self, slot, server):
        while not self._is_over and server.process.returncode is None:
            is_held_back = self.answered >= self.allowed or self.backlog > MOST_BACKLOG
            if is_held_back and slot != self._pressed_slot:
                await asyncio.sleep(0.05)
                continue
            label = self.next_label
            self.next_label += 1
            arguments = arguments_for(label, self._subscribers.values())
            answer = await server.request("tools/call", {"name": "child_echo", "arguments": arguments})
            if answer is None:
                return
            assert answer.get("result", {}).get("content") == [{"type": "text", "text": str(label)}], answer
            self._evidence.add("answered", label)
            self.answered += 1
            self.answered_by[slot] += 1
            self._last_label[slot] = label
