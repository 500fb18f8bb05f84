"""An audit as one HTML page, with no script and nothing to fetch."""

import math
from importlib.resources import files
from typing import Any

import jinja2

from longwatch.audit.auditor import Audit, Timeline
from longwatch.audit.sections import headline, sections

_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 880, 12, 190


def render(audit: Audit) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    charts = [_chart(timeline) for timeline in audit.costliest]
    frame = {"left": _LEFT, "right": _RIGHT, "bottom": _BOTTOM}
    return template.render(
        audit=audit, headline=headline(audit), sections=list(sections(audit)), charts=charts, **frame
    )


def _chart(timeline: Timeline) -> dict[str, Any]:
    count = max(len(timeline.windows), len(timeline.longwatch_windows))
    peak = max(4, *timeline.windows, *timeline.longwatch_windows)
    unit: int = 10 ** math.floor(math.log10(peak / 4))
    step = next(unit * multiple for multiple in (1, 2, 5, 10) if unit * multiple * 4 >= peak)
    top = step * math.ceil(peak / step)

    def x(index: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * index / max(1, count - 1), 1)

    def y(tokens: int) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * tokens / top, 1)

    def points(windows: list[int]) -> str:
        # The first point is doubled, so that a single request still draws a dot.
        return " ".join(f"{x(n)},{y(tokens)}" for n, tokens in [*enumerate(windows[:1]), *enumerate(windows)])

    return {
        "timeline": timeline,
        "rows": [(y(tokens), f"{tokens:,}") for tokens in range(0, top + 1, step)],
        "columns": [(x(n), n + 1) for n in sorted({(count - 1) * part // 4 for part in range(5)})],
        "own": points(timeline.windows),
        "longwatch": points(timeline.longwatch_windows),
        "breaks": [(x(n), y(timeline.windows[n])) for n in timeline.breaks],
    }
