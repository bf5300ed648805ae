"""What calls that wait for a person cost the server and its other calls."""

import asyncio
import json
import statistics
import subprocess
import time

from benchmarks.bench import ARGUMENTS, cpu_seconds, report
from tests.support import eventually
from tests.support.pipeline import Pipeline

WAITING = 2000
IDLE_SECONDS = 4


async def median_call_seconds(server):
    seconds = []
    for _ in range(300):
        start = time.monotonic()
        await server.request("tools/call", {"name": "echo", "arguments": ARGUMENTS})
        seconds.append(time.monotonic() - start)
    return statistics.median(seconds)


async def beside_waiting_calls(bench):
    project = bench.project()
    settings = json.loads(project.path.read_text())
    project.configure(
        servers=settings["servers"] | {"held": settings["servers"]["child"] | {"prefix": "held"}},
        database=settings["database"],
        permissions={"rules": {"held_echo": "require_approval"}},
        approvals={"wait_seconds": 300, "max_pending": WAITING},
    )
    server = await Pipeline.start(project.serve, stderr=subprocess.DEVNULL)
    alone = await median_call_seconds(server)
    async with project.hooks(deliver=False) as hooks:
        calls = [{"name": "held_echo", "arguments": ARGUMENTS | {"limit": number}} for number in range(WAITING)]
        held = [asyncio.create_task(server.request("tools/call", call)) for call in calls]

        async def all_wait():
            return await hooks.approvals.count_pending() == WAITING

        await eventually(all_wait)
        beside = await median_call_seconds(server)
        cpu_before = cpu_seconds(server.process.pid)
        await asyncio.sleep(IDLE_SECONDS)
        share = (cpu_seconds(server.process.pid) - cpu_before) / IDLE_SECONDS
        assert not any(call.done() for call in held)
        noticed = 0
        for request in (await hooks.approvals.pending())[:5]:
            await hooks.approvals.decide(request["id"], approve=True, by="benchmark")
            decided_at = time.monotonic()
            _, held = await asyncio.wait(held, return_when=asyncio.FIRST_COMPLETED)
            noticed = max(noticed, time.monotonic() - decided_at)
    await server.stop()
    result = f"{beside * 1000:.2f} ms, {beside / alone:.2f} times a call alone"
    report(f"a call beside {WAITING:,} that wait for a person", result)
    report(f"share of a core while {WAITING:,} calls wait", f"{share:.1%}")
    report("from a decision to its call's answer, the worst of five", f"{noticed:.2f} s")
