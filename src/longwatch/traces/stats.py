"""Metrics over a period, from the store's hourly counts."""

import itertools
import math
import re
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import get_args

from longwatch.errors import InputError
from longwatch.journal.counts import HOUR, Counts, latency_of, merge
from longwatch.journal.events import Trigger
from longwatch.journal.store import Store
from longwatch.text import clean

_UNITS = {"m": 60, "h": HOUR, "d": 24 * HOUR, "w": 7 * 24 * HOUR}
_LONGEST_SECONDS = 100 * 365 * 24 * HOUR
_MOST_POINTS = 100
_MOST_CLAUSES = 10


@dataclass(frozen=True)
class Metrics:
    """A rate is None when there is nothing to divide by. See docs/metrics.md for the definitions."""

    runs: int
    outcomes: dict[str, int]
    failures: dict[str, int]
    success_rate: float | None
    escalations: dict[str, int]
    escalation_rate: float | None
    escalation_rates: dict[str, float | None]
    steps: int
    prompt_tokens: int
    output_tokens: int
    cost_usd: float | None
    cost_per_run_usd: float | None
    p50_seconds: float | None
    p95_seconds: float | None
    cache_hit_rate: float | None
    calls: int
    blocked: int
    repeats: int
    gate_block_rate: float | None
    blocks_reviewed: int
    false_alarms: int
    calls_reviewed: int
    missed_cases: int


@dataclass(frozen=True)
class Group:
    model: str  # "" for guarded calls, and for runs that ended before any model call
    prompt_version: str
    metrics: Metrics


@dataclass(frozen=True)
class Point:
    at: float
    metrics: Metrics


@dataclass(frozen=True)
class SilentClause:
    id: str
    count: int


@dataclass(frozen=True)
class Stats:
    since: float
    until: float
    total: Metrics
    groups: list[Group]
    step_seconds: int
    series: list[Point]
    silent_clauses: list[SilentClause]
    damaged_events: int


def read_period(text: str) -> float:
    """The seconds in "90min", "24h", "7d" or "2 weeks". Not "6m": it may mean months, and retention erases by it."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *(min(?:ute)?s?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?)", text.strip(), re.I)
    if not found or not 0 < float(found[1]) * _UNITS[found[2][0].lower()] <= _LONGEST_SECONDS:
        raise InputError(f"A period is like 90min, 24h, 7d or 2w, and at most 100 years, not {text!r:.40}.")
    return float(found[1]) * _UNITS[found[2][0].lower()]


def stats(
    store: Store,
    since: float | None = None,
    until: float | None = None,
    model: str | None = None,
    prompt_version: str | None = None,
) -> Stats:
    """Times are Unix seconds, and widen to whole hours. The default is the last seven days."""
    until = time.time() if until is None else until
    since = until - _UNITS["w"] if since is None else since
    if not 0 <= until - since <= _LONGEST_SECONDS:
        raise InputError("A period must start before it ends, and be at most 100 years long.")
    first = int(since // HOUR)
    end = max(first + 1, math.ceil(until / HOUR))
    step = next(n for n in itertools.chain((1, 6, 24), itertools.count(168, 168)) if end - first <= n * _MOST_POINTS)
    store.tallies.catch_up()
    groups: defaultdict[tuple[str, str], Counts] = defaultdict(dict)
    points: dict[int, Counts] = {n: {} for n in range(first // step, (end - 1) // step + 1)}
    for (hour, its_model, version), counts in store.tallies.between(first, end):
        if model in (None, its_model) and prompt_version in (None, version):
            merge(groups[its_model, version], counts)
            merge(points[hour // step], counts)
    total: Counts = {}
    for counts in groups.values():
        merge(total, counts)
    by_group = [Group(*key, _metrics(counts)) for key, counts in sorted(groups.items())]
    return Stats(
        first * HOUR,
        end * HOUR,
        _metrics(total),
        sorted(by_group, key=lambda group: -group.metrics.runs),
        step * HOUR,
        [Point(n * step * HOUR, _metrics(counts)) for n, counts in points.items()],
        _silent_clauses(store, first, end, {"model": model, "version": prompt_version}),
        int(total.get("damaged", 0)),
    )


def _silent_clauses(store: Store, first: int, end: int, filters: dict[str, str | None]) -> list[SilentClause]:
    given = {column: clean(value) for column, value in filters.items() if value is not None}
    where = "".join(f" AND {column} = ?" for column in given)
    sql = f"SELECT clause, COUNT(*) FROM silences WHERE hour >= ? AND hour < ?{where} GROUP BY clause"
    rows = store.db.run(f"{sql} ORDER BY 2 DESC, 1 LIMIT ?", (first, end, *given.values(), _MOST_CLAUSES))
    return [SilentClause(*row) for row in rows]


def _metrics(counts: Counts) -> Metrics:
    labelled: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for key, amount in counts.items():
        name, _, label = key.partition(":")
        labelled[name][label] = int(amount)

    def number(name: str) -> int:
        return sum(labelled[name].values())

    runs, usd = number("outcome"), None if number("unpriced") else round(counts.get("usd", 0.0), 10)
    escalations = dict.fromkeys(get_args(Trigger), 0) | labelled["trigger"]
    latencies = sorted((int(bucket), times) for bucket, times in labelled["latency"].items())
    return Metrics(
        runs=runs,
        outcomes=labelled["outcome"],
        failures=labelled["failure"],
        success_rate=_rate(labelled["outcome"].get("answered", 0), runs),
        escalations=escalations,
        escalation_rate=_rate(number("trigger"), runs),
        escalation_rates={trigger: _rate(times, runs) for trigger, times in escalations.items()},
        steps=number("steps"),
        prompt_tokens=number("prompt_tokens"),
        output_tokens=number("output_tokens"),
        cost_usd=usd,
        cost_per_run_usd=None if usd is None else _rate(usd, runs),
        p50_seconds=_percentile(latencies, 50),
        p95_seconds=_percentile(latencies, 95),
        cache_hit_rate=_rate(number("cached_tokens"), number("prompt_tokens")),
        calls=number("calls"),
        blocked=number("blocked"),
        repeats=number("repeats"),
        gate_block_rate=_rate(number("blocked"), number("calls")),
        blocks_reviewed=number("block_verdict"),
        false_alarms=labelled["block_verdict"].get("false_alarm", 0),
        calls_reviewed=number("call_verdict"),
        missed_cases=labelled["call_verdict"].get("missed", 0),
    )


def _rate(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _percentile(buckets: list[tuple[int, int]], percent: int) -> float | None:
    """By nearest rank."""
    left = -(-sum(times for _, times in buckets) * percent // 100)
    for bucket, times in buckets:
        if (left := left - times) <= 0:
            return float(f"{latency_of(bucket):.4g}")
    return None
