"""Whether more processes serve more calls when PostgreSQL is a network away."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from statistics import median
from urllib.parse import urlsplit

import psycopg

from benchmarks.bench import PROGRAMS, report
from benchmarks.proxies import calls
from tests.support.pipeline import Pipeline

ROUND_TRIP_SECONDS = 0.005
PROCESSES = 4
ROUNDS = 3
WARM_UP, CALLS_EACH = 30, 250


@asynccontextmanager
async def far_away(url):
    """The URL of the same database behind a relay that delays its traffic."""
    port = urlsplit(url).port
    relay = await asyncio.create_subprocess_exec(
        sys.executable, PROGRAMS / "delaying_relay.py", str(port), str(ROUND_TRIP_SECONDS), stdout=subprocess.PIPE
    )
    try:
        yield url.replace(f":{port}/", f":{int(await relay.stdout.readline())}/")
    finally:
        relay.kill()
        await relay.wait()


def round_trip_seconds(url):
    taken = []
    with psycopg.connect(url, autocommit=True) as connection:
        for _ in range(100):
            start = time.monotonic()
            connection.execute("SELECT 1")
            taken.append(time.monotonic() - start)
    return median(taken)


async def one_round(bench, command, processes):
    """Calls a second, counted until the last webhook has arrived, and the median call's seconds."""
    servers = await asyncio.gather(*(Pipeline.start(command, stderr=subprocess.DEVNULL) for _ in range(processes)))
    await asyncio.gather(*(calls(server, WARM_UP, 1) for server in servers))
    await bench.arrivals(WARM_UP * processes)
    start = time.monotonic()
    taken = await asyncio.gather(*(calls(server, CALLS_EACH, 1) for server in servers))
    end = max(time.monotonic(), *await bench.arrivals(CALLS_EACH * processes))
    await asyncio.gather(*(server.stop() for server in servers))
    return CALLS_EACH * processes / (end - start), median(seconds for of_server in taken for seconds in of_server)


async def across_a_network(bench):
    project = bench.project()
    settings = json.loads(project.path.read_text())
    if not settings["database"]:
        report("several processes across a network", "skipped: it needs `--engine postgres`")
        return
    async with far_away(settings["database"]) as url:
        project.configure(**settings | {"database": url})
        rounds, round_trips = [], []
        for _ in range(ROUNDS):
            rounds.append([await one_round(bench, project.serve, count) for count in (1, PROCESSES)])
            round_trips.append(round_trip_seconds(url))
    report("a round trip to the database, through the relay", f"{median(round_trips) * 1000:.1f} ms")
    (rate_alone, call_alone), (rate_together, call_together) = (
        map(median, zip(*figures, strict=True)) for figures in zip(*rounds, strict=True)
    )
    medians = f"{call_alone * 1000:.1f} ms and {call_together * 1000:.1f} ms"
    report(f"median call at that distance, with one process and with {PROCESSES}", medians)
    rates = f"{rate_together / rate_alone:.2f} times ({rate_together:.0f} against {rate_alone:.0f})"
    report(f"calls a second of {PROCESSES} processes against one, at one call in flight each", rates)
