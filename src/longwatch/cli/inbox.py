"""`longwatch inbox`: what waits for a person, and their decisions."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

import longwatch as lw
from longwatch.cli.items import headline, next_commands, print_item
from longwatch.cli.options import By, Location, open_store, who
from longwatch.cli.output import console, one_line, utc
from longwatch.errors import DecisionError

app = typer.Typer(help="Approve held calls, settle unknown outcomes and take handoffs. Alone, it lists them.")

ItemId = Annotated[str, typer.Argument(metavar="ID", help="The item's id.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Note = Annotated[str, typer.Option("--note", metavar="TEXT", help="Kept with the decision.")]


@app.callback(invoke_without_command=True)
def inbox(context: typer.Context, store: Location = None, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_items(context, store=store, as_json=as_json)


@app.command("list")
def list_items(
    context: typer.Context,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Only this session's.")] = None,
    queue: Annotated[str | None, typer.Option(metavar="NAME", help="Only this queue's.")] = None,
    closed: Annotated[bool, typer.Option("--closed", help="Decided items, newest first.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The most items to list.")] = 1_000,
    store: Location = None,
    as_json: AsJson = False,
) -> None:
    """List open items, most urgent first."""
    from rich.table import Column, Table

    with _open(context) as box:
        items = box.items(session_id=session, queue=queue, closed=closed, limit=limit + 1)
    if len(items) > limit:
        items.pop()
        console(stderr=True).print(f"There are more than {limit:,} items. Raise --limit to see them all.")
    if _option(context, "as_json"):
        print(json.dumps([_as_dict(item) for item in items], indent=2))
    elif items:
        kept = [Column(name, no_wrap=True) for name in ("Item", "Kind", "State" if closed else "Urgency")]
        folded = [Column(name, overflow="fold") for name in ("Due", "Session", "About")]
        table = Table(*kept, *folded, box=None, pad_edge=False)
        for item in items:
            due = utc(item.deadline).replace("T", " ") if item.deadline else "-"
            standing = item.state if closed else item.urgency
            table.add_row(item.id, item.kind, standing, due, one_line(item.session_id), headline(item))
        console().print(table)
    else:
        console(stderr=True).print("Nothing has been decided." if closed else "Nothing waits for a person.")


@app.command()
def show(context: typer.Context, item_id: ItemId, store: Location = None, as_json: AsJson = False) -> None:
    """Show all of an item, and the commands that decide it."""
    with _open(context) as box:
        box.expire()
        item, name = box.get(item_id), box.store.db.name
    if _option(context, "as_json"):
        print(json.dumps(_as_dict(item), indent=2))
        return
    out = console()
    print_item(out, item)
    where = f" --store {shlex.quote(name)}" if _option(context, "store") else ""
    for command in next_commands(item):
        out.print(f" {command}{where}", style="dim", soft_wrap=True)


@app.command()
def approve(
    context: typer.Context,
    item_id: ItemId,
    edits: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change an argument. Can be repeated.")
    ] = None,
    note: Note = "",
    by: By = None,
    store: Location = None,
    as_json: AsJson = False,
) -> None:
    """Approve a held call. It runs when its session next resumes or gets a message; under Temporal, at once."""
    with _open(context) as box:
        arguments = _edited(box.get(item_id), edits) if edits else None
        item = box.approve(item_id, by=who(by), arguments=arguments, note=note)
    changed = f" with {json.dumps(arguments)}" if arguments else ""
    when = f"when session {item.session_id} next continues, by send, resume or chat --resume"
    _confirm(context, item, f"Approved {item.id}{changed}. It runs {when}.")


@app.command()
def deny(
    context: typer.Context,
    item_id: ItemId,
    note: Note = "",
    by: By = None,
    store: Location = None,
    as_json: AsJson = False,
) -> None:
    """Deny a held call. The model reads the note."""
    with _open(context) as box:
        item = box.deny(item_id, by=who(by), note=note)
    _confirm(context, item, f"Denied {item.id}.")


@app.command()
def settle(
    context: typer.Context,
    item_id: ItemId,
    happened: Annotated[bool, typer.Option("--happened", help="The action took effect.")] = False,
    did_not_happen: Annotated[
        bool, typer.Option("--did-not-happen", help="It did not, and may be made again.")
    ] = False,
    result: Annotated[str | None, typer.Option(metavar="TEXT", help="What the tool would have returned.")] = None,
    note: Note = "",
    by: By = None,
    store: Location = None,
    as_json: AsJson = False,
) -> None:
    """Say what became of an action whose outcome is unknown. Check your backend first."""
    if happened == did_not_happen:
        raise typer.BadParameter("give either --happened or --did-not-happen")
    if did_not_happen and result is not None:
        raise typer.BadParameter("an action that did not happen has no --result")
    with _open(context) as box:
        item = box.settle(item_id, happened=happened, by=who(by), result=result, note=note)
    _confirm(context, item, f"Settled {item.id}: it {'took' if happened else 'did not take'} effect.")


@app.command()
def reply(
    context: typer.Context,
    item_id: ItemId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What you wrote to the customer.")],
    by: By = None,
    store: Location = None,
    as_json: AsJson = False,
) -> None:
    """Record what you wrote to the customer, for the agent to read. This does not send it."""
    with _open(context) as box:
        box.reply(item_id, text, by=who(by))
        item = box.get(item_id)
    _confirm(context, item, f"Recorded your reply on {item.id}. Longwatch does not send it to the customer.")


@app.command("hand-back")
def hand_back(
    context: typer.Context,
    item_id: ItemId,
    resolution: Annotated[str, typer.Option(metavar="TEXT", help="What you did. The model reads it.")] = "",
    precedent: Annotated[bool, typer.Option("--precedent", help="Mark the resolution as one to follow.")] = False,
    by: By = None,
    store: Location = None,
    as_json: AsJson = False,
) -> None:
    """Close a handoff, and give the conversation back to the agent."""
    with _open(context) as box:
        item = box.hand_back(item_id, by=who(by), resolution=resolution, precedent=precedent)
    _confirm(context, item, f"Handed session {item.session_id} back to the agent.")


@app.command()
def claim(
    context: typer.Context, item_id: ItemId, by: By = None, store: Location = None, as_json: AsJson = False
) -> None:
    """Take an item, so that nobody else decides it."""
    with _open(context) as box:
        item = box.claim(item_id, by=who(by))
    _confirm(context, item, f"Claimed {item.id}.")


@app.command()
def release(
    context: typer.Context,
    item_id: ItemId,
    force: Annotated[bool, typer.Option("--force", help="Even if someone else has claimed it.")] = False,
    by: By = None,
    store: Location = None,
    as_json: AsJson = False,
) -> None:
    """Give up a claim."""
    with _open(context) as box:
        item = box.release(item_id, by=who(by), force=force)
    _confirm(context, item, f"Released {item.id}.")


@app.command()
def dismiss(
    context: typer.Context,
    item_id: ItemId,
    note: Note = "",
    by: By = None,
    store: Location = None,
    as_json: AsJson = False,
) -> None:
    """Close an alert."""
    with _open(context) as box:
        item = box.dismiss(item_id, by=who(by), note=note)
    _confirm(context, item, f"Dismissed {item.id}.")


def _option(context: typer.Context, name: str) -> Any:
    """--store and --json count on either side of the subcommand."""
    return context.params.get(name) or (context.parent.params.get(name) if context.parent else None)


@contextmanager
def _open(context: typer.Context) -> Iterator["lw.Inbox"]:
    with open_store(_option(context, "store")) as store:
        yield lw.Inbox(store)


def _edited(item: "lw.Item", edits: list[str]) -> dict[str, Any] | None:
    from longwatch.actions.edits import changes

    if bare := [edit for edit in edits if "=" not in edit]:
        raise DecisionError(f"--set takes NAME=VALUE, not {bare[0]!r}.")
    return changes(item.arguments or {}, {}, dict(edit.split("=", 1) for edit in edits))


def _as_dict(item: "lw.Item") -> dict[str, Any]:
    import msgspec

    # Every field, with the defaults that the stored form leaves out.
    return {name: msgspec.to_builtins(value) for name, value in msgspec.structs.asdict(item).items()}


def _confirm(context: typer.Context, item: "lw.Item", message: str) -> None:
    print(json.dumps(_as_dict(item), indent=2) if _option(context, "as_json") else one_line(message))
