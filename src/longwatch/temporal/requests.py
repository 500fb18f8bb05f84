"""What clients have asked of a session: messages, each stored once, and calls of `resume`."""

import time
from typing import NamedTuple

from longwatch.errors import ConfigError, InputError
from longwatch.journal import codec
from longwatch.journal.events import Received
from longwatch.journal.ledger import digest
from longwatch.journal.store import Store

_GRACE_SECONDS = 3.0  # the client signals by itself; workers do only if it has not


class Stored(NamedTuple):
    life: str
    after_seq: int  # the request's turn begins after this event
    wakes: list[int]


def input_id(message_id: str) -> str:
    """A hash, since subagents build their own ids on an input's, and a caller's may hold any character."""
    if not isinstance(message_id, str) or not 0 < len(message_id) <= 500 or not message_id.isprintable():
        raise InputError(f"A message id is 1 to 500 printable characters, not {message_id!r:.80}.")
    return digest(message_id)


def add(store: Store, task_queue: str, session: str, id: str, message: Received | None) -> Stored:
    db, now = store.db, time.time()
    checksum = codec.encode(message)[1] if message else None
    with db.transaction():
        known_queue, root = store.touch(session, now)  # which also keeps other senders out
        if root:
            raise InputError(f"Session {session!r} is a subagent's. Send to its root, {root!r}.")
        if known_queue not in (None, task_queue):
            raise ConfigError(f"Session {session!r} belongs to the task queue {known_queue!r}, not {task_queue!r}.")
        if not known_queue:
            db.run("UPDATE sessions SET task_queue = ?, reported_seq = last_seq WHERE id = ?", (task_queue, session))
        life, after_seq = store.head(session)
        known = db.run("SELECT checksum, after_seq FROM requests WHERE session = ? AND id = ?", (session, id))
        if known and known[0][0] != checksum:
            raise InputError(f"Session {session!r} already has another message with this id.")
        if known:
            after_seq = known[0][1]
        else:
            db.run("INSERT INTO requests VALUES (?, ?, ?, ?, NULL)", (session, id, checksum, after_seq))
        if message and not known:
            store.post(session, message, now)
        else:
            store.wake(session)
        sql = "UPDATE wakes SET due_at = ? WHERE session = ? AND due_at = 0 RETURNING id"
        return Stored(life, after_seq, [id for (id,) in db.run(sql, (now + _GRACE_SECONDS, session))])


def unanswered(store: Store, session: str, only_resumes: bool = False) -> list[str]:
    sql = "SELECT id FROM requests WHERE session = ? AND outcome IS NULL" + " AND checksum IS NULL" * only_resumes
    return [id for (id,) in store.db.run(sql, (session,))]
