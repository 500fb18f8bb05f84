"""`longwatch stale`."""

from pathlib import Path
from typing import Annotated

import typer

from longwatch.cli.output import one_line


def stale(
    report: Annotated[Path, typer.Argument(help="A research report in its JSON form.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the claims as JSON.")] = False,
) -> None:
    """Name the claims of a report whose source files have changed. Exits with 1 if there are any."""
    import msgspec

    from longwatch.research.report import Report

    loaded = Report.load(report)
    found = loaded.stale()
    if as_json:
        typer.echo(msgspec.json.encode(found))
    else:
        for item in found:
            typer.echo(one_line(f"{item.finding.id} {item.finding.claim} ({item.path}: {item.change})"))
        unchecked = sum(not any(item.source.path for item in finding.support) for finding in loaded.findings)
        typer.echo(
            f"{len({item.finding.id for item in found})} stale. {unchecked} rest on no file and were not checked.",
            err=True,
        )
    raise typer.Exit(1 if found else 0)
