"""`longwatch demo`: a long support case that folds and restarts, then refunds and a handoff, with a scripted model."""

import shlex
import tempfile
import uuid
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from longwatch.cli.output import console, print_error, printable
from longwatch.errors import InputError, missing_extra

if TYPE_CHECKING:
    from rich.console import Console

    from longwatch.cli.demo_run import Result, Shift


def demo(
    store: Annotated[
        str | None,
        typer.Option("--store", metavar="PATH", help="Keep the sessions here. Default: a new temporary folder."),
    ] = None,
) -> None:
    """Run a 60-turn support case, a crash after a refund and a handoff. The model is scripted: no key is needed."""
    from longwatch.cli import demo_actions, demo_case, demo_run
    from longwatch.journal.store import Store

    if store and "://" in store:  # the last line must work as printed, so it could not hide a password
        raise InputError("The demo keeps its sessions in a file, so --store takes a path and not a URL.")
    # The store outlives the command, for the console to open.
    location = Path(store) if store else Path(tempfile.mkdtemp(prefix="longwatch-demo-")) / "journal.db"
    with closing(Store(location)) as opened:
        where = f"--store {shlex.quote(opened.db.name)}"
    out = console()
    out.print(f"A {len(demo_case.TURNS)}-turn support case", style="bold")
    out.print(
        "The model is scripted and the prices are simulated. The agent, its store\nand the SDK are real.", style="dim"
    )
    out.print(f"\nCustomer, turn 1: {demo_case.TURNS[0].customer}")
    session_id = f"demo-{uuid.uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory(prefix="longwatch-demo-") as folder:
        result = demo_run.run(location, session_id, lambda shift: _print_shift(out, shift))
        out.print(f"\nCustomer, turn {len(demo_case.TURNS)}: {demo_case.TURNS[-1].customer}")
        out.print(f"Agent: {printable(result.answer)}")
        _print_values(out, result)
        _print_bill(out, result)
        demo_actions.run(out, location, f"{session_id}-refunds", Path(folder) / "payments.jsonl")
    out.print(f"\nThe sessions are {session_id} and {session_id}-refunds.", style="dim")
    out.print(f"The handoff is still open: longwatch inbox {where}", style="dim", soft_wrap=True)
    if not all(map(find_spec, ("fastapi", "plotly", "uvicorn"))):
        out.print(str(missing_extra("The console", "console")), soft_wrap=True)
    out.print(f"See this run in the console: longwatch console {where}", style="bold", soft_wrap=True)
    if lost := [value for value, place in result.found.items() if place is None]:
        print_error(f"the last request lacks {', '.join(lost)}")
        raise typer.Exit(1)


def _print_shift(out: "Console", shift: "Shift") -> None:
    opening = "Restart: a new process" if shift.turns.start else "A process"
    out.print(f"\n{opening} (pid {shift.pid}) runs turns {shift.turns.start + 1} to {shift.turns.stop}", style="bold")
    for fold in shift.folds:
        out.print(
            f"  turn {fold.turn:>2}  folded {fold.tokens_before:,} tokens to {fold.tokens_after:,} ({fold.reason})"
        )


def _print_values(out: "Console", result: "Result") -> None:
    from rich.text import Text

    out.print("\nFound in the last request", style="bold")
    for value, place in result.found.items():
        mark = (f"{value:<12}", "bold green" if place else "bold red")
        out.print(Text.assemble("  ", mark, (place or "missing", "dim")))
    state = "is still in the request" if result.source_in_view else "has been folded away"
    out.print(f"  The turn-1 tool result that they came from {state}.", style="dim")


def _print_bill(out: "Console", result: "Result") -> None:
    from rich import box
    from rich.table import Column, Table

    headers = ("Bill", "Input cost", "Last request", "Folds")
    table = Table("", *(Column(name, justify="right") for name in headers), box=box.SIMPLE_HEAD, show_edge=False)
    table.add_row("Plain loop", "1.00", f"${result.plain_usd:.2f}", f"{result.plain_tokens:,} tokens", "0")
    table.add_row(
        "Longwatch",
        f"{result.cost_usd / result.plain_usd:.2f}",
        f"${result.cost_usd:.2f}",
        f"{result.last_tokens:,} tokens",
        str(result.folds),
        style="bold green",
    )
    out.print()
    out.print(table)
    out.print(" Both use the prompt cache. Longwatch's bill includes its summaries.", style="dim")
