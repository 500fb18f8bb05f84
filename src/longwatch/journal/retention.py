"""Erase sessions by age."""

from dataclasses import dataclass, field

from longwatch.journal.paging import pages
from longwatch.journal.store import Store

_SESSIONS_A_TRANSACTION = 50  # live sessions wait for it


@dataclass
class Pruned:
    erased: int = 0
    kept: list[str] = field(default_factory=list)
    """Old enough, but running or waiting for a person."""


def prune(store: Store, before: float, dry_run: bool = False) -> Pruned:
    """Erase each session that was last used before that time, if all that it owns were too."""
    store.tallies.catch_up()
    pruned = Pruned()
    old = store.db.run("SELECT id FROM sessions WHERE owner IS NULL AND listed_at < ? ORDER BY listed_at", (before,))
    for page in pages(old, _SESSIONS_A_TRANSACTION):
        with store.db.transaction():
            for (session,) in page:
                members = store.freeze(session)
                if not all(_is_old(store, member, before) for member in members):
                    continue
                if any(store.db.is_locked(member) or _has_open_item(store, member, before) for member in members):
                    pruned.kept.append(session)
                    continue
                pruned.erased += 1
                if not dry_run:
                    store.delete(members)
    if not dry_run:
        store.db.purge()
    return pruned


def _is_old(store: Store, session: str, before: float) -> bool:
    sql = "SELECT 1 FROM sessions WHERE id = ? AND listed_at < ? AND updated_at < ?"
    return bool(store.db.run(sql, (session, before, before)))


def _has_open_item(store: Store, session: str, before: float) -> bool:
    """An approval that ran out long ago, with nobody looking, does not count."""
    sql = "SELECT 1 FROM inbox WHERE session = ? AND state = 'open' AND (kind <> 'approval' OR deadline >= ?)"
    return bool(store.db.run(sql, (session, before)))
