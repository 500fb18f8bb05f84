"""Every fact that a session has pinned, with the values that it has had."""

from msgspec import Struct

from longwatch.journal import events as ev
from longwatch.journal.store import Store


class Change(Struct, gc=False):
    seq: int
    at: float
    json: str | None  # None: it was unpinned
    source: str  # of a value; else why it was unpinned, "asked" or "full"


class FactHistory(Struct):
    entity: str
    name: str
    changes: list[Change]  # oldest first


def fact_histories(store: Store, session: str) -> list[FactHistory]:
    """In the order of their last change. Pinning a value again is no change."""
    found: dict[tuple[str, str], list[Change]] = {}
    for seq, at, event in store.records_of(session, ("pinned", "unpinned")):
        if isinstance(event, ev.Pinned):
            changes = [((fact.entity, fact.name), Change(seq, at, fact.json, fact.source)) for fact in event.facts]
        else:
            assert isinstance(event, ev.Unpinned)
            changes = [(key, Change(seq, at, None, event.reason)) for key in event.keys if key in found]
        for key, change in changes:
            old = found.get(key)
            if not old or (old[-1].json, old[-1].source) != (change.json, change.source):
                found[key] = found.pop(key, [])
                found[key].append(change)
    return [FactHistory(*key, changes) for key, changes in found.items()]
