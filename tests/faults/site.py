"""The config, the plugins and the database that a run's processes share."""

import asyncio
import sqlite3
import sys
from contextlib import asynccontextmanager, closing

import psycopg

from mcp_hooks import config
from mcp_hooks.eventlog.spill import folder_for
from tests.support import DEADLINE
from tests.support.project import ROOT

_CHILD = {"command": sys.executable, "args": ["-S", str(ROOT / "benchmarks/programs/child.py")]}

# These are plugins, so that the product has no such switches.
# Calls no longer wait for the commit, which comes a little later.
WRITE_BEHIND = """
import asyncio
from mcp_hooks.eventlog.journal import Journal

async def register(context):
    add = Journal.add
    Journal.add = lambda self, event: asyncio.get_running_loop().call_later(0.1, add, self, event)
"""
OTHER_LEASE = """
from mcp_hooks.delivery import worker
from mcp_hooks.store.tables import queue

async def register(context):
    worker._RENEW_SECONDS *= {seconds} / queue.LEASE_SECONDS
    queue.LEASE_SECONDS = {seconds}
"""

_UNSETTLED = """
SELECT 1 FROM subscriptions WHERE pending_count > 0
UNION ALL SELECT 1 FROM pending_matches
"""


class Site:
    """It looks at the database with plain SQL. A runtime's reads would do some of the processes' work for them."""

    def __init__(self, project, postgres, subscribers, receiver_url):
        self.postgres = postgres
        self.edits = 0
        self._project, self._subscribers, self._receiver_url = project, subscribers, receiver_url
        self._write_config()
        loaded = config.load(project.path)
        self._database = loaded.database
        self.spill = folder_for(loaded.database, loaded.database_label)

    def add_plugin(self, name, source):
        (self._project.folder / "plugins").mkdir(exist_ok=True)
        (self._project.folder / f"plugins/{name}.py").write_text(source)

    def edit_config(self):
        self.edits += 1
        self._write_config()

    @asynccontextmanager
    async def holding(self, *statements):
        """Run statements in a transaction that stays open."""
        with closing(await asyncio.to_thread(self._connect)) as connection:
            for statement in statements:
                await asyncio.to_thread(connection.execute, statement)
            yield

    async def rows(self, query):
        def read():
            with closing(self._connect()) as connection:
                return connection.execute(query).fetchall()

        await asyncio.sleep(0.05)  # Callers ask again and again, and each question costs a connection.
        return await asyncio.to_thread(read)

    async def is_settled(self):
        """Whether every event is in the log, and every delivery is acknowledged or given up."""
        arrivals = " UNION ALL SELECT 1 FROM arrivals" if self.postgres else ""
        return not self.spill.exists() and not await self.rows(f"{_UNSETTLED}{arrivals} LIMIT 1")

    def _connect(self):
        if self.postgres:
            return psycopg.connect(self._database, options="-c search_path=mcp_hooks")
        return sqlite3.connect(self._database, isolation_level=None, timeout=DEADLINE, check_same_thread=False)

    def _write_config(self):
        webhooks = [
            {"name": each.name, **each.settings(self._receiver_url, self.edits)}
            for each in self._subscribers.values()
            if each.subscription_id is None
        ]
        self._project.configure(servers={"child": _CHILD}, webhooks=webhooks)
