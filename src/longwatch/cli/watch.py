"""`longwatch watch`."""

from pathlib import Path
from typing import Annotated

import typer

from longwatch.cli.calibrate import CorrectColumn, GroupColumn, report_console
from longwatch.cli.output import one_line


def watch(
    calibration: Annotated[Path, typer.Argument(help="A file from `longwatch calibrate`. Drift is recorded in it.")],
    sample: Annotated[Path, typer.Argument(help="The file from `longwatch route --sample`, with verdicts.")],
    strict: Annotated[bool, typer.Option("--strict", help="Hold any group whose estimate misses the target.")] = False,
    group_column: GroupColumn = "group",
    correct_column: CorrectColumn = "correct",
) -> None:
    """Estimate the error rate of approved fields. A drifted group returns to review, and the exit code is 1."""
    from rich.table import Table

    from longwatch import quality

    loaded = quality.Calibration.load(calibration)
    columns = quality.Columns(group=group_column, correct=correct_column)
    result = quality.watch(loaded, sample, columns=columns, strict=strict)
    if result.drifted:
        loaded.save(calibration)
    table = Table("group", "reviewed", "error rate (95%)", "", box=None, pad_edge=False)
    for name, found in [*result.groups.items(), ("All, weighted", result.overall)]:
        if name in loaded.held:
            state = "drifted: mandatory review" if name in result.drifted else "mandatory review"
        else:
            state = "estimate misses the target" if round(1 - found.error, 9) < loaded.target else ""
        rate = f"{found.error:.1%} ({found.low:.1%}-{found.high:.1%})"
        table.add_row(one_line(name), f"{found.reviewed:,}", rate, state)
    report_console().print(table)
    for name, count in result.unreviewed.items():
        note = "" if name in result.groups else " The group is in no estimate."
        typer.echo(f"{one_line(name)}: {count:,} rows have no verdict.{note}", err=True)
    raise typer.Exit(1 if result.drifted else 0)
