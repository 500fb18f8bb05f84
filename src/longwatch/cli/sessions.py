"""`longwatch sessions`: list, export, erase and check what a store holds."""

import json
import sys
import time
from contextlib import closing
from typing import Annotated

import typer

import longwatch as lw
from longwatch.cli.options import Location, open_store
from longwatch.cli.output import console, printable, utc

app = typer.Typer(help="List, export, erase and check stored sessions.", no_args_is_help=True)

SessionId = Annotated[str, typer.Argument(metavar="ID", help="The session's id.")]


@app.command("list")
def list_sessions(
    store: Location = None, as_json: Annotated[bool, typer.Option("--json", help="Print a JSON array.")] = False
) -> None:
    """List sessions, newest first."""
    from rich.table import Column, Table

    with open_store(store) as journal:
        rows = [
            {
                "id": row.id,
                "status": row.status,
                "events": row.events,
                "created_at": utc(row.created_at),
                "updated_at": utc(row.updated_at),
            }
            for row in journal.sessions()
        ]
    if as_json:
        print(json.dumps(rows, indent=2))
    elif rows:
        table = Table(
            Column("Session", overflow="fold"),
            "Status",
            Column("Events", justify="right"),
            Column("Created", no_wrap=True),
            Column("Updated", no_wrap=True),
            box=None,
            pad_edge=False,
        )
        for row in rows:
            table.add_row(*(printable(str(value)) for value in row.values()))
        console().print(table)
    else:
        console(stderr=True).print("The store holds no sessions.")


@app.command()
def export(session_id: SessionId, store: Location = None) -> None:
    """Print a session's events, one JSON object a line."""
    with open_store(store) as journal:
        for line in journal.export(session_id):
            sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()


@app.command()
def erase(
    session_id: SessionId,
    store: Location = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Erase a session for good."""
    with open_store(store) as journal:
        if not yes:
            journal.require(session_id)  # Reports an unknown id before the question, not after it.
            typer.confirm(f"Erase session {session_id!r}? This cannot be undone.", abort=True, err=True)
        journal.erase(session_id)
    print(f"Erased session {session_id!r}.")


@app.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Unused for this long, such as 90d.")],
    store: Location = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Erase old sessions for good. Metrics, hashed keys and totals stay."""
    from longwatch.journal import retention
    from longwatch.traces.stats import read_period

    before = time.time() - read_period(older_than)
    with open_store(store) as journal:
        if not yes and (due := retention.prune(journal, before, dry_run=True).erased):
            question = f"Erase {due:,} sessions last used before {utc(before)}? This cannot be undone."
            typer.confirm(question, abort=True, err=True)
        pruned = retention.prune(journal, before)
    print(f"Erased {pruned.erased:,} sessions.")
    for session_id in pruned.kept:
        print(f"Kept {session_id!r}, which is running or waits for a person.")


@app.command()
def copy(
    to: Annotated[str, typer.Option(metavar="URL", help="An empty PostgreSQL store, which is created if need be.")],
    store: Location = None,
) -> None:
    """Copy a whole SQLite store to PostgreSQL, and verify the copy."""
    from longwatch.journal.database import resolve_location

    if not isinstance(resolve_location(to), str):
        raise typer.BadParameter("--to takes a postgresql:// URL")
    with open_store(store) as source, closing(lw.Store(to)) as target:
        from longwatch.journal.postgres.copy import copy_store  # once the store has found the extra

        rows = copy_store(source, target)
    print(f"Copied and verified {rows['sessions']:,} sessions ({sum(rows.values()):,} rows) to {target.db.name}.")


@app.command()
def check(store: Location = None) -> None:
    """Verify every stored event."""
    with open_store(store) as journal:
        print(f"Verified {journal.check():,} events; no damage found.")
