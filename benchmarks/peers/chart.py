"""The chart of bill against retention."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

_COLOURS = {"longwatch": "#c2410c", "sdk": "#111827", "pydantic": "#7c3aed", "langchain": "#0f766e"}
# Labels that would cover a neighbour's, or leave the chart.
_PLACES = {
    "Plain loop": ((-7, -3), "right"),
    "pydantic-ai, clear results at 150K": ((7, 2), "left"),
    "pydantic-ai, tiered, as documented": ((7, -6), "left"),
    "LangChain, full summary at 150K": ((-7, -3), "right"),
    "LangChain, context editing, defaults": ((-7, -3), "right"),
}


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    """An unfinished contender is left out, since its figures are of other steps."""
    figure = Figure(figsize=(9, 5.5), dpi=110, layout="constrained")
    axes = figure.subplots()
    for row in rows:
        if row["stops"] or row["in_view"] is None:
            continue
        ours = row["kind"] == "longwatch"
        point, colour = (row["bill"], 100 * row["in_view"]), _COLOURS.get(row["kind"], "#6b7280")
        axes.scatter(*point, color=colour, s=90 if ours else 36, zorder=3)
        weight = "bold" if ours else "normal"
        offset, side = _PLACES.get(row["name"], ((7, -3), "left"))
        axes.annotate(
            row["name"], point, offset, textcoords="offset points", ha=side, color=colour, size=8.5, weight=weight
        )
    axes.set_xscale("log")
    axes.minorticks_off()
    ticks = [0.25, 0.35, 0.5, 0.7, 1, 1.5, 2, 3]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_xlabel("Input bill over the plain loop's (log scale)")
    axes.set_ylabel("Needed values in view, %")
    axes.set_title("Bill against retention, simulated. Up and left is better.", loc="left")
    axes.grid(color="#e5e7eb")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
