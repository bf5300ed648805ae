"""What sending many events in one request gains."""

import json
import time

from benchmarks.backlogs import DRAINED
from benchmarks.bench import fill, report
from mcp_hooks.events.callers import OPERATOR


async def events_a_second(bench, **subscriber):
    """From the first lease until the last delivery is on record as acknowledged."""
    project = bench.project()
    settings = json.loads(project.path.read_text())
    settings["webhooks"][0] |= subscriber
    project.configure(**settings)
    async with project.hooks(deliver=False) as hooks:
        await fill(hooks, DRAINED)
    async with project.hooks() as hooks:
        start = time.perf_counter()
        await hooks.worker.drain()
        seconds = time.perf_counter() - start
        assert await hooks.deliveries.counts(OPERATOR) == (0, 0)
    await bench.arrivals(1)
    return DRAINED / seconds


async def against_single_posts(bench):
    single = await events_a_second(bench)
    batched = await events_a_second(bench, format="splunk", url=f"{bench.url}services/collector/event")
    report(
        "draining a backlog in batches (`splunk`), against single posts",
        f"{batched / single:.1f} times ({batched:,.0f} a second against {single:,.0f})",
    )
