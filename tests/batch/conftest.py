import pytest
from batch.kit import echo

from longwatch.testing import FakeClock, Simulator


@pytest.fixture
def sim():
    with Simulator(echo, clock=FakeClock()) as simulator:
        yield simulator
