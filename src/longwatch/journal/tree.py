"""Totals over a session and its subagents, from columns that each commit keeps up to date."""

from collections.abc import Sequence

from longwatch.journal.events import Spend
from longwatch.journal.store import Store


def others(store: Store, root: str, session: str) -> tuple[Spend, Spend, list[str]]:
    """What the rest of the tree has spent, what its calls in flight have reserved, and whose those are."""
    sql = "SELECT id, tokens, usd, held_tokens, held_usd FROM sessions WHERE (id = ? OR root = ?) AND id <> ?"
    spent, held, holders = Spend(), Spend(), []
    for id, tokens, usd, held_tokens, held_usd in store.db.run(sql, (root, root, session)):
        spent += Spend(input=tokens, usd=usd)
        held += Spend(input=held_tokens, usd=held_usd)
        holders += [id] if held_tokens else []
    return spent, held, holders


def hold(store: Store, session: str, tokens: int, usd: float) -> None:
    """Until the session's next commit, which records what the call really cost."""
    store.db.run("UPDATE sessions SET held_tokens = ?, held_usd = ? WHERE id = ?", (tokens, usd, session))


def any_running(store: Store, sessions: Sequence[str]) -> bool:
    return any(map(store.db.is_locked, sessions))


def adopt(store: Store, child: str, parent: str, root: str, most: int, now: float) -> bool:
    """Create a subagent's session, unless the tree already has `most` of them."""
    with store.db.transaction(lock=f"tree {root}"):
        if store.head(child)[0]:
            return True
        if store.db.run("SELECT COUNT(*) FROM sessions WHERE root = ?", (root,))[0][0] >= most:
            return False
        store.create_owned(child, parent, now, None)
        store.db.run("UPDATE sessions SET root = ? WHERE id = ?", (root, child))
        return True


def descendants(store: Store, root: str, active_since: float = 0.0) -> list[str]:
    sql = "SELECT id FROM sessions WHERE root = ? AND updated_at >= ? ORDER BY created_at, id"
    return [id for (id,) in store.db.run(sql, (root, active_since))]


def children_with_work(store: Store, parent: str) -> list[str]:
    """The children in which, or in whose own subagents, a decision is waiting or a turn was cut short."""

    def has_work(session: str) -> bool:
        running = store.db.run("SELECT 1 FROM sessions WHERE id = ? AND status = 'running'", (session,))
        return bool(running or store.mail(session))

    sql = "SELECT id FROM sessions WHERE owner = ? AND root IS NOT NULL"
    children = [id for (id,) in store.db.run(sql, (parent,))]
    return [child for child in children if any(map(has_work, (child, *store.owned(child))))]
