"""`longwatch review`: the queue that the console's Review page works through."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from longwatch.cli.options import Location, open_store
from longwatch.cli.output import console, one_line
from longwatch.errors import InputError

if TYPE_CHECKING:
    from longwatch.journal.reviews import Queued, Reviews
    from longwatch.journal.store import Store

app = typer.Typer(help="Queue extracted fields for people to check, and export their verdicts.", no_args_is_help=True)

Job = Annotated[str, typer.Argument(help="The job's name. That of `longwatch batch` defaults to its input's path.")]
SampleSize = Annotated[int, typer.Option(min=1, help="Approved fields to sample from each group.")]
Seed = Annotated[int, typer.Option(help="The same seed draws the same sample.")]
CalibrationFile = Annotated[
    Path | None, typer.Option(help="A file from `longwatch calibrate`. Without one, every field is queued.")
]


def say_queued(queued: "Queued", store: "Store | None") -> None:
    """`store` is given when the console would not find it by default."""
    counts = f"{queued.uncertain:,} uncertain fields, and {queued.sampled:,} sampled from {queued.approved:,} approved"
    command = "longwatch console" + (f" --store {shlex.quote(store.db.name)}" if store else "")
    typer.echo(f"In review as {one_line(queued.source)}: {counts}. Open them with `{command}`.", err=True)


def check_output(path: Path, inputs: Path) -> None:
    if path.resolve().is_relative_to(inputs.resolve()):
        raise InputError(f"{path} would overwrite the input, or be read as a document. Write it elsewhere.")


@app.command()
def add(
    job: Job, calibration: CalibrationFile = None, sample_size: SampleSize = 100, seed: Seed = 0, store: Location = None
) -> None:
    """Queue a batch job's fields. Run it again after a new calibration: verdicts are kept."""
    from longwatch.batch.items import job_named
    from longwatch.batch.review import queue_job
    from longwatch.quality import Calibration

    loaded = Calibration.load(calibration) if calibration else None
    with open_store(store) as opened:
        say_queued(queue_job(opened, job_named(opened, job), loaded, sample_size, seed), opened if store else None)


@app.command("list")
def list_sources(
    store: Location = None, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Count the open and the decided fields of each job or file."""
    from rich.table import Column, Table

    from longwatch.journal.reviews import Reviews

    with open_store(store) as opened:
        counts = Reviews(opened).counts()
    if as_json:
        typer.echo(json.dumps(counts))
    elif not counts:
        typer.echo("No field has been queued for review.", err=True)
    else:
        numbers = (Column(name, justify="right") for name in next(iter(counts.values())))
        table = Table(Column("source", overflow="fold"), *numbers, box=None, pad_edge=False)
        for source, found in counts.items():
            table.add_row(one_line(source), *(f"{count:,}" for count in found.values()))
        console().print(table)


@app.command()
def labels(
    out: Annotated[Path, typer.Argument(help="The CSV file to write, for `calibrate` and `watch`.")],
    source: Annotated[str | None, typer.Option(help="Only this job's or file's.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    store: Location = None,
) -> None:
    """Export the verdicts as labels."""
    from longwatch.journal.reviews import Reviews
    from longwatch.quality import write_labels
    from longwatch.quality.files import replacing

    if out.is_file() and not force:
        raise InputError(f"{out} exists, and may hold labels from elsewhere. Use another name, or --force.")
    with open_store(store) as opened:
        name = source and _source(Reviews(opened), source)
        with replacing(out) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            write_labels(opened, file, name)


@app.command()
def results(
    job: Job,
    out: Annotated[Path, typer.Argument(help="The records, as .jsonl or .csv.")],
    store: Location = None,
) -> None:
    """Write a job's records with people's corrections. No model is called."""
    from longwatch.batch.items import Items, job_named
    from longwatch.batch.results import write

    with open_store(store) as opened:
        name = job_named(opened, job)
        if Path(name).is_absolute():  # `batch` names a job after its input
            check_output(out, Path(name))
        write(Items(opened, name), out, by_field=False)


@app.command()
def erase(
    source: Annotated[str, typer.Argument(help="A job, or a file as `review list` names it.")],
    job: Annotated[bool, typer.Option("--job", help="Also erase the job: its documents, records and costs.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    store: Location = None,
) -> None:
    """Delete a source's queued fields and verdicts, corrections included."""
    from longwatch.batch.items import Items, job_named
    from longwatch.journal.reviews import Reviews

    with open_store(store) as opened:
        name = job_named(opened, source) if job else _source(Reviews(opened), source)
        if not yes:
            what = "the job and the verdicts" if job else "the queued fields and the verdicts"
            typer.confirm(f"Erase {what} of {one_line(name)} for good?", abort=True, err=True)
        if job:
            Items(opened, name).erase()
        else:
            Reviews(opened).forget(name)
            opened.db.purge()
    typer.echo(f"Erased {one_line(name)}.", err=True)


def _source(reviews: "Reviews", given: str) -> str:
    if not (name := next((name for name in (given, str(Path(given).resolve())) if reviews.has(name)), None)):
        raise InputError(f"Nothing of {given!r} is in review. `longwatch review list` names the sources.")
    return name
