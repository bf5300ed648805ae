import argparse
import asyncio
import sys

from tests.faults.run import run

parser = argparse.ArgumentParser("python -m tests.faults", description=sys.modules[__package__].__doc__)
parser.add_argument("--engine", choices=["sqlite", "postgres"], action="append", help="Default: both.")
parser.add_argument("--calls", type=int, default=10_000, help="How many calls must be answered.")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--without-durable-write", action="store_true", help="Answer before the commit. It must then fail.")
options = parser.parse_args()
failed = False
for engine in options.engine or ["sqlite", "postgres"]:
    counts, violations = asyncio.run(run(engine, options.calls, options.seed, not options.without_durable_write))
    print(f"{engine}, seed {options.seed}: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()))
    print(
        "".join(f"  FAILED: {count:,} {name}\n" for name, count in violations.items()) or "  Nothing was lost.\n",
        flush=True,
    )
    failed |= bool(violations)
sys.exit(failed)
