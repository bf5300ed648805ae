import argparse
import asyncio
import sys
from functools import partial

from tests.faults.run import run


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


parser = argparse.ArgumentParser("python -m tests.faults", description=sys.modules[__package__].__doc__)
parser.add_argument("--engine", choices=["sqlite", "postgres"], action="append", help="Default: both.")
size = parser.add_mutually_exclusive_group()
size.add_argument("--calls", type=positive, default=10_000, help="How many calls must be answered.")
size.add_argument("--events", type=positive, help="The same, counted in events. A call has two.")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--without-durable-write", action="store_true", help="Answer before the commit. It must then fail.")
options = parser.parse_args()
calls = (options.events + 1) // 2 if options.events else options.calls
say = partial(print, flush=True)
failed = False
for engine in options.engine or ["sqlite", "postgres"]:
    say(f"{engine}, seed {options.seed}")
    running = run(engine, calls, options.seed, durable=not options.without_durable_write, report=say)
    figures, violations = asyncio.run(running)
    for name, figure in figures.items():
        say(f"{figure:>12,} {name}")
    for name, count in violations.items():
        say(f"FAILED: {count:,} {name}")
    say("" if violations else "Nothing was lost, out of order or badly signed.\n")
    failed |= bool(violations)
sys.exit(failed)
