"""Where things are in a session, found without decoding it: its place among sessions, its steps and its folds."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Any

from longwatch.errors import InputError, UnknownSession
from longwatch.journal.store import Store, among, check_session_id

_LANDMARKS = ("replied", "folded", "cache_missed", "configured", "branched", "opened", "decided")


@dataclass(frozen=True)
class Member:
    """One session of a trace. Its tokens and dollars are its own, and `usd` is None if a model had no price."""

    id: str
    owner: str | None
    is_subagent: bool
    status: str
    events: int
    tokens: int
    usd: float | None
    created_at: float
    updated_at: float
    queued: int  # inputs, pins and decisions that are not events yet


def member(store: Store, session: str) -> Member:
    sql = (
        "SELECT owner, root, status, last_seq, tokens, usd, created_at, updated_at, "
        "(SELECT COUNT(*) FROM mail WHERE mail.session = sessions.id) FROM sessions WHERE id = ?"
    )
    if not (rows := store.db.run(sql, (check_session_id(session),))):
        raise UnknownSession(f"The store has no session {session!r}.")
    owner, root, *rest = rows[0]
    return Member(session, owner, root is not None, *rest)


def correlation_id(store: Store, session: str) -> str:
    """The session at the top, which nothing owns."""
    while (owner := member(store, session).owner) and store.head(owner)[0]:
        session = owner
    return session


def total_usd(members: list[Member]) -> float | None:
    known = [each.usd for each in members if each.usd is not None]
    return round(sum(known), 10) if len(known) == len(members) else None


class Outline:
    """A step is one reply from the model, kept or not. Steps count from 1 in each session."""

    def __init__(self, store: Store, session: str) -> None:
        self.store, self.session = store, session
        self.events = member(store, session).events
        self.seqs: dict[str, list[int]] = {kind: [] for kind in _LANDMARKS}
        sql = f"SELECT seq, kind FROM events WHERE session = ? AND seq <= ? AND {among(_LANDMARKS)} ORDER BY seq"
        for seq, kind in store.db.run(sql, (session, self.events, *_LANDMARKS)):
            self.seqs[kind].append(seq)
        self.steps = len(self.seqs["replied"])
        # A branch starts as a copy of another session's events.
        self.copied = self.seqs["branched"][-1] - 1 if self.seqs["branched"] else 0

    def step_at(self, seq: int) -> int:
        """The last step at or before an event; 0 before the first."""
        return bisect_right(self.seqs["replied"], seq)

    def seq_of(self, step: int) -> int:
        if not 1 <= step <= self.steps:
            has = f"steps 1 to {self.steps}" if self.steps else "no steps, since no model has replied in it"
            raise InputError(f"There is no step {step}: session {self.session!r} has {has}.")
        return self.seqs["replied"][step - 1]

    def through(self, kind: str, seq: int) -> list[int]:
        """The events of a kind up to `seq`, oldest first."""
        return self.seqs[kind][: bisect_right(self.seqs[kind], seq)]

    def event(self, seq: int) -> Any:
        return self.store.record(self.session, seq).event
