"""What a hundred rules that do not match add to a call."""

import json
import subprocess
from statistics import median

from benchmarks.bench import report
from benchmarks.proxies import calls
from tests.support.pipeline import Pipeline

TURNS, CALLS = 30, 100


def rules_on_other_things():
    """A quarter each for other tools, for other servers, and on two arguments that this tool does not have."""
    kinds = [
        lambda n: {"tool": f"other{n}_*"},
        lambda n: {"match": {"server": f"other{n}", "role": "intern"}},
        lambda n: {"match": {"arguments.path": {"path": f"/srv/{n}/**"}}},
        lambda n: {"match": {"arguments.command": {"command": f"tool{n} *"}}},
    ]
    return [kinds[n % 4](n) | {"action": "deny"} for n in range(100)]


def rules_on_its_arguments():
    """Half search one of the call's arguments, and half read every argument as a path."""
    kinds = [
        lambda n: {"arguments.text": {"regex": f"^DROP {n}"}},
        lambda n: {"arguments.*": {"path": f"**/secret{n}*"}},
    ]
    return [{"match": kinds[n % 2](n), "action": "deny"} for n in range(100)]


async def a_hundred(bench):
    """A list of rules also turns on the guard on our own files, so the list that is compared with is empty."""
    taken = {}
    for rules in ({}, [], rules_on_other_things(), rules_on_its_arguments()):
        project = bench.project()
        settings = json.loads(project.path.read_text())
        project.configure(servers=settings["servers"], database=settings["database"], permissions={"rules": rules})
        taken[await Pipeline.start(project.serve, stderr=subprocess.DEVNULL)] = []
    for _ in range(TURNS):
        for server, seconds in taken.items():
            seconds += await calls(server, CALLS, 1)
    for server in taken:
        await server.stop()
    unguarded, no_rules, other, own = map(median, taken.values())
    report("a call with 100 rules on other tools and arguments, against none", f"{other / no_rules:.2f} times")
    report("a call with 100 rules that read its arguments, against none", f"{own / no_rules:.2f} times")
    report("a call with the guard on our own files, against without", f"{no_rules / unguarded:.2f} times")
