import pytest

from longwatch.testing import FakeClock, Simulator


@pytest.fixture
def sim():
    """Every test here also checks that no request was invalid."""
    with Simulator(clock=FakeClock()) as simulator:
        yield simulator
    assert not simulator.rejected
