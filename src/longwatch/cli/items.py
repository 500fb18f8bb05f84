"""Inbox items, as a person reads them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from longwatch.actions.edits import exact
from longwatch.cli.output import one_line, utc

if TYPE_CHECKING:
    from rich.console import Console

    from longwatch.journal.events import Amount, Handoff, Item

_HEADLINE_CHARS = 160
_NEXT = {
    "approval": ["approve {id} [--set NAME=VALUE]", "deny {id} [--note TEXT]"],
    "unknown_effect": ["settle {id} --happened [--result TEXT]", "settle {id} --did-not-happen"],
    "handoff": ["reply {id} TEXT", "hand-back {id} --resolution TEXT"],
    "alert": ["dismiss {id}"],
}
Field = tuple[str, str | list[str] | None]


def headline(item: "Item") -> str:
    text = one_line(f"{item.tool}: {item.reason}" if item.tool else item.reason)
    return text if len(text) <= _HEADLINE_CHARS else text[: _HEADLINE_CHARS - 1] + "…"


def next_commands(item: "Item") -> list[str]:
    return [f"longwatch inbox {line.format(id=item.id)}" for line in _NEXT[item.kind]] if item.state == "open" else []


def print_item(out: "Console", item: "Item") -> None:
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(Column(style="bold", no_wrap=True), Column(overflow="fold"), box=None, show_header=False)
    for name, value in _fields(item):
        if value:
            table.add_row(name, Text("\n".join(map(one_line, [value] if isinstance(value, str) else value))))
    out.print(table)


def _fields(item: "Item") -> Iterator[Field]:
    yield "Item", f"{item.id} ({item.kind}, {item.state})"
    yield "Session", item.session_id
    yield "Urgency", f"{item.urgency}, in queue {item.queue}"
    yield "Claimed by", item.claimed_by
    yield "Opened", utc(item.created_at)
    yield "Expires" if item.kind == "approval" else "Due", utc(item.deadline) if item.deadline else None
    if item.handoff:
        yield from _packet(item.handoff)
    else:
        yield "Reason", item.reason
        yield "Tool", item.tool
        yield "Arguments", [f"{exact(name)}: {exact(value)}" for name, value in (item.arguments or {}).items()]
        yield "Amounts", _amounts(item.amounts)
        yield "Asked by", item.actor.id if item.actor else None
    yield "Decided", f"by {item.decided_by} at {utc(item.decided_at)}" if item.decided_at else None
    yield "Precedent" if item.precedent else "Resolution", item.resolution


def _packet(packet: "Handoff") -> Iterator[Field]:
    checked = f"verified by {packet.verified_by}" if packet.verified_by else "NOT VERIFIED"
    yield "Customer", f"{packet.customer or 'unknown'}, {checked}"
    yield "Trigger", f"{packet.trigger} ({packet.form}, enforced by {packet.enforced_by})"
    yield "Their words", packet.trigger_phrase
    yield "Summary", packet.summary
    yield "Root cause", packet.root_cause
    yield "Blocked by", packet.blocked_by
    yield "Identifiers", ", ".join(packet.identifiers)
    yield "Amounts", _amounts(packet.amounts)
    yield "Attempted", [f"{action.tool} {action.arguments}: {action.outcome}" for action in packet.actions] or "nothing"
    yield "Errors", packet.errors
    yield "Recommended", packet.recommended_action
    yield "Narrative by", packet.narrative_by


def _amounts(amounts: "Sequence[Amount]") -> list[str]:
    return [f"{amount.name}: {amount.value} {amount.currency or ''} ({amount.source})" for amount in amounts]
