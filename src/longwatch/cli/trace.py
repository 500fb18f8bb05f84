"""`longwatch trace`: what a session sent, got, paid and decided."""

import itertools
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from longwatch.cli.options import Location, open_store
from longwatch.cli.output import one_line, printable, utc
from longwatch.errors import InputError

if TYPE_CHECKING:
    from longwatch.traces.find import Search
    from longwatch.traces.trace import Trace

_TEXT_CHARS = 2_000
_MARGIN = " " * 8 + "| "  # on every line of outside text, so that none can pass for an event
_COLOURS = {"user": "cyan", "model": "green", "tool": "blue", "warning": "yellow", "error": "red"}
_VIEWS = {
    "in_view": "in view",
    "left": "not in view: it has left the window, and the journal still holds it",
    "trimmed": "not in view: trimmed from a tool's result, and the journal holds the original",
    "held": "not in view: the journal holds it, but it has not been sent",
    "absent": "not in view: nothing in the session has it yet",
}


def trace(
    session_id: Annotated[str, typer.Argument(metavar="SESSION", help="The session's id.")],
    store: Location = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, with nothing shortened.")] = False,
    step: Annotated[int | None, typer.Option(metavar="N", help="Print the exact request of this step.")] = None,
    find: Annotated[str | None, typer.Option(metavar="VALUE", help="Tell at which steps this was in view.")] = None,
    partial: Annotated[bool, typer.Option("--partial", help="Let --find match inside a longer number.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long messages and results.")] = False,
) -> None:
    """Show what a session and its subagents sent, got, paid and decided."""
    from longwatch.traces.trace import Trace

    if step is not None and find is not None:
        raise InputError("Give --step or --find, not both.")
    if partial and find is None:
        raise InputError("--partial changes how --find matches, so it needs --find.")
    with open_store(store) as journal:
        run = Trace(journal, session_id)
        head = {"correlation_id": run.correlation_id, "session": session_id}
        if step is not None:
            _print_request(run, step)
        elif find is not None and as_json:
            search = run.find(find, partial)
            _open_json(head | {"value": printable(find)}, "steps", search)
            totals = {name: getattr(search, name) for name in ("conclusion", "steps_in_view", "steps_used")}
            print(f",{_json(totals)[1:]}")
        elif find is not None:
            _print_search(run.find(find, partial))
        elif as_json:
            _open_json(head | {"tokens": run.tokens, "usd": run.usd, "sessions": run.sessions}, "events", run.entries())
            print("}")
        else:
            _print_entries(run, full)


def _json(value: Any) -> str:
    """Control characters are escaped where JSON would allow them, since this may be read in a terminal."""
    import msgspec

    text = msgspec.json.encode(value).decode()
    if text.isprintable():
        return text
    return "".join(char if printable(char) else f"\\u{ord(char):04x}" for char in text)


def _open_json(head: dict[str, Any], name: str, items: Iterable[Any]) -> None:
    """An object up to the end of its long list, an item a line, written as the items are read."""
    sys.stdout.write(f'{_json(head)[:-1]},"{name}":[')
    for n, item in enumerate(items):
        sys.stdout.write(f"{',' if n else ''}\n{_json(item)}")
    sys.stdout.write("\n]")


def _print_request(run: "Trace", step: int) -> None:
    import msgspec

    body, betas = run.request(step)
    if betas:
        print(f"anthropic-beta: {one_line(','.join(betas))}", file=sys.stderr)
    if sys.stdout.isatty():
        print(printable(msgspec.json.format(body).decode()))
    else:
        sys.stdout.buffer.write(body)
        sys.stdout.buffer.flush()


def _print_entries(run: "Trace", full: bool) -> None:
    from longwatch.traces.wording import dollars

    members, coloured = {each.id: each for each in run.sessions}, sys.stdout.isatty()
    print(f"Trace {one_line(run.correlation_id)} · {run.tokens:,} tokens · {dollars(run.usd)}")
    for session, entries in itertools.groupby(run.entries(), lambda entry: entry.session):
        own, day = members[session], ""
        role = "Subagent" if own.is_subagent else "Conversation" if own.owner else "Session"
        print(f"\n{role} {one_line(session)} · {own.status} · {own.tokens:,} tokens · {dollars(own.usd)}")
        for entry in entries:
            date, _, time = utc(entry.at).partition("T")
            if date != day:
                print(day := date)
            title, text = one_line(entry.title), entry.text
            if coloured:
                title = typer.style(title, fg=_COLOURS.get(entry.tone))
            if not full and len(text) > _TEXT_CHARS:
                text = f"{text[:_TEXT_CHARS]}… ({len(text) - _TEXT_CHARS:,} more characters; --full shows them)"
            lines = (_MARGIN + line for line in printable(text).splitlines())
            print("\n".join([f"#{entry.seq:<6} {time} {title}", *lines]))
    for each in run.sessions:
        if each.queued:
            print(f"\nQueued for the next run of {one_line(each.id)}: {each.queued:,} (inputs, pins or decisions)")


def _print_search(search: "Search") -> None:
    for session, sightings in itertools.groupby(search, lambda each: each.session):
        print(f"Session {one_line(session)}")
        alike = itertools.groupby(sightings, lambda each: (each.view, each.used, each.server_may_clear, each.places))
        for (view, used, cleared, places), group in alike:
            steps = [each.step for each in group]
            span = f"step {steps[0]}" if len(steps) == 1 else f"steps {steps[0]}-{steps[-1]}"
            notes = "; the reply has it" * used + "; the server may have cleared it" * cleared
            print(f"  {span}: {_VIEWS[view]}{notes}")
            for place in places:
                print(f"{_MARGIN}#{place.seq} {place.layer.replace('_', ' ')}: {one_line(place.excerpt)}")
    seen = f"in view at {search.steps_in_view:,} of {search.steps:,} steps"
    held = f"at #{search.held[1].seq} of {one_line(search.held[0])}" if search.held else ""
    conclusions = {
        "used": f"Sent and used: {seen}, and in the reply at {search.steps_used:,} of them.",
        "ignored": f"Sent and ignored: {seen}, and none of those replies has it.",
        "unprompted": f"Not sent first: the model wrote it before any request had it. It was then {seen}.",
        "never_sent": f"Never sent: the journal holds it {held}, but no request had it.",
        "unknown": "Never sent: nothing in the journal has it. The search is exact, and case matters.",
    }
    print(conclusions[search.conclusion])
