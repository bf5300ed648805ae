"""What a dead receiver with a large backlog costs, and how the backlog drains when the receiver returns."""

import asyncio
import socket
import subprocess
import sys
import time

from benchmarks.bench import PROGRAMS, cpu_seconds, fill, report
from tests.support.project import COMMAND, SECRET

BACKLOG = 50_000
SETTLING_SECONDS = 8  # The worker starts, and the backlog stops counting as new events.
MEASURED_SECONDS = 15


async def a_dead_receiver(bench):
    project = bench.project()
    with socket.socket() as reserved:  # A port that is bound and not listening refuses connections.
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        entry = {"name": "audit", "url": f"http://127.0.0.1:{port}/", "events": ["tool_call"], "secret": SECRET}
        project.configure(webhooks=[entry], database=bench.new_database())
        async with project.hooks(deliver=False) as hooks:
            await fill(hooks, BACKLOG)
            await hooks.indexer.catch_up(3600)  # Every event is indexed once, whatever becomes of its receiver.
        worker = await asyncio.create_subprocess_exec(
            COMMAND, "worker", "--config", project.path, stderr=subprocess.DEVNULL
        )
        try:
            await report_cost(worker.pid)
            reserved.close()
            await report_return(port)
        finally:
            worker.terminate()
            await worker.wait()


async def report_cost(pid):
    await asyncio.sleep(SETTLING_SECONDS)
    before = cpu_seconds(pid)
    await asyncio.sleep(MEASURED_SECONDS)
    share = (cpu_seconds(pid) - before) / MEASURED_SECONDS
    report(f"a worker with a backlog of {BACKLOG:,} for a dead receiver", f"{share:.2%} of a core")


async def report_return(port):
    pipe, returned = subprocess.PIPE, time.monotonic()
    receiver = await asyncio.create_subprocess_exec(
        sys.executable, PROGRAMS / "receiver.py", str(port), stdin=pipe, stdout=pipe
    )
    try:
        await receiver.stdout.readline()
        receiver.stdin.write(b"%d\n" % BACKLOG)
        first, last = map(float, (await asyncio.wait_for(receiver.stdout.readline(), 300)).split())
    finally:
        receiver.kill()
        await receiver.wait()
    result = f"begins after {first - returned:.1f} s, and takes {last - first:.1f} s"
    report("draining that backlog when the receiver returns", result)
