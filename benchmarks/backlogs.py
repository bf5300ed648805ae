"""How cost changes with what is stored."""

import subprocess
import sys
import time
from statistics import median

from benchmarks.bench import PROGRAMS, fill, peak_megabytes, report, tool_call
from benchmarks.proxies import IN_FLIGHT, UNDER_LOAD, calls
from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.store.tables import queue
from mcp_hooks.subscriptions.options import Options
from tests.support.pipeline import Pipeline
from tests.support.project import COMMAND

DRAINED = 9600
ANY = "1.5 or less"


async def draining(bench):
    async def rate(*command):
        subprocess.run(command, capture_output=True, check=True)
        first, last = await bench.arrivals(DRAINED)
        return DRAINED / (last - first)

    project = bench.project()
    async with project.hooks(deliver=False) as hooks:
        await fill(hooks, DRAINED)
    ours = await rate(COMMAND, "worker", "--drain", "--config", project.path)
    poster = [sys.executable, PROGRAMS / "bare_poster.py", bench.url, str(DRAINED)]
    bare = max([await rate(*poster, str(at_once)) for at_once in (1, 4, 32)])
    report("draining a backlog, against a bare httpx2 loop at its best", f"{ours / bare:.0%} ({ours:,.0f} a second)")


async def ratio(work, small, large, times=200):
    """The median time of `work` on the large database over that on the small, taken in turns."""
    taken = {small: [], large: []}
    for _ in range(times):
        for hooks, seconds in taken.items():
            start = time.perf_counter()
            await work(hooks)
            seconds.append(time.perf_counter() - start)
    return median(taken[large]) / median(taken[small])


async def emit(hooks):
    await hooks.record(tool_call(), Caller("local"))


async def lease(hooks):
    def write(tx):
        hooks.registry.current(tx)
        return queue.lease(tx, "benchmark", "audit", 8, False)

    assert await hooks.database.lease(write)


async def report_costs(what, small, large):
    emits, leases = await ratio(emit, small, large), await ratio(lease, small, large)
    report(f"an emit and a lease, with {what}", f"{emits:.2f} and {leases:.2f} times")


async def bystanders(bench):
    """Half want another type of event, and half another tool."""
    async with bench.project().hooks(deliver=False) as few, bench.project().hooks(deliver=False) as many:
        for hooks, count in [(few, 100), (many, 1000)]:
            await fill(hooks, 10_000)
            for number in range(count):
                options = (
                    Options(events="tool_call", match={"tool": f"other_{number}"})
                    if number % 2
                    else Options(events="ping")
                )
                await hooks.subscriptions.create(Caller(f"agent-{number // 100}"), bench.url, None, options)
        await report_costs("1,000 non-matching subscriptions against 100", few, many)
    await costly_filters(bench)


async def costly_filters(bench):
    """Another caller has as many globs as the limits allow, and the late matcher is running."""

    async def shared_emit(hooks):
        await hooks.record(tool_call(), None)

    async with bench.project().hooks() as plain, bench.project().hooks() as loaded:
        for number in range(100):
            globs = [f"{number}?{each}*" for each in range(900)]
            options = Options(events="tool_call", match={"tool": globs})
            await loaded.subscriptions.create(Caller("greedy"), bench.url, None, options)
        for hooks in (plain, loaded):
            await hooks.subscriptions.update(OPERATOR, "audit", paused=True)
        own, shared = await ratio(emit, plain, loaded, 2000), await ratio(shared_emit, plain, loaded, 2000)
        report(
            "an emit of a caller's own event and of a shared one, beside another's 90,000 globs",
            f"{own:.2f} and {shared:.2f} times",
        )


LISTINGS = {
    "events": lambda hooks: hooks.history.events(),
    "events of a type": lambda hooks: hooks.history.events(types=["tool_*"]),
    "events of a rare type": lambda hooks: hooks.history.events(types=["delivery_failed"]),
    "events of a tool": lambda hooks: hooks.history.events(tool="tool_1*", types=["tool_call"]),
    "events since a time": lambda hooks: hooks.history.events(since=time.time() - 3600),
    "subscriptions": lambda hooks: hooks.subscriptions.list(OPERATOR),
    "replay": lambda hooks: hooks.deliveries.replay(OPERATOR, "audit"),
    "replay since a time": lambda hooks: hooks.deliveries.replay(OPERATOR, "audit", since="2020-01-01T00:00:00Z"),
    "dead letters": lambda hooks: hooks.deliveries.dead_letters(OPERATOR),
    "approvals": lambda hooks: hooks.approvals.pending(),
    "the overview's chart": lambda hooks: hooks.history.activity([time.time() - 86400]),
    "the backlog's age": lambda hooks: hooks.history.backlog_ages(),
}


async def add_dead_letters(hooks, count):
    def write(tx):
        subscription = hooks.registry.current(tx).by_id["audit"]
        for delivery in queue.lease(tx, "benchmark", "audit", count, False):
            hooks.settlement.give_up(tx, subscription, delivery, "http-500")

    await hooks.database.write(write)


async def a_million(bench):
    project = bench.project()
    async with bench.project().hooks(deliver=False) as small, project.hooks(deliver=False) as large:
        await fill(small, 10_000)
        await fill(large, 1_000_000)
        for hooks in (small, large):
            await add_dead_letters(hooks, 200)
        ratios = {name: await ratio(listing, small, large, 30) for name, listing in LISTINGS.items()}
        worst = max(ratios, key=ratios.get)
        report(
            f"the worst of {len(ratios)} first pages, with a million events against 10,000",
            f"{ratios[worst]:.2f} times ({worst})",
        )
        await fill(small, 90_000)
        await report_costs("a backlog of a million against 100,000", small, large)
    server = await Pipeline.start(project.serve, stderr=subprocess.DEVNULL)
    await calls(server, UNDER_LOAD, IN_FLIGHT)
    await bench.arrivals(20_000)
    report(
        "peak memory, serving calls while draining a backlog of a million",
        f"{peak_megabytes(server.process.pid):.0f} MB",
    )
    await server.stop()
    await bench.arrivals(0)
