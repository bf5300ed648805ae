"""A short fault run. `make faults` is the whole one."""

import pytest

from tests.faults.run import run
from tests.support.postgres import Postgres
from tests.support.project import missing

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
async def test_nothing_answered_is_lost_under_faults(engine):
    if engine == "postgres" and not Postgres.programs():
        missing("needs PostgreSQL's server programs, as in Debian's package postgresql")
    counts, violations = await run(engine, calls=400, seed=1)
    assert (counts["calls answered"] >= 400, counts["kills"], violations) == (True, 2, {})
