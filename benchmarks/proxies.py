"""The same calls through each way to the child, in turns, so that a slow minute is slow for all."""

import asyncio
import subprocess
import sys
import time
from statistics import median, quantiles

from benchmarks.bench import ARGUMENTS, CHILD, PROGRAMS, cpu_seconds, peak_megabytes, report
from benchmarks.http_pipeline import HttpPipeline
from tests.support.pipeline import Pipeline
from tests.support.project import COMMAND, ROOT

ROUNDS = 5
IN_FLIGHT = 16
WARM_UP, ONE_BY_ONE, UNDER_LOAD = 320, 500, 4000
UNDER_HTTP_LOAD = 75 * IN_FLIGHT  # HTTP is several times slower, and the callers must share the calls evenly.
OURS, PLAIN, FASTMCP = "mcp-hooks", "plain SDK proxy", "FastMCP proxy"
OURS_UNHEARD = f"{OURS}, with no subscriber"
OURS_HTTP, PLAIN_HTTP = f"{OURS}, over HTTP", f"{PLAIN}, over HTTP"
RATE, SINGLE, SLOWEST, READY, MEMORY = COLUMNS = range(5)
"""The places of a round's figures."""


async def calls(server, count, at_once):
    """How long each call took."""

    async def keep_calling():
        for _ in range(count // at_once):
            start = time.monotonic()
            answer = await server.request("tools/call", {"name": "echo", "arguments": ARGUMENTS})
            taken.append(time.monotonic() - start)
            assert answer["result"]["content"][0]["text"] == ARGUMENTS["text"], answer

    taken = []
    await asyncio.gather(*(keep_calling() for _ in range(at_once)))
    return taken


async def one_round(bench, name, command):
    sends, is_http = name in (OURS, OURS_HTTP), name in (OURS_HTTP, PLAIN_HTTP)
    under_load = UNDER_HTTP_LOAD if is_http else UNDER_LOAD
    start = time.monotonic()
    server = await (HttpPipeline if is_http else Pipeline).start(command, stderr=subprocess.DEVNULL)
    try:
        assert "echo" in [tool["name"] for tool in (await server.request("tools/list", {}))["result"]["tools"]]
        ready = time.monotonic() - start
        await calls(server, WARM_UP, IN_FLIGHT)
        await bench.arrivals(WARM_UP * sends)
        singles = await calls(server, ONE_BY_ONE, 1)
        await bench.arrivals(ONE_BY_ONE * sends)
        start = time.monotonic()
        await calls(server, under_load, IN_FLIGHT)
        end = max([time.monotonic(), *await bench.arrivals(under_load * sends)])
        memory = peak_megabytes(server.process.pid)
    finally:
        await server.stop()
    return under_load / (end - start), median(singles) * 1000, quantiles(singles, n=100)[-1] * 1000, ready, memory


async def compare(bench):
    """Ways that are compared run next to each other, because the speed of a shared machine drifts."""
    ways = {
        "the child directly": CHILD,
        OURS_UNHEARD: bench.project(subscribed=False).serve,
        PLAIN: [sys.executable, PROGRAMS / "sdk_proxy.py", *CHILD],
        OURS: bench.project().serve,
        FASTMCP: [ROOT / ".venv/fastmcp/bin/python", PROGRAMS / "fastmcp_proxy.py", *CHILD],
        PLAIN_HTTP: [sys.executable, PROGRAMS / "sdk_proxy.py", *CHILD, "--port"],
        OURS_HTTP: [*bench.project().serve, "--http", "--port"],
    }
    rounds = [{name: await one_round(bench, name, command) for name, command in ways.items()} for _ in range(ROUNDS)]
    figures = {name: [median(each[name][column] for each in rounds) for column in COLUMNS] for name in ways}
    print("| Way to the child | Calls a second | Median call | 99th percentile | First `tools/list` | Peak memory |")
    print("|---|---|---|---|---|---|")
    for name, (rate, single, slowest, ready, memory) in figures.items():
        print(f"| {name} | {rate:,.0f} | {single:.2f} ms | {slowest:.2f} ms | {ready:.2f} s | {memory:.0f} MB |")
    return rounds


def report_ratios(rounds):
    def ratio(ours, other, column):
        """The median of the rounds' own ratios, and their range."""
        ratios = [each[ours][column] / each[other][column] for each in rounds]
        return f"{median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})"

    report("calls a second, against the plain SDK proxy", ratio(OURS, PLAIN, RATE))
    report("the same with no subscriber", ratio(OURS_UNHEARD, PLAIN, RATE))
    report("calls a second, against FastMCP's proxy", ratio(OURS, FASTMCP, RATE))
    report("median call, against the plain SDK proxy", ratio(OURS, PLAIN, SINGLE))
    report("99th percentile, against the plain SDK proxy", ratio(OURS, PLAIN, SLOWEST))
    report("first `tools/list`, against the plain SDK proxy", ratio(OURS, PLAIN, READY))
    report("peak memory", f"{median(each[OURS][MEMORY] for each in rounds):.0f} MB")
    report("over HTTP: calls a second, against the plain SDK proxy", ratio(OURS_HTTP, PLAIN_HTTP, RATE))
    report("over HTTP: median call, against the plain SDK proxy", ratio(OURS_HTTP, PLAIN_HTTP, SINGLE))


async def at_rest(bench):
    server = await Pipeline.start(bench.project().serve, stderr=subprocess.DEVNULL)
    await asyncio.sleep(3)
    before = cpu_seconds(server.process.pid)
    await asyncio.sleep(20)
    report("idle", f"{(cpu_seconds(server.process.pid) - before) / 20:.2%} of a core")
    await server.stop()
    taken = []
    for _ in range(ROUNDS):
        start = time.monotonic()
        subprocess.run([COMMAND, "--help"], capture_output=True, check=True)
        taken.append(time.monotonic() - start)
    report("`mcp-hooks --help`", f"{median(taken):.2f} s")
