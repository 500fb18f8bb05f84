"""Reviewers' verdicts on the gates: was a block a false alarm, and should a call that ran have been stopped?"""

import time
from dataclasses import dataclass

from longwatch.errors import DecisionError
from longwatch.journal.counts import Position
from longwatch.journal.events import Gated, ToolFinished
from longwatch.journal.inbox import checked_name
from longwatch.journal.store import Store
from longwatch.text import clean


@dataclass(frozen=True)
class Verdict:
    verdict: str
    by: str
    at: float


def give_verdict(store: Store, session_id: str, seq: int, verdict: str, *, by: str) -> Verdict:
    """It replaces any earlier verdict on that event, and counts in the hour of the event."""
    given = Verdict(verdict, checked_name(by), time.time())
    with store.db.transaction():
        store.freeze(clean(session_id))
        if not 0 < seq <= store.require(session_id):
            raise DecisionError(f"Session {session_id!r} has no event {seq}.")
        name, allowed, at = _subject(store, session_id, seq)
        if verdict not in allowed:
            raise DecisionError(f"The verdict on event {seq} is {' or '.join(allowed)}, not {verdict!r:.40}.")
        change = {f"{name}:{verdict}": 1.0}
        sql = "DELETE FROM verdicts WHERE session = ? AND seq = ? RETURNING verdict"
        for (old,) in store.db.run(sql, (session_id, seq)):
            change[f"{name}:{old}"] = change.get(f"{name}:{old}", 0) - 1
        store.db.run("INSERT INTO verdicts VALUES (?, ?, ?, ?, ?)", (session_id, seq, verdict, given.by, given.at))
        store.tallies.add(store.tallies.read(session_id, Position(), 0, seq).key(at), change)
    return given


def _subject(store: Store, session_id: str, seq: int) -> tuple[str, tuple[str, str], float]:
    _, at, event = store.record(session_id, seq)
    if isinstance(event, Gated):
        return "block_verdict", ("right", "false_alarm"), at
    if isinstance(event, ToolFinished):
        # A gate's decision and the result that tells the model of it are written together.
        before = [record.event for record in store.records(session_id, max(0, seq - 4), seq - 1)]
        if not any(isinstance(other, Gated) and other.call_id == event.call_id for other in before):
            return "call_verdict", ("right", "missed"), at
    raise DecisionError(f"Event {seq} is neither a gate's decision nor the result of a call that ran.")


def verdicts_of(store: Store, session_id: str) -> dict[int, Verdict]:
    rows = store.db.run("SELECT seq, verdict, given_by, given_at FROM verdicts WHERE session = ?", (session_id,))
    return {seq: Verdict(*rest) for seq, *rest in rows}
