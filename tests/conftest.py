import os
import uuid
from pathlib import Path

import pytest

from longwatch.testing import FakeClock, Simulator
from longwatch.testing.servers import PostgresServer

SHARED = Path(__file__).resolve().parents[2] / "shared"


# Each test in these folders runs on both kinds of store, unless it is marked `sqlite`.
ON_BOTH = {"actions", "agent", "batch", "console", "escalation", "guards", "journal", "memory", "middleware"}
ON_BOTH |= {"research", "traces"}


def pytest_generate_tests(metafunc):
    if metafunc.definition.path.parent.name in ON_BOTH and not metafunc.definition.get_closest_marker("sqlite"):
        metafunc.parametrize("new_store", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(scope="session")
def postgres():
    if not PostgresServer.program():
        pytest.skip("needs PostgreSQL's server programs")
    with PostgresServer(["fsync=off", "max_connections=500"]) as server:
        yield server


@pytest.fixture
def new_store(request, tmp_path):
    """Gives the location of a store by its name, on this test's kind of database."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return lambda name: str(tmp_path / f"{name}.db")
    url, test = request.getfixturevalue("postgres").url, uuid.uuid4().hex[:12]
    return lambda name: f"{url}?schema=s{test}_{name}"


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, new_store):
    """No test may pick up a real key, endpoint or store from the environment."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "AWS_", "GOOGLE_", "CLOUD_ML_", "PG", "TEMPORAL_")):
            monkeypatch.delenv(name)
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("LONGWATCH_STORE", new_store("default"))


@pytest.fixture
def sim():
    """A simulator with no script yet. A test that uses it also checks that no request was invalid."""
    with Simulator(clock=FakeClock()) as simulator:
        yield simulator
    assert not simulator.rejected


@pytest.fixture(scope="session")
def shared_data():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the recordings in ../shared/data")
    return SHARED / "data"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("LONGWATCH_FAIL_ON_SKIP"):
        report.outcome = "failed"
    return report
