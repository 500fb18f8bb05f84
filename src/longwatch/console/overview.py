"""The metrics of a period, as a page and as JSON."""

import time
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from longwatch.console.shared import CurrentStore, render
from longwatch.traces.stats import Stats, read_period, stats

router = APIRouter(tags=["Overview"])

Period = Annotated[str, Query(max_length=40, description="Up to now, such as 24h, 7d or 2w.")]
Name = Annotated[str | None, Query(max_length=500)]


@router.get("/api/stats")
def show_stats(store: CurrentStore, period: Period = "7d", model: Name = None, prompt_version: Name = None) -> Stats:
    now = time.time()
    return stats(store, since=now - read_period(period), until=now, model=model, prompt_version=prompt_version)


@router.get("/overview", include_in_schema=False)
def overview_page(
    request: Request, store: CurrentStore, period: Period = "7d", model: Name = None, prompt_version: Name = None
) -> HTMLResponse:
    everything = show_stats(store, period)
    found = show_stats(store, period, model or None, prompt_version or None) if model or prompt_version else everything
    return render(
        request,
        "overview.html",
        stats=found,
        series=[asdict(point) for point in found.series],
        filters={"period": period, "model": model, "prompt_version": prompt_version},
        models=sorted(filter(None, {model, *(group.model for group in everything.groups)})),
        versions=sorted(filter(None, {prompt_version, *(group.prompt_version for group in everything.groups)})),
    )
