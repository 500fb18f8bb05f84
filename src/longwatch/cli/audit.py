"""`longwatch audit`: what recorded sessions cost, and why."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from longwatch.cli.output import console, one_line, print_error
from longwatch.errors import InputError

if TYPE_CHECKING:
    from longwatch.audit import Audit


def audit(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Request logs, message lists, Claude Code sessions or OpenAI chats."),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write one self-contained page.")] = None,
    model: Annotated[
        str, typer.Option(help="The model for the replay, and for requests that name none.")
    ] = "claude-sonnet-4-6",
    replay_steps: Annotated[
        int | None, typer.Option(min=0, help="Replay a sample of about this size. Default: 3000. 0 replays all.")
    ] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes. Default: one a core, up to 8.")] = None,
) -> None:
    """Show what recorded sessions cost and why, and the bill under Longwatch. Needs no key."""
    from longwatch.audit import auditor, page, sample

    if html and html.exists() and any(file.exists() and html.samefile(file) for file in files):
        raise InputError(f"--html would overwrite the input {html}.")
    steps = sample.DEFAULT_STEPS if replay_steps is None else replay_steps or None
    result = auditor.audit(
        *files, model=model, replay_steps=steps, jobs=jobs, on_problem=lambda problem: print_error(str(problem))
    )
    if not result.requests:
        raise InputError(f"found no request or assistant message in {', '.join(result.files)}.")
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        _print(result)
    if html:
        try:
            html.write_text(page.render(result), encoding="utf-8", errors="replace")
        except OSError as error:
            raise InputError(f"cannot write {html}: {error.strerror}") from error
    if result.problem_count:
        raise typer.Exit(1)


def _print(result: "Audit") -> None:
    from rich import box
    from rich.table import Column, Table

    from longwatch.audit.sections import headline, sections

    out = console()
    out.print(headline(result))
    for section in sections(result):
        out.print(f"\n{section.title}", style="bold")
        if section.rows:
            columns = (
                Column(name.lstrip(">"), justify="right" if name.startswith(">") else "left", overflow="fold")
                for name in section.headers
            )
            table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
            for row in section.rows:
                table.add_row(*map(one_line, row))
            out.print(table)
        for note in section.notes:
            out.print(f" {one_line(note)}", style="dim")
