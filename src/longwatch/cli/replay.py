"""`longwatch replay`: what Longwatch saves and keeps on recorded sessions."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from longwatch.cli.output import console, print_error, printable
from longwatch.errors import InputError

if TYPE_CHECKING:
    from longwatch.audit import Report, SessionReport

_FAILURES_SHOWN = 10


class Through(StrEnum):
    agent = "agent"
    middleware = "middleware"


def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Recorded sessions, in any format that audit reads.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with the figures of each session.")] = False,
    model: Annotated[str, typer.Option(help="The model whose prices and rules apply.")] = "claude-sonnet-4-6",
    thinking: Annotated[bool, typer.Option("--thinking", help="Open each reply with a signed thinking block.")] = False,
    through: Annotated[Through, typer.Option(help="lw.Agent, or a plain SDK loop with lw.Middleware.")] = Through.agent,
    pause_seconds: Annotated[float, typer.Option(min=0, help="Median wait for a user; lets the cache expire.")] = 0,
    min_steps: Annotated[int, typer.Option(min=0, help="Leave out shorter sessions.")] = 0,
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes. Default: one a core, up to 8.")] = None,
) -> None:
    """Replay recorded sessions against the simulator, and compare the bill with a plain loop's. Needs no key."""
    from longwatch import audit

    # A first pass finds a bad line before any time is spent. A pipe can be read only once.
    total = sum(len(found.steps) >= min_steps for found in audit.read_recordings(file)) if file.is_file() else None
    with _progress(total) as advance:
        report = audit.replay(
            file,
            model=model,
            thinking=thinking,
            through=through.value,
            pause_seconds=pause_seconds,
            min_steps=min_steps,
            jobs=jobs,
            on_session=advance,
        )
    if not report.total.steps and not report.failures:
        raise InputError(f"{file} holds no session with {max(min_steps, 1)} or more steps (assistant messages).")
    if as_json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        _print_table(report)
    for session in report.failures[:_FAILURES_SHOWN]:
        print_error(f"{session.id}: {session.error}")
    if len(report.failures) > _FAILURES_SHOWN:
        print_error(f"{len(report.failures)} sessions failed in all; --json lists them.")
    if report.failures:
        raise typer.Exit(1)


@contextmanager
def _progress(total: int | None) -> Iterator[Callable[["SessionReport"], None]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    notes = console(stderr=True)
    # No refresh thread, since the workers may be forked from this process.
    columns = ("Replaying", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=notes, auto_refresh=False, transient=True, disable=not notes.is_terminal) as bar:
        task = bar.add_task("", total=total)

        def advance(session: "SessionReport") -> None:
            bar.update(task, advance=1, refresh=True)
            if not notes.is_terminal:
                done = f"{bar.tasks[0].completed:.0f}/{total or '?'}"
                notes.print(f"[{done}] {printable(session.id)}: {session.steps} steps", soft_wrap=True)

        yield advance


def _print_table(report: "Report") -> None:
    from rich import box
    from rich.table import Column, Table

    from longwatch.audit.report import LONG_SESSION_STEPS, percent

    out = console()
    setup = f"{report.model}{' with thinking' if report.thinking else ''}, through the {report.through}"
    out.print(f"Simulated on {setup}; no live model took part.")
    groups = [("All sessions", report.total), (f"Sessions of {LONG_SESSION_STEPS} steps or more", report.long)]
    for title, totals in groups:
        if not totals.steps:
            out.print(f"\n{title}: none", style="dim")
            continue
        out.print(f"\n{title}: {totals.sessions:,}, with {totals.steps:,} steps", style="bold")
        headers = ("Bill", "In view", "Input cost", "Peak tokens", "Folds")
        table = Table("", *(Column(name, justify="right") for name in headers), box=box.SIMPLE_HEAD, show_edge=False)
        whole = percent(1.0 if totals.needed else None)
        table.add_row("Plain loop", "1.00", whole, f"${totals.plain_usd:,.2f}", f"{totals.plain_peak_tokens:,}", "0")
        table.add_row(
            "Longwatch",
            f"{totals.bill:.2f}",
            percent(totals.in_view),
            f"${totals.cost_usd:,.2f}",
            f"{totals.peak_tokens:,}",
            f"{totals.folds:,}",
            style="bold green" if not report.failures else None,
        )
        out.print(table)
        out.print(f" Out of view: {totals.missed:,} of {totals.needed:,} values. Rejected requests: {totals.rejected}.")
    out.print("\nBill: input cost over the plain loop's, with summaries and look-ups paid for.", style="dim")
    out.print("In view: the earlier values that a tool call used and its request still held.", style="dim")
