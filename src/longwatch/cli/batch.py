"""`longwatch batch`."""

import json
import re
import time
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import longwatch as lw
from longwatch.cli import targets
from longwatch.cli.output import console
from longwatch.cli.review import CalibrationFile, SampleSize, check_output, say_queued
from longwatch.errors import InputError

if TYPE_CHECKING:
    from longwatch.batch.results import JobReport


def batch(
    inputs: Annotated[Path, typer.Argument(help="A folder of text, PDF and image files, or a JSONL or CSV file.")],
    schema: Annotated[str, typer.Option(help="A JSON Schema file, or a Pydantic model as module:Name.")],
    model: Annotated[str, typer.Option(help="The model's id.")],
    out: Annotated[Path, typer.Option(help="The records, as .jsonl or .csv: one line for each input.")],
    fields: Annotated[Path | None, typer.Option(help="Also a CSV with a row for each field, for `route`.")] = None,
    review: Annotated[bool, typer.Option("--review", help="Queue the fields for the console's Review page.")] = False,
    calibration: CalibrationFile = None,
    sample_size: SampleSize = 100,
    instructions: Annotated[str, typer.Option(help="What the model should know about the documents.")] = "",
    rule: Annotated[list[str] | None, typer.Option(help="A function that checks a record, as module:name.")] = None,
    fallback: Annotated[list[str] | None, typer.Option(help="A model for what the first one gets wrong.")] = None,
    retries: Annotated[int, typer.Option(help="Further attempts, with the error, before the fallback.")] = 2,
    deadline: Annotated[str | None, typer.Option(help="Such as 90m, 8h or 2027-01-03T07:00.")] = None,
    name: Annotated[str | None, typer.Option(help="The job's name. Default: the input's full path.")] = None,
    store: Annotated[str | None, typer.Option(help="The store. Default: LONGWATCH_STORE.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Extract a record from each document over Message Batches. Run it again to go on after any stop."""
    import msgspec
    from rich.progress import MofNCompleteColumn, Progress

    from longwatch.quality import Calibration
    from longwatch.quality.files import require_distinct

    # Before any money is spent.
    if out.suffix.lower() not in (".jsonl", ".csv") or (fields and fields.suffix.lower() != ".csv"):
        raise InputError("--out must end in .jsonl or .csv, and --fields in .csv.")
    require_distinct([out, fields])
    for path in filter(None, (out, fields)):
        check_output(path, inputs)
    loaded = Calibration.load(calibration) if calibration else None
    due = _deadline(deadline) if deadline else None
    job = lw.Extraction(
        name or str(inputs.resolve()),
        _schema(schema),
        model=model,
        instructions=instructions,
        rules=[_rule(target) for target in rule or ()],
        fallback=fallback or (),
        retries=retries,
        store=store,
    )
    with Progress(*Progress.get_default_columns()[:2], MofNCompleteColumn(), console=console(stderr=True)) as bar:
        task = bar.add_task("Extracting", total=None)
        report = job.run(
            inputs, deadline=due, progress=lambda done, total: bar.update(task, completed=done, total=total)
        )
    if review or loaded:
        say_queued(job.queue_review(loaded, sample_size=sample_size), job.store if store else None)
    job.write(out)
    if fields:
        job.write(fields, by_field=True)
    if as_json:
        typer.echo(msgspec.json.encode(msgspec.to_builtins(report) | {"cost_usd": report.cost_usd}))
    else:
        _print(report)


def _schema(given: str) -> Any:
    if not given.lower().endswith(".json"):
        return targets.find(given, "a .json file or MODULE:MODEL, such as invoices:Invoice")[1]
    try:
        return json.loads(Path(given).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the schema {given}: {error}.") from error


def _rule(target: str) -> Any:
    if not callable(rule := targets.find(target, "MODULE:FUNCTION, such as invoices:adds_up")[1]):
        raise InputError(f"{target} is not a function.")
    return rule


def _deadline(text: str) -> float:
    if span := re.fullmatch(r"(\d+(?:\.\d+)?) ?([mh])", text.strip().lower()):
        return time.time() + float(span[1]) * (60 if span[2] == "m" else 3_600)
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except ValueError:
        raise InputError(
            f"--deadline is a span such as 8h, or a time such as 2027-01-03T07:00, not {text!r}."
        ) from None


def _print(report: "JobReport") -> None:
    from rich.table import Column, Table

    from longwatch.traces.wording import dollars

    out = console()
    counts = ", ".join(f"{report.states.get(state, 0):,} {state}" for state in ("valid", "review", "unreadable"))
    out.print(f"{report.total:,} inputs: {counts}." + " The deadline was missed." * report.missed_deadline)
    numbers = (Column(name, justify="right") for name in ("Calls", "Input", "Of it cached", "Output", "Cost"))
    table = Table("Model", "Route", *numbers, box=None)
    for cost in report.costs:
        tokens = (cost.calls, cost.spend.prompt_tokens, cost.spend.cache_read, cost.spend.output)
        table.add_row(cost.model, cost.route, *(f"{count:,}" for count in tokens), dollars(cost.spend.usd))
    out.print(table)
    out.print(f"Cost: {dollars(report.cost_usd)}")
