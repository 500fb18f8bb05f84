"""95% intervals that stay honest for the few cases that a golden set has."""

import math
import statistics

_Z = statistics.NormalDist().inv_cdf(0.975)


def rate_interval(passed: int, total: int) -> tuple[float, float]:
    """Wilson's."""
    centre = (passed + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(passed * (total - passed) / total + _Z**2 / 4) / (total + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def change_interval(gained: int, lost: int, total: int) -> tuple[float, float]:
    """Bonett and Price's, for the difference of two rates measured on the same cases."""
    up, down = (gained + 1) / (total + 2), (lost + 1) / (total + 2)
    half = _Z * math.sqrt((up + down - (up - down) ** 2) / (total + 2))
    return max(-1.0, up - down - half), min(1.0, up - down + half)
