"""`longwatch calibrate`."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from longwatch.cli.output import console, one_line

if TYPE_CHECKING:
    from rich.console import Console

    from longwatch.quality import Accuracy, Calibration

GroupColumn = Annotated[str, typer.Option(help="The column of the document type.")]
FieldColumn = Annotated[str, typer.Option(help="The column of the field's name.")]
ConfidenceColumn = Annotated[str, typer.Option(help="The column of the stated confidence.")]
CorrectColumn = Annotated[str, typer.Option(help="The column of the reviewer's verdict.")]


def calibrate(
    labels: Annotated[list[Path], typer.Argument(help="CSV files of reviewed fields.")],
    target: Annotated[
        float | None, typer.Option(help="The accuracy that approved fields must have. Default: as in --out, or 0.9.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write the calibration here, for `longwatch route`.")] = None,
    assurance: Annotated[
        float | None,
        typer.Option(help="How sure it must be that a field meets the target. Default: as in --out, or 0.95."),
    ] = None,
    diagrams: Annotated[Path | None, typer.Option(help="Draw reliability diagrams: .png, .svg or .pdf.")] = None,
    release: Annotated[list[str] | None, typer.Option(help="End this group's mandatory review.")] = None,
    group_column: GroupColumn = "group",
    field_column: FieldColumn = "field",
    confidence_column: ConfidenceColumn = "confidence",
    correct_column: CorrectColumn = "correct",
) -> None:
    """Learn from reviewed fields what a stated confidence is worth, and where review can be skipped."""
    from longwatch import quality
    from longwatch.quality.files import require_distinct

    require_distinct([*labels, out, diagrams])
    previous = quality.Calibration.load(out) if out and out.is_file() and out.stat().st_size else None
    columns = quality.Columns(group_column, field_column, confidence_column, correct_column)
    read = quality.read_labels(*labels, columns=columns)
    calibration = quality.calibrate(read, target=target, assurance=assurance, previous=previous)
    for group in release or []:
        calibration.release(group)
    if diagrams:
        quality.draw_diagrams(calibration, diagrams)
    if out:
        calibration.save(out)
    _print_report(calibration)
    if read.skipped:
        typer.echo(f"Left out {read.skipped:,} rows without a confidence or a verdict.", err=True)
    for group in calibration.held:
        typer.echo(f"{one_line(group)} stays under mandatory review. End that with --release.", err=True)


def report_console() -> "Console":
    """A console for bars and group names, which the output's encoding may not have."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    return console()


def _print_report(calibration: "Calibration") -> None:
    from rich.table import Column, Table

    from longwatch.quality.calibration import calibration_error
    from longwatch.quality.diagrams import sparkline

    headings = ["group, field", "labels", "accuracy (95%)", "reliability", "error", "auto"]
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for name, group in calibration.groups.items():
        table.add_row(one_line(name), *_accuracy(group.accuracy), style="bold")
        for field, found in group.fields.items():
            errors = [calibration_error(bins) for bins in (found.stated, found.checked)]
            if name in calibration.held:
                auto = "none: held"
            elif found.approved:
                auto = f"from {found.threshold:g}: {found.approved.labels / found.accuracy.labels:.0%} of rows"
            else:
                auto = "none: below target" if found.accuracy.high < calibration.target else "none: not proven"
            change = " > ".join("-" if error is None else f"{error:.3f}" for error in errors)
            table.add_row(f"  {one_line(field)}", *_accuracy(found.accuracy), sparkline(found.stated), change, auto)
    output = report_console()
    output.print(table)
    output.print("\nThe reliability column is accuracy in each tenth of stated confidence, from 0 to 1.")
    output.print("The error column is calibration error as stated > after calibration, out of sample.")
    output.print(f"Auto means accuracy of at least {calibration.target:g}, with assurance {calibration.assurance:g}.")


def _accuracy(found: "Accuracy") -> tuple[str, str]:
    return f"{found.labels:,}", f"{found.value:.1%} ({found.low:.1%}-{found.high:.1%})"
