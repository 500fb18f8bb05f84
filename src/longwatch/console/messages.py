"""What the customer and the staff wrote while an inbox item was open."""

from typing import Literal

from pydantic import BaseModel

from longwatch.context.content import readable
from longwatch.journal import events as ev
from longwatch.journal.store import Store
from longwatch.text import shorten

_MOST = 100
_MESSAGE_CHARS = 20_000


class Message(BaseModel):
    author: Literal["customer", "staff", "agent"]
    by: str | None
    text: str
    at: float | None
    before_item: bool


class Thread(BaseModel):
    """`at` is null until the session has taken a message in. A subagent's inputs are by the `agent` above it."""

    messages: list[Message]
    cut_short: bool


def thread(store: Store, item: ev.Item) -> Thread:
    """The input that led to the item, then the latest messages up to its decision."""
    session = item.session_id
    with store.db.transaction():
        store.freeze(session)  # so that no message moves from the mail to the events between the two reads
        start, end = _span(store, item)
        before = _read(store, session, "kind = 'received' AND seq < ? ORDER BY seq DESC", [start], 1)
        between = "kind IN ('received', 'person_said') AND seq > ? AND seq < ? ORDER BY seq DESC"
        since = _read(store, session, between, [start, end or store.head(session)[1] + 1], _MOST + 1)
        found: list[tuple[float | None, ev.Event]] = [(at, event) for _, at, event in reversed(since)]
        for _, event in [] if end else store.mail(session):
            if isinstance(event, ev.Decided) and event.item_id == item.id:
                break
            found.append((None, event))
        is_subagent = bool(store.db.run("SELECT 1 FROM sessions WHERE id = ? AND root <> id", (session,)))

    def messages(events: list[tuple[float | None, ev.Event]], before_item: bool) -> list[Message]:
        said = []
        for at, event in events:
            if isinstance(event, ev.PersonSaid):
                said.append(Message(author="staff", by=event.by, text=event.text, at=at, before_item=before_item))
            elif isinstance(event, ev.Received):
                text = shorten(readable(event.content, 0), _MESSAGE_CHARS)
                author: Literal["agent", "customer"] = "agent" if is_subagent else "customer"
                said.append(Message(author=author, by=None, text=text, at=at, before_item=before_item))
        return said

    later = messages(found, before_item=False)
    first = messages([(at, event) for _, at, event in before], before_item=True)
    return Thread(messages=first + later[-_MOST:], cut_short=len(later) > _MOST)


def _span(store: Store, item: ev.Item) -> tuple[int, int | None]:
    """The events that opened the item and closed it. An item that was added to has been opened more than once."""
    [(latest,)] = store.db.run("SELECT seq FROM inbox WHERE id = ?", (item.id,))
    start, end = latest, None
    opening = "kind = 'opened' AND seq < ? AND at >= ? ORDER BY seq DESC"
    for seq, _, event in _read(store, item.session_id, opening, [latest, item.created_at], _MOST):
        if isinstance(event, ev.Opened) and event.item.id == item.id:
            start = seq
    for seq, _, event in _read(store, item.session_id, "kind = 'decided' AND seq > ? ORDER BY seq", [latest], _MOST):
        if isinstance(event, ev.Decided) and event.item_id == item.id:
            end = seq
    return start, end


def _read(store: Store, session: str, where: str, values: list[float], limit: int) -> list[ev.Record]:
    rows = store.db.run(f"SELECT seq FROM events WHERE session = ? AND {where} LIMIT ?", (session, *values, limit))
    return [store.record(session, seq) for (seq,) in rows]
