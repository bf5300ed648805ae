"""Each fault, as a coroutine that strikes and returns when the trouble is over."""

import asyncio
import json
import resource
import signal

from tests.faults.load import PATIENCE_SECONDS, SLOTS, SURVIVOR
from tests.faults.subscribers import SCHEDULE, Subscriber, timeout_after
from tests.support import eventually

OUTAGE_SECONDS = 1
FULL_BYTES = 1_000_000
CALLS_FOR_AN_AGENT = 500
MOST_ROUNDS = 5
MOST_PLAIN_KILLS = 20


class Faults:
    """The faults that one engine can have. `dice` chooses their order and their victims."""

    def __init__(self, site, load, receiver, subscribers, dice, lease_seconds):
        self._site, self._load, self._receiver, self._subscribers = site, load, receiver, subscribers
        self._dice, self._lease_seconds = dice, lease_seconds

    def plan(self, calls):
        """Pairs of a name and a fault. Past 16,000 calls, a longer run has the same number of them."""
        kinds = {
            "receiver outages": self._take_receiver_away,
            "suspensions": self._suspend,
            "reloads": self._reload,
            "agents' subscriptions": self._subscribe,
            "kills with the database locked": self._lock_database,
        }
        if self._site.postgres:
            kinds["kills with the database away"] = self._crash_database
            kinds["kills with events only in arrivals"] = self._stop_numbering
        elif hasattr(resource, "prlimit"):
            kinds["kills with the database full"] = self._fill_database
        else:
            kinds["more kills with the database locked"] = self._lock_database
        plan = list(kinds.items()) * min(MOST_ROUNDS, max(1, calls // 3000))
        plan += [("plain kills", self._kill)] * min(MOST_PLAIN_KILLS, calls // 800)
        self._dice.shuffle(plan)
        return plan

    def _choose_victim(self):
        return self._dice.choice([slot for slot in SLOTS if slot != SURVIVOR])

    async def _kill(self):
        await self._load.kill(self._choose_victim())

    async def _kill_after_spilling(self):
        """Kill a process once it has answered calls whose events the database did not take."""
        victim = self._choose_victim()
        await self._load.press(victim, until=self._site.spill.exists)
        await self._load.kill(victim)

    async def _take_receiver_away(self):
        self._receiver.stop()
        await asyncio.sleep(OUTAGE_SECONDS)
        await self._receiver.start()

    async def _suspend(self):
        """The process keeps whatever locks it has, and its leases run out."""
        slot = self._dice.choice(SLOTS)
        process = self._load.servers[slot].process
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(self._lease_seconds * 1.25)
        process.send_signal(signal.SIGCONT)
        await self._load.press(slot)

    async def _reload(self):
        """Give the config's subscribers another URL, secret and timeout."""
        site = self._site

        async def every_process_has_reloaded():
            return len(await site.rows("SELECT 1 FROM events WHERE type = 'config_reloaded'")) >= site.edits * len(
                SLOTS
            )

        async def rows_have_changed():
            rows = await site.rows("SELECT options FROM subscriptions WHERE kind = 'config'")
            return {json.loads(options)["timeout"] for (options,) in rows} == {timeout_after(site.edits)}

        site.edit_config()
        await eventually(every_process_has_reloaded, PATIENCE_SECONDS)
        await eventually(rows_have_changed, PATIENCE_SECONDS)
        await self._load.press(self._dice.choice(SLOTS))
        await eventually(lambda: self._receiver.newest_edit == site.edits, PATIENCE_SECONDS)

    async def _subscribe(self):
        """An agent subscribes through one process, and is owed the very next calls through any of them."""
        agent = Subscriber(f"agent{len(self._subscribers)}", labels=range(0))
        settings = agent.settings(self._receiver.url, edits=0)
        settings["retry_schedule"] = [wait for wait in SCHEDULE if wait >= 0.1]  # An agent may ask for no less.
        slot, other_slot = self._dice.sample(SLOTS, 2)
        request = {"name": "memory_subscribe", "arguments": settings}
        answer = await self._load.servers[slot].request("tools/call", request)
        assert not answer["result"].get("isError"), answer
        agent.subscription_id = answer["result"]["structuredContent"]["id"]
        agent.labels = range(self._load.next_label, self._load.next_label + CALLS_FOR_AN_AGENT)
        self._subscribers[agent.name] = agent
        await self._load.press(other_slot)

    async def _lock_database(self):
        with self._load.no_starts():
            async with self._site.holding("LOCK TABLE arrivals" if self._site.postgres else "BEGIN IMMEDIATE"):
                await self._kill_after_spilling()

    async def _stop_numbering(self):
        """With the lock that a migration takes, events still commit to `arrivals`, but none can move to the log."""
        victim = self._choose_victim()

        async def has_answered_from_arrivals():
            label = await self._load.press(victim)
            return await self._site.rows(
                f"SELECT 1 FROM arrivals WHERE data::json #>> '{{arguments,text}}' = '{label}'"
            )

        with self._load.no_starts():
            async with self._site.holding("SELECT pg_advisory_xact_lock(hashtext('mcp_hooks'))"):
                await eventually(has_answered_from_arrivals, PATIENCE_SECONDS)
                await self._load.kill(victim)

    async def _fill_database(self):
        """SQLite's write-ahead log grows while a reader is open, and soon passes a limit on the size of files."""
        # The spill has the same limit, and nothing is promised once that is full too. So few calls are allowed.
        allowed, self._load.allowed = self._load.allowed, self._load.answered + 100
        with self._load.no_starts():
            async with self._site.holding("BEGIN", "SELECT * FROM state"):
                self._limit_files(FULL_BYTES)
                await self._kill_after_spilling()
                self._limit_files(resource.RLIM_INFINITY)
        self._load.allowed = allowed

    def _limit_files(self, size):
        for server in filter(None, self._load.servers):
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    async def _crash_database(self):
        with self._load.no_starts():
            await asyncio.to_thread(self._site.postgres.stop)
            try:
                await self._kill_after_spilling()
            finally:
                await asyncio.to_thread(self._site.postgres.start)
