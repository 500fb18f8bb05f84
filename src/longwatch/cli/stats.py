"""`longwatch stats` and `longwatch verdict`."""

import dataclasses
import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from longwatch.cli.options import By, Location, open_store, who
from longwatch.cli.output import console, one_line, utc
from longwatch.errors import InputError

if TYPE_CHECKING:
    from longwatch.traces.stats import Metrics, Stats

_MOST_COLUMNS = 5


def stats(
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="An age, such as 24h, or a date. Default: 7 days before the end.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Likewise. Default: now.")] = None,
    model: Annotated[str | None, typer.Option(metavar="ID", help="Only this model.")] = None,
    prompt_version: Annotated[str | None, typer.Option(metavar="NAME", help="Only this prompt version.")] = None,
    alert: Annotated[
        list[str] | None, typer.Option(metavar="RULE", help="Exit with 1 if, say, 'success_rate<0.9'. Can be repeated.")
    ] = None,
    store: Location = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show success, escalation, cost, latency, cache and gate metrics, by model and prompt version."""
    from longwatch.traces import stats as metrics

    rules = []
    if alert:
        from longwatch.traces.alerts import Alert

        rules = [Alert.read(text) for text in alert]
    start = None if since is None else _moment(since, is_end=False)
    end = None if until is None else _moment(until, is_end=True)
    with open_store(store) as journal:
        found = metrics.stats(journal, start, end, model, prompt_version)
    if as_json:
        print(json.dumps(dataclasses.asdict(found), indent=2))
    else:
        _print(found)
    errors = console(stderr=True)
    if found.damaged_events:
        errors.print(f"{found.damaged_events:,} damaged events are left out. Run `longwatch sessions check`.")
    for rule in rules:
        if rule.value(found.total) is None:
            errors.print(f"{rule.metric} has no value in this period, so its alert was not checked.")
    if breaches := [breach for rule in rules if (breach := rule.breach(found.total))]:
        errors.print("\n".join(f"alert: {breach}" for breach in breaches))
        raise typer.Exit(1)


def _moment(text: str, is_end: bool) -> float:
    """A date alone stands for the whole of that day."""
    from longwatch.traces.stats import read_period

    try:
        at = datetime.fromisoformat(text.strip())
    except ValueError:
        try:
            return time.time() - read_period(text)
        except InputError:
            raise InputError(f"A time is like 24h, 7d, 2027-01-31 or 2027-01-31T09:00, not {text!r:.40}.") from None
    return at.replace(tzinfo=at.tzinfo or UTC).timestamp() + 86_400 * (is_end and len(text.strip()) <= 10)


def _print(found: "Stats") -> None:
    from rich.table import Column, Table

    out = console()
    out.print(f"{utc(found.since)} to {utc(found.until)}")
    if not found.groups:
        out.print("Nothing ran in this period.")
        return
    columns = [
        (f"{one_line(g.model) or '(no model)'}\n{one_line(g.prompt_version) or '-'}", g.metrics) for g in found.groups
    ]
    columns = [("All", found.total), *columns] if len(columns) > 1 else columns
    for start in range(0, len(columns), _MOST_COLUMNS):
        shown = columns[start : start + _MOST_COLUMNS]
        heads = [Column(name, justify="right", overflow="fold") for name, _ in shown]
        table = Table(Column(no_wrap=True), *heads, box=None, pad_edge=False)
        for row in zip(*(_rows(metrics, found.total) for _, metrics in shown), strict=True):
            table.add_row(row[0][0], *(value for _, value in row))
        out.print("", table)
    if found.silent_clauses:
        out.print("\nPolicy was silent most often on:")
        for clause in found.silent_clauses:
            out.print(f"{clause.count:>8,}  {one_line(clause.id)}")


def _rows(m: "Metrics", total: "Metrics") -> Iterator[tuple[str, str]]:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else form.format(value)

    yield "Runs", f"{m.runs:,}"
    yield "Success rate", shown(m.success_rate, "{:.1%}")
    for outcome in sorted(total.outcomes):
        yield f"  {outcome}", f"{m.outcomes.get(outcome, 0):,}"
    for reason in sorted(total.failures):
        yield f"  error: {reason}", f"{m.failures.get(reason, 0):,}"
    yield "Escalation rate", shown(m.escalation_rate, "{:.1%}")
    for trigger, rate in m.escalation_rates.items():
        yield f"  {trigger}", shown(rate, "{:.1%}")
    yield "Cost", "unpriced" if m.cost_usd is None else f"${m.cost_usd:,.4f}"
    yield "Cost per run", shown(m.cost_per_run_usd, "${:,.4f}")
    yield "Latency p50", shown(m.p50_seconds, "{:.3g} s" if (m.p50_seconds or 0) < 100 else "{:,.0f} s")
    yield "Latency p95", shown(m.p95_seconds, "{:.3g} s" if (m.p95_seconds or 0) < 100 else "{:,.0f} s")
    yield "Cache hit rate", shown(m.cache_hit_rate, "{:.1%}")
    yield "Gate block rate", shown(m.gate_block_rate, "{:.1%}")
    yield "  blocked calls", f"{m.blocked:,} of {m.calls:,}"
    yield "  false alarms", f"{m.false_alarms:,} of {m.blocks_reviewed:,} reviewed"
    yield "  missed cases", f"{m.missed_cases:,} of {m.calls_reviewed:,} reviewed"


def verdict(
    session_id: Annotated[str, typer.Argument(metavar="SESSION")],
    seq: Annotated[int, typer.Argument(metavar="EVENT", help="Its number in `longwatch trace`.")],
    given: Annotated[str, typer.Argument(metavar="VERDICT", help="right, false-alarm or missed.")],
    by: By = None,
    store: Location = None,
) -> None:
    """Record whether a gate was right to block a call, or to let it run."""
    from longwatch.traces.verdicts import give_verdict

    with open_store(store) as journal:
        found = give_verdict(journal, session_id, seq, given.lower().replace("-", "_"), by=who(by))
    print(f"Recorded {found.verdict} on event {seq}.")
