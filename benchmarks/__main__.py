import argparse
import logging
import os
import platform
import re
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import uvloop

from benchmarks import (
    agent_hooks,
    backlogs,
    batches,
    exports,
    finding,
    migration,
    neighbours,
    outages,
    packs,
    proxies,
    redaction,
    rules,
    scale,
    sessions,
    waiting,
)
from benchmarks.bench import Bench
from tests.support.postgres import Postgres

PARTS = {
    "rest": proxies.at_rest,
    "drain": backlogs.draining,
    "batches": batches.against_single_posts,
    "outage": outages.a_dead_receiver,
    "bystanders": backlogs.bystanders,
    "neighbours": neighbours.beside_a_large_argument,
    "waiting": waiting.beside_waiting_calls,
    "rules": rules.a_hundred,
    "packs": packs.in_a_large_repository,
    "hook": agent_hooks.against_an_empty_python,
    "sessions": sessions.eight_agents,
    "scale": scale.across_a_network,
    "million": backlogs.a_million,
    "finding": finding.calls_and_text,
    "export": exports.every_format,
    "migration": migration.of_a_million_events,
    "redaction": redaction.on_source_files,
}


async def main(engine, chosen):
    processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1] or platform.machine()
    print(f"{engine}, Python {platform.python_version()}, {os.cpu_count()} cores of {processor}\n")
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres(durable=True) if engine == "postgres" else nullcontext() as postgres,
    ):
        async with Bench(folder, postgres) as bench:
            rounds = await proxies.compare(bench) if "proxies" in chosen else None
            print("\n| Measure | Result |\n|---|---|")
            if rounds:
                proxies.report_ratios(rounds)
            for name in PARTS:
                if name in chosen:
                    await PARTS[name](bench)


parser = argparse.ArgumentParser("python -m benchmarks", description=sys.modules[__package__].__doc__)
parser.add_argument("--engine", choices=["sqlite", "postgres"], default="sqlite")
parser.add_argument("--only", choices=["proxies", *PARTS], action="append")
options = parser.parse_args()
logging.disable(logging.WARNING)
uvloop.run(main(options.engine, options.only or ["proxies", *PARTS]))
