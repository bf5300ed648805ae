"""What the measurements share: a receiver, databases, and a way to fill them."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

from mcp_hooks.events.callers import Caller
from mcp_hooks.events.models import ToolCall
from tests.support.project import COMMAND, SECRET, Project

PROGRAMS = Path(__file__).with_name("programs")
CHILD = [sys.executable, "-S", str(PROGRAMS / "child.py")]
ARGUMENTS = {"text": "Summarise the open orders for the northern warehouse.", "limit": 20, "api_key": "not-a-real-key"}


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def cpu_seconds(pid):
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def report(measure, value):
    print(f"| {measure} | {value} |", flush=True)


class Bench:
    def __init__(self, folder, postgres):
        self._folder, self._postgres = Path(folder), postgres
        self._projects = 0
        os.environ.pop("MCP_HOOKS_DB", None)  # It would win over the databases that are made here.
        os.environ |= {"MCP_HOOKS_SECRET_KEY": "k" * 32, "FASTMCP_CHECK_FOR_UPDATES": "off"}

    async def __aenter__(self):
        pipe = subprocess.PIPE
        self._receiver = await asyncio.create_subprocess_exec(
            sys.executable, PROGRAMS / "receiver.py", stdin=pipe, stdout=pipe
        )
        self.url = f"http://127.0.0.1:{int(await self._receiver.stdout.readline())}/"
        return self

    async def __aexit__(self, *_):
        self._receiver.kill()
        await self._receiver.wait()

    async def arrivals(self, count):
        """Wait for `count` posts since the last call. Returns when the first and the last came."""
        self._receiver.stdin.write(b"%d\n" % count)
        return [float(moment) for moment in (await asyncio.wait_for(self._receiver.stdout.readline(), 300)).split()]

    def new_database(self):
        """The config's `database` for a new one. None is the project's own SQLite file."""
        return self._postgres.new_database() if self._postgres else None

    def project(self, subscribed=True):
        """A new database, and a config with the child and, if `subscribed`, one subscriber to `tool_call`."""
        self._projects += 1
        (folder := self._folder / str(self._projects)).mkdir()
        project = Project(folder)
        audit = {"name": "audit", "url": self.url, "events": ["tool_call"], "secret": SECRET}
        project.configure(
            servers={"child": {"command": CHILD[0], "args": CHILD[1:], "prefix": ""}},
            webhooks=[audit] if subscribed else [],
            database=self.new_database(),
        )
        project.serve = [COMMAND, "serve", "--config", project.path]
        return project


def tool_call(number=0):
    return ToolCall(tool=f"tool_{number % 20}", source="proxied", arguments=ARGUMENTS, call_id=str(number))


async def fill(hooks, count):
    """Log events, each with a delivery that waits."""
    caller = Caller("local", "load")
    for start in range(0, count, 2000):
        events = [
            hooks.factory.built_in(tool_call(number), caller) for number in range(start, min(count, start + 2000))
        ]
        await hooks.database.write(lambda tx, events=events: hooks.publisher.publish(tx, events), wait=60)
