import pytest

from longwatch.testing import FakeClock, Simulator


@pytest.fixture
def sim():
    """Every reply has thinking, which the default model binds to its prefix."""
    with Simulator(lambda request: "Done.", clock=FakeClock(), thinking=True) as simulator:
        yield simulator
