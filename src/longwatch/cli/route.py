"""`longwatch route`."""

import io
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from longwatch.cli.calibrate import ConfidenceColumn, CorrectColumn, FieldColumn, GroupColumn
from longwatch.cli.options import Location
from longwatch.cli.review import say_queued
from longwatch.errors import InputError


def route(
    calibration: Annotated[Path, typer.Argument(help="A file from `longwatch calibrate`.")],
    items: Annotated[Path, typer.Argument(help="A CSV file with one extracted field a row.")],
    queue: Annotated[Path | None, typer.Option(help="Write the rows for review here, least likely first.")] = None,
    sample: Annotated[Path | None, typer.Option(help="Write a sample of approved rows here, to be reviewed.")] = None,
    sample_size: Annotated[int, typer.Option(min=1, help="Rows to sample from each group.")] = 100,
    seed: Annotated[int, typer.Option(help="The same seed draws the same sample.")] = 0,
    review: Annotated[bool, typer.Option("--review", help="Queue both kinds in the store, for the console.")] = False,
    store: Location = None,
    group_column: GroupColumn = "group",
    field_column: FieldColumn = "field",
    confidence_column: ConfidenceColumn = "confidence",
    correct_column: CorrectColumn = "correct",
    agreement_column: Annotated[str | None, typer.Option(help="A column of the share of samples that agree.")] = None,
    min_agreement: Annotated[float, typer.Option(help="Less agreement than this goes to review.")] = 1.0,
    hedged_column: Annotated[str | None, typer.Option(help="A yes/no column. Yes goes to review.")] = None,
) -> None:
    """Print the rows as CSV with `calibrated` and `route` (auto or review) added."""
    from longwatch import quality
    from longwatch.journal.store import Store
    from longwatch.quality.files import require_distinct

    if store and not review:
        raise InputError("--store is where --review queues the rows. Give --review too.")
    require_distinct([calibration, items, queue, sample])
    columns = quality.Columns(
        group_column, field_column, confidence_column, correct_column, agreement_column, hedged_column
    )
    routing = quality.route(quality.Calibration.load(calibration), items, columns=columns, min_agreement=min_agreement)
    for path in filter(None, (queue, sample)):
        routing.check_destination(path)
    if review:
        with closing(Store(store)) as opened:
            queued = quality.queue_rows(routing, opened, items, sample_size=sample_size, seed=seed)
            say_queued(queued, opened if store else None)
    if queue:
        routing.save_queue(queue)
    if sample:
        routing.save_sample(sample, size=sample_size, seed=seed)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="", write_through=False)
    routing.write(sys.stdout)
    sys.stdout.flush()
    auto = sum(row[-1] == "auto" for row in routing.rows)
    unscored = sum(row[-2] is None for row in routing.rows)
    note = f", of which {unscored:,} have no confidence or an unseen group or field" if unscored else ""
    typer.echo(f"{auto:,} auto. {len(routing.rows) - auto:,} for review{note}.", err=True)
