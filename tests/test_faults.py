"""A short fault run, and whether its verdict can fail. `make faults` is the whole run."""

from contextlib import closing

import pytest

from tests.faults import memory, verdict
from tests.faults.evidence import Evidence
from tests.faults.run import run
from tests.support.postgres import Postgres
from tests.support.project import missing

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.mark.parametrize(("engine", "kills"), [("sqlite", 2), ("postgres", 3)])
async def test_nothing_answered_is_lost_under_faults(engine, kills):
    if engine == "postgres" and not Postgres.programs():
        missing("needs PostgreSQL's server programs, as in Debian's package postgresql")
    # Each kill and each suspension costs the run a lease.
    figures, violations = await run(engine, calls=400, seed=1, lease_seconds=2)
    assert (figures["calls answered"] >= 400, figures["kills"], violations) == (True, kills, {})
    assert (figures["suspensions"], figures["reloads"], figures["agents' subscriptions"]) == (1, 1, 1)
    assert figures["on record as failed"] == figures["of them always refused"] > 0


def post(event, *, body="same", accepted=True):
    return "posts", "ordered", f"event{event}", "tool_call", f"call{event}", body, accepted


IN_ORDER = [post(1), post(2)]


@pytest.mark.parametrize(
    ("rows", "broken"),
    [
        ([post(1, accepted=False), post(1), post(1), post(2)], None),
        ([*IN_ORDER, ("answered", 3)], "answered calls lack an event"),
        ([*IN_ORDER, ("logged", 9, "event9", "tool_result", "call1", None)], "events were logged twice"),
        ([post(1), post(2, accepted=False)], "deliveries were neither acknowledged nor on record as failed"),
        ([post(1), ("failed", "ordered", "event2")], "deliveries were given up although their receiver works"),
        ([*IN_ORDER, post(3)], "events were posted and are not owed"),
        ([*IN_ORDER, post(2, body="other")], "repeats had another id or body"),
        ([post(1, accepted=False), post(2), post(1)], "ordered deliveries came after a later one"),
        ([*IN_ORDER, post(1)], "ordered deliveries were repeated after a later one"),
    ],
)
def test_the_verdict_names_the_promise_that_was_broken(rows, broken):
    with closing(Evidence(":memory:")) as evidence:
        for call in (1, 2):
            evidence.add("answered", call)
            evidence.add("logged", call, f"event{call}", "tool_call", f"call{call}", call)
            evidence.add("logged", call + 2, f"result{call}", "tool_result", f"call{call}", None)
            evidence.add("owed", "ordered", f"event{call}", False)
        for row in rows:
            evidence.add(*row)
        assert +verdict.judge(evidence)[1] == ({broken: 1} if broken else {})


@pytest.mark.parametrize(("leaked_bytes_a_call", "grew"), [(0, 0), (50, 1)])
def test_a_leak_fails_a_long_run_and_caches_that_fill_early_do_not(leaked_bytes_a_call, grew):
    samples = {
        calls: 80 + min(20, calls / 1000) + calls * leaked_bytes_a_call / 2**20 for calls in range(0, 500_001, 1000)
    }
    assert memory.judge(samples)[1] == {"process grew by more than a tenth": grew}
