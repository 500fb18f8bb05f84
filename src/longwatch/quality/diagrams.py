"""Reliability diagrams: real accuracy against the score."""

import math
from pathlib import Path

from longwatch.errors import ConfigError
from longwatch.quality.calibration import Bin, Calibration
from longwatch.quality.extra import require_extra
from longwatch.quality.files import replacing

_BARS = "▁▂▃▄▅▆▇█"
_ACROSS = 3
_MOST = 120


def sparkline(bins: list[Bin]) -> str:
    """One bar for each tenth of confidence, as high as the accuracy there."""
    bars = {item.tenth: _BARS[min(int(item.accuracy * len(_BARS)), len(_BARS) - 1)] for item in bins}
    return "".join(bars.get(tenth, "·") for tenth in range(10))


def draw_diagrams(calibration: Calibration, path: str | Path) -> None:
    """Draw one diagram for each group and field, into a PNG, SVG or PDF file."""
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ConfigError(f"The name of a diagram file ends in .png, .svg or .pdf. {path} does not.")
    require_extra("A diagram", ("matplotlib",))
    from matplotlib.figure import Figure

    maps = {
        f"{name}\n{field}": found for name, group in calibration.groups.items() for field, found in group.fields.items()
    }
    if len(maps) > _MOST:
        raise ConfigError(f"One file holds at most {_MOST} diagrams. These labels need {len(maps)}.")
    across, down = min(_ACROSS, len(maps)), math.ceil(len(maps) / _ACROSS)
    figure = Figure(figsize=(3.6 * across, 3.4 * down), layout="constrained")
    for index, (title, found) in enumerate(maps.items(), 1):
        axes = figure.add_subplot(down, across, index, xlim=(-0.04, 1.04), ylim=(-0.04, 1.04))
        axes.plot([0, 1], [0, 1], color="lightgray", zorder=0)
        axes.axhline(calibration.target, color="gray", linestyle=":", label="target")
        for label, bins in (("stated", found.stated), ("calibrated, out of sample", found.checked)):
            sizes = [8 + 150 * item.labels / found.accuracy.labels for item in bins]
            axes.scatter([item.score for item in bins], [item.accuracy for item in bins], sizes, alpha=0.7, label=label)
        axes.set_title(f"{title} (n={found.accuracy.labels:,})", fontsize=9, parse_math=False)
        axes.set(xlabel="score", ylabel="accuracy")
        if index == 1:
            axes.legend(fontsize=7)
    with replacing(path) as draft:
        figure.savefig(draft)
