import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.console import page, screen  # noqa: F401 (fixtures)
from tests.support.hooked_agent import daemons  # noqa: F401 (a fixture)
from tests.support.ntfy import ntfy  # noqa: F401 (a fixture)
from tests.support.postgres import Postgres
from tests.support.project import Project, missing
from tests.support.receiver import Receiver
from tests.support.released import RELEASES, unpack_release

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--all", action="store_true", help="also run the slow tests, such as those on a browser or PostgreSQL"
    )


def pytest_collection_modifyitems(config, items):
    """Leave the slowest tests to `--all`, which CI uses, so that an everyday run takes under five minutes."""
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if _is_slow(item)])
        items[:] = [item for item in items if not _is_slow(item)]


def _is_slow(item):
    needs_slow_program = "postgres" in item.name or {"page", "postgres"} & set(item.fixturenames)
    return needs_slow_program or item.get_closest_marker("slow") is not None


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _private_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("MCP_HOOKS_", "EVOKORE_")) and not name.startswith("MCP_HOOKS_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user-config"))
    monkeypatch.setenv("COLUMNS", "200")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def receivers():
    """Makes receivers, and stops them after the test."""
    made = []

    def make(*arguments, **options):
        made.append(Receiver(*arguments, **options))
        return made[-1]

    yield make
    for receiver in made:
        receiver.released.set()
        receiver.stop()


@pytest.fixture
def receiver(receivers):
    return receivers()


@pytest.fixture(params=["legacy", "modern"])
def era(request):
    return request.param


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """For each released format, the environment in which the command is that release."""
    return {number: unpack_release(tmp_path_factory.mktemp(commit), commit) for number, commit in RELEASES.items()}


@pytest.fixture(params=RELEASES, ids=RELEASES.values())
def released(request, releases):
    return releases[request.param]


@pytest.fixture(scope="session")
def postgres():
    if not Postgres.programs():
        missing("needs PostgreSQL's server programs, as in Debian's package postgresql")
    with Postgres() as server:
        yield server


@pytest.fixture
def project_on_postgres(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("MCP_HOOKS_DB", postgres.new_database())
    monkeypatch.setenv("MCP_HOOKS_SECRET_KEY", "a key for the tests, of 32 characters or more")
    return Project(tmp_path)


@pytest.fixture(params=["sqlite", "postgres"])
def project_on_each_engine(request, tmp_path):
    return Project(tmp_path) if request.param == "sqlite" else request.getfixturevalue("project_on_postgres")
