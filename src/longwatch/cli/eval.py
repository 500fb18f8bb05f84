"""`longwatch eval`: run, version and draft golden sets."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from longwatch.cli import targets
from longwatch.cli.options import Location, open_store
from longwatch.cli.output import console, one_line, printable
from longwatch.errors import InputError

if TYPE_CHECKING:
    from longwatch import Agent
    from longwatch.quality.golden import Comparison, Result, Run

app = typer.Typer(help="Hold an agent to a golden set, and gate a change of model or prompt.", no_args_is_help=True)

Cases = Annotated[Path, typer.Argument(metavar="CASES.toml", help="The file of cases.")]

_FAILED, _INCOMPLETE = 1, 3


@app.command()
def run(
    cases: Cases,
    target: Annotated[str, typer.Argument(metavar="MODULE:AGENT", help="The agent under test.")],
    baseline: Annotated[
        str | None, typer.Option(metavar="MODULE:AGENT|RUN.json", help="An agent or a saved run to compare with.")
    ] = None,
    save: Annotated[Path | None, typer.Option(metavar="RUN.json", help="Save this agent's run.")] = None,
    allow_effects: Annotated[
        bool, typer.Option("--allow-effects", help="Really run tools with effects that have no canned result.")
    ] = False,
) -> None:
    """Run the cases. Exits with 1 on a failure (with a baseline, a regression), or 3 if a case could not run."""
    from longwatch.quality import golden
    from longwatch.quality.golden.compare import check_baseline

    found, notes = golden.load(cases), console(stderr=True)
    notes.print(f"Version {found.version}: {len(found.cases)} cases. Drafts, which do not count: {len(found.drafts)}.")
    saved = None
    if baseline and (":" not in baseline or baseline.endswith(".json") or Path(baseline).is_file()):
        saved = golden.Run.load(baseline)
        check_baseline(saved, found.digest, [case.id for case in found.cases])
    if save:
        _check_destination(save, baseline if saved else None)

    def progress(result: "Result") -> None:
        notes.print(one_line(f"{result.id}: {result.verdict}"), style="dim")

    def evaluate(agent: "Agent") -> "Run":
        return golden.evaluate(agent, found, allow_effects=allow_effects, on_result=progress)

    with contextlib.ExitStack() as stack:
        agent = stack.enter_context(targets.agent(target))
        if baseline and not saved:
            saved = evaluate(stack.enter_context(targets.agent(baseline)))
        candidate = evaluate(agent)
    comparison = golden.compare(saved, candidate) if saved else None
    _print(candidate, comparison)
    if save:
        candidate.save(save)
    if comparison.regressions if comparison else candidate.count("fail"):
        raise typer.Exit(_FAILED)
    if not (comparison or candidate).ok:
        raise typer.Exit(_INCOMPLETE)


@app.command()
def version(cases: Cases) -> None:
    """Accept the cases as they stand as the set's next version."""
    from longwatch.quality import golden

    found = golden.new_version(cases)
    print(printable(f"{cases} is at version {found.version}, with {len(found.cases)} cases."))


@app.command()
def draft(
    cases: Cases,
    session_id: Annotated[str, typer.Argument(metavar="SESSION", help="The session's id.")],
    case_id: Annotated[str | None, typer.Option("--id", help="The case's id. Default: the session's.")] = None,
    store: Location = None,
) -> None:
    """Append a session as a draft case, for a person to complete."""
    from longwatch.quality import golden

    with open_store(store) as journal:
        case = golden.add_draft(cases, journal, session_id, case_id=case_id)
    print(printable(f"Added {case.id!r} to {cases}. Remove personal data, write its expectations, and delete `draft`."))


def _check_destination(save: Path, baseline: str | None) -> None:
    """Before any money is spent."""
    from longwatch.quality.golden import Run

    if not save.parent.is_dir():
        raise InputError(f"There is no folder {save.parent} to save the run in.")
    if save.exists():
        if baseline and save.samefile(baseline):
            raise InputError("--save names the baseline, so a regression would pass the next time. Use another file.")
        try:
            Run.load(save)
        except InputError:
            raise InputError(f"--save would overwrite {save}, which is not a saved run.") from None


def _print(candidate: "Run", comparison: "Comparison | None") -> None:
    from rich.table import Column, Table

    from longwatch.traces.wording import dollars

    rows: list[tuple[Result, ...]] = [*comparison.pairs] if comparison else [(new,) for new in candidate.results]
    table = Table(Column("Case", overflow="fold"), "Result", "Cost", "Seconds", box=None, pad_edge=False)
    for row in rows:
        table.add_row(
            one_line(row[-1].id) + (" (control)" if row[-1].control else ""),
            " -> ".join(result.verdict for result in row),
            " -> ".join(dollars(result.cost_usd) for result in row),
            " -> ".join(f"{result.seconds:.2f}" for result in row),
        )
    console().print(table)
    for *old, new in rows:
        if old and old[0].verdict == "error":
            print(one_line(f"Baseline {old[0]}"))
        if new.problems:
            print(one_line(str(new)))
    print(printable(str(comparison or candidate)))
