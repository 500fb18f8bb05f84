import asyncio
import inspect
import uuid
from contextlib import ExitStack, closing

import pytest
from temporal.kit import Site, model

import longwatch as lw
from longwatch.testing import Simulator
from longwatch.testing.servers import TemporalServer


def pytest_pyfunc_call(pyfuncitem):
    """A fleet's waits have no deadline, so each async test gets one."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(asyncio.wait_for(test(**arguments), 60))
    return True


@pytest.fixture(scope="session")
def temporal_server():
    if not TemporalServer.program():
        pytest.skip("needs the temporal command")
    with TemporalServer() as server:
        yield server


@pytest.fixture
def new_store(postgres):
    test = uuid.uuid4().hex[:12]
    return lambda name: f"{postgres.url}?schema=s{test}_{name}"


@pytest.fixture
def sim():
    with Simulator(model) as simulator:
        yield simulator
    assert not simulator.rejected


@pytest.fixture
def site(temporal_server, sim, tmp_path):
    with closing(lw.Store()) as store, ExitStack() as processes:
        yield Site(temporal_server.address, store, sim, tmp_path, processes)
