import pytest

from longwatch.testing import FakeClock, Simulator


@pytest.fixture
def sim():
    with Simulator(lambda request: "Done.", clock=FakeClock()) as simulator:
        yield simulator


@pytest.fixture
def client(sim):
    with sim.client(max_retries=0) as client:
        yield client


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
