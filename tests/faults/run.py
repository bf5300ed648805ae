"""One run from start to verdict. The seed fixes which faults come after which call; timing does the rest."""

import asyncio
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from unittest import mock

from mcp_hooks.store.tables.queue import LEASE_SECONDS
from tests.faults import memory, verdict
from tests.faults.evidence import Evidence
from tests.faults.faults import Faults
from tests.faults.load import PATIENCE_SECONDS, SURVIVOR, Load
from tests.faults.receiver import Receiver
from tests.faults.site import OTHER_LEASE, WRITE_BEHIND, Site
from tests.faults.subscribers import in_the_config
from tests.support import eventually
from tests.support.postgres import Postgres
from tests.support.project import Project

PROGRESS_SECONDS = 15
SETTLE_SECONDS = 600


class Schedule:
    """Spreads the faults over the calls, and watches the run meanwhile."""

    def __init__(self, site, load, plan, calls):
        self.struck = Counter()
        self.memory_samples = {}
        self._site, self._load, self._plan, self._calls = site, load, plan, calls
        self._doing = "starting"

    async def run(self, report):
        async with asyncio.TaskGroup() as group:
            group.create_task(self._load.run())
            watchers = [group.create_task(self._sample_memory()), group.create_task(self._report_progress(report))]
            await self._strike_all()
            await self._reach(self._calls, allowed=self._calls)
            self._doing = "delivering the rest"
            await self._recover()
            await eventually(self._site.is_settled, SETTLE_SECONDS)
            for watcher in watchers:
                watcher.cancel()
            self._load.end()

    async def _strike_all(self):
        gap = self._calls // (len(self._plan) + 1)
        for number, (name, fault) in enumerate(self._plan, 1):
            await self._recover()
            # Each fault strikes under load, and the load waits for it rather than run out.
            after = max(number * gap, self._load.answered + 50)
            await self._reach(after, allowed=max(after + min(500, self._calls // 8), min(after + 2 * gap, self._calls)))
            self._doing = name
            await fault()
            self.struck[name] += 1

    async def _recover(self):
        await eventually(lambda: all(self._load.servers) and not self._site.spill.exists(), PATIENCE_SECONDS)

    async def _reach(self, calls, allowed):
        self._doing, self._load.allowed = "calling", allowed
        while (before := self._load.answered) < calls:
            await eventually(lambda: self._load.answered > before, PATIENCE_SECONDS)

    async def _sample_memory(self):
        while True:
            await asyncio.sleep(0.25)
            server = self._load.servers[SURVIVOR]
            if server and (megabytes := memory.resident_megabytes(server.process.pid)):
                self.memory_samples[self._load.answered] = megabytes

    async def _report_progress(self, report):
        began = time.monotonic()
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            megabytes = next(reversed(self.memory_samples.values()), 0)
            report(
                f"{time.monotonic() - began:5.0f} s: {self._load.answered:,} of {self._calls:,} calls, "
                f"backlog {self._load.backlog:,}, {self.struck.total()} of {len(self._plan)} faults, "
                f"{megabytes:.0f} MB; {self._doing}"
            )


async def run(engine, calls, seed, *, durable=True, lease_seconds=LEASE_SECONDS, report=print):
    """Returns what happened, and the promises that were broken."""
    began = time.monotonic()
    with ExitStack() as stack:
        project, postgres = _prepare(stack, engine)
        evidence = stack.enter_context(closing(Evidence(project.folder / "evidence.db")))
        subscribers = in_the_config(calls)
        receiver = Receiver(evidence, subscribers, calls, seed + 1)
        await receiver.start()
        stack.callback(receiver.stop)
        site = Site(project, postgres, subscribers, receiver.url)
        if not durable:
            site.add_plugin("write_behind", WRITE_BEHIND)
        if lease_seconds != LEASE_SECONDS:
            site.add_plugin("other_lease", OTHER_LEASE.format(seconds=lease_seconds))
        stderr = stack.enter_context((project.folder / "stderr-1.log").open("a"))
        load = Load(project.folder, stderr, evidence, subscribers, receiver)
        faults = Faults(site, load, receiver, subscribers, random.Random(seed), lease_seconds)
        schedule = Schedule(site, load, faults.plan(calls), calls)
        try:
            await schedule.run(report)
        except Exception:
            print("The processes' last words:", *project.stderr.splitlines()[-30:], sep="\n", file=sys.stderr)
            raise

        report(f"{time.monotonic() - began:5.0f} s: judging")
        async with project.hooks(deliver=False) as hooks:
            await verdict.read_database(hooks, evidence, subscribers.values())
        figures, violations = verdict.judge(evidence)
        memory_figures, growth = memory.judge(schedule.memory_samples)
        tracebacks = re.findall(r".*\n.*Traceback.*(?:\n .*)*", project.stderr)
    print(*tracebacks[:3], sep="\n", end="", file=sys.stderr)
    violations.update(growth)
    violations["signatures did not verify"] = receiver.bad_signatures
    violations["tracebacks on stderr"] = len(tracebacks)
    violations["processes ended with an error"] = load.bad_exits
    figures |= {"kills": load.kills, **dict(sorted(schedule.struck.items())), **receiver.mishaps}
    figures |= {"calls through the process that was never killed": load.answered_by[SURVIVOR], **memory_figures}
    return figures | {"seconds": round(time.monotonic() - began)}, +violations


def _prepare(stack, engine):
    project = Project(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    postgres = stack.enter_context(Postgres(durable=True)) if engine == "postgres" else None
    variables = {
        "MCP_HOOKS_DB": postgres.new_database() if postgres else str(project.database),
        "MCP_HOOKS_SECRET_KEY": "k" * 32,
        "XDG_STATE_HOME": str(project.folder / "state"),
    }
    stack.enter_context(mock.patch.dict(os.environ, variables))
    return project, postgres
