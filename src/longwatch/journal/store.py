"""Sessions and their events.

Only the holder of a session's `Lease` appends to it. The lease is a lock that dies with its process, plus a
fence number checked in each transaction, so a writer that has been replaced cannot write even if it wakes.
"""

import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from longwatch.errors import InputError, StoreDamaged, StoreError, UnknownSession, WriterReplaced
from longwatch.journal import codec
from longwatch.journal.database import open_database
from longwatch.journal.events import Decided, Event, Opened, Pinned, Record, Spend, Unpinned
from longwatch.journal.memories import Memories, session_scope
from longwatch.journal.presence import Presence
from longwatch.journal.resting import Resting
from longwatch.journal.tallies import Tallies
from longwatch.text import clean

_PAGE_ROWS = 64
_PICKED_ROWS = 500  # for a page of chosen kinds, which are small
_SESSION_TABLES = (
    *("events", "mail", "checkpoints", "inbox", "outbox"),
    *("prefixes", "memory_writes", "silences", "verdicts"),
    *("wakes", "requests", "outcomes"),
)
_RANKS = {"high": 0, "normal": 1, "low": 2}
_NOTICE_GRACE_SECONDS = 30  # the run that opened an item sends its notice; others do only if it has died


class SessionRow(NamedTuple):
    id: str
    created_at: float
    updated_at: float
    events: int
    status: str


class Mail(NamedTuple):
    id: int
    event: Event


@dataclass(frozen=True)
class Lease:
    session: str
    life: str
    fence: int
    release: Callable[[], None]


def check_session_id(session_id: str) -> str:
    if not isinstance(session_id, str) or not 0 < len(session_id) <= 500 or not session_id.isprintable():
        raise InputError(f"A session id is 1 to 500 printable characters, not {session_id!r:.80}.")
    return session_id


def among(kinds: Sequence[str]) -> str:
    """The condition that an event is of one of these kinds, which the caller passes as values."""
    return f"kind IN ({', '.join('?' * len(kinds))})"


class Store:
    """A journal of sessions, in a SQLite file or at a PostgreSQL URL.

    `location` defaults to `LONGWATCH_STORE`, else `.longwatch/journal.db`.
    """

    def __init__(self, location: str | os.PathLike[str] | None = None, create: bool = True) -> None:
        self.db = open_database(location, create)
        self.presence = Presence(self.db)
        self.memories = Memories(self.db)
        self.tallies = Tallies(self.db)
        self.resting = Resting()

    def close(self) -> None:
        self.resting.clear()
        self.db.close()

    def sessions(self, limit: int | None = None, offset: int = 0) -> Iterator[SessionRow]:
        """Most recently used first."""
        sql = "SELECT id, created_at, updated_at, last_seq, status FROM sessions"
        if limit is None:
            return map(SessionRow._make, self.db.run(f"{sql} ORDER BY updated_at DESC, id")[offset:])
        self.tallies.catch_up()  # which also brings `listed_at` up to date
        rows = self.db.run(f"{sql} ORDER BY listed_at DESC, id LIMIT ? OFFSET ?", (limit, offset))
        return map(SessionRow._make, rows)

    def head(self, session: str) -> tuple[str, int]:
        """The session's life and last event; ("", 0) if it does not exist."""
        rows = self.db.run("SELECT life, last_seq FROM sessions WHERE id = ?", (session,))
        return rows[0] if rows else ("", 0)

    def has_event(self, session: str, life: str, seq: int, at: float) -> bool:
        sql = "SELECT 1 FROM sessions JOIN events ON session = id WHERE id = ? AND life = ? AND seq = ? AND at = ?"
        return bool(self.db.run(sql, (session, life, seq, at)))

    def records(self, session: str, after: int = 0, through: int | None = None) -> Iterator[Record]:
        """Events in order, verified, and read a page at a time."""
        through = self.head(session)[1] if through is None else through
        for start in range(after, through, _PAGE_ROWS):
            yield from self._page(session, start, min(start + _PAGE_ROWS, through))

    def records_backwards(self, session: str) -> Iterator[Record]:
        for end in range(self.head(session)[1], 0, -_PAGE_ROWS):
            yield from reversed(self._page(session, max(0, end - _PAGE_ROWS), end))

    def record(self, session: str, seq: int) -> Record:
        return self._page(session, seq - 1, seq)[0]

    def records_of(self, session: str, kinds: Sequence[str]) -> Iterator[Record]:
        """Only the events of these kinds, in order."""
        sql = f"SELECT seq, at, data, checksum FROM events WHERE session = ? AND seq > ? AND {among(kinds)}"
        seq = 0
        while rows := self.db.run(f"{sql} ORDER BY seq LIMIT {_PICKED_ROWS}", (session, seq, *kinds)):
            for seq, at, data, checksum in rows:
                yield Record(seq, at, self._decode(session, f"event {seq}", data, checksum))

    def _page(self, session: str, after: int, through: int) -> list[Record]:
        sql = "SELECT seq, at, data, checksum FROM events WHERE session = ? AND seq > ? AND seq <= ? ORDER BY seq"
        try:
            rows = {row[0]: row for row in self.db.run(sql, (session, after, through))}
        except StoreDamaged as error:
            raise StoreDamaged(f"{error} Unreadable: session {session!r}, events {after + 1} to {through}.") from error
        page = []
        for seq in range(after + 1, through + 1):
            if seq not in rows:
                raise self._damage(session, f"event {seq}", "it is missing")
            _, at, data, checksum = rows[seq]
            page.append(Record(seq, at, self._decode(session, f"event {seq}", data, checksum)))
        return page

    def _decode(self, session: str, place: str, data: bytes, checksum: int) -> Event:
        try:
            return codec.decode(data, checksum)
        except ValueError as error:
            raise self._damage(session, place, str(error)) from error

    def _damage(self, session: str, place: str, cause: str) -> StoreDamaged:
        return StoreDamaged(f"The store {self.db.name} is damaged at session {session!r}, {place}: {cause}.")

    def owned(self, session: str) -> list[str]:
        """The middleware's conversations inside a session, and the branches of a conversation, at any depth."""
        found = [session]
        for owner in found:
            found += [
                id for (id,) in self.db.run("SELECT id FROM sessions WHERE owner = ? ORDER BY created_at", (owner,))
            ]
        return found[1:]

    def export(self, session: str) -> Iterator[bytes]:
        """One JSON object for each event, then for each input that is still queued, then for the sessions it owns."""
        self.require(session)
        for member in (session, *self.owned(session)):
            whose = {} if member == session else {"session": member}
            for seq, at, event in self.records(member):
                yield msgspec.json.encode({**whose, "seq": seq, "at": at, **msgspec.to_builtins(event)})
            for mail in self.mail(member):
                yield msgspec.json.encode({**whose, "queued": True, **msgspec.to_builtins(mail.event)})

    def erase(self, session: str) -> None:
        """Delete a session and those it owns, and overwrite their bytes. Hashed keys and totals stay, for limits."""
        self.require(session)
        with self.db.transaction():
            members = self.freeze(session)
            if running := next(filter(self.db.is_locked, members), None):
                raise StoreError(f"Session {running!r} is running. Erase it when its turn has ended.")
            self.delete(members)
        self.db.purge()

    def freeze(self, session: str) -> list[str]:
        """A session and all that it owns. Until this transaction ends, nobody can lease, post to or add to them."""
        members = [session]
        for member in members:
            self.db.run("UPDATE sessions SET fence = fence WHERE id = ?", (member,))
            members += [id for (id,) in self.db.run("SELECT id FROM sessions WHERE owner = ? ORDER BY id", (member,))]
        return members

    def delete(self, sessions: Sequence[str]) -> None:
        """The rows alone, in the caller's transaction. Use `erase`."""
        self.resting.clear()
        for session in sessions:
            self.tallies.count(session)  # what it cost stays in the metrics
            for table in _SESSION_TABLES:
                self.db.run(f"DELETE FROM {table} WHERE session = ?", (session,))
            self.db.run("DELETE FROM memories WHERE scope = ?", (session_scope(session),))
            self.db.run("UPDATE effects SET session = '', result = NULL WHERE session = ?", (session,))
            self.db.run("DELETE FROM sessions WHERE id = ?", (session,))

    def check(self) -> int:
        """Verify the file, every event and all queued input. Returns how many events there are."""
        count = 0
        for row in self.sessions():
            count += sum(1 for _ in self.records(row.id))
            self.mail(row.id)
        self.db.verify()
        return count

    def require(self, session: str) -> int:
        """The session's last event. Raises UnknownSession if there is no such session."""
        life, last_seq = self.head(clean(session))
        if not life:
            raise UnknownSession(f"The store {self.db.name} has no session {session!r}.")
        return last_seq

    def _create(self, session: str, now: float, if_there: str = "NOTHING") -> list[Any]:
        return self.db.run(
            "INSERT INTO sessions (id, life, created_at, updated_at, listed_at, fence) VALUES (?, ?, ?, ?, ?, 1) "
            f"ON CONFLICT (id) DO {if_there} RETURNING life, fence, task_queue, root",
            (session, uuid.uuid4().hex, now, now, now),
        )

    def create_owned(self, session: str, owner: str | None, now: float, copy: tuple[str, int] | None) -> None:
        """A new session, which starts as a copy of another's first events if `copy` names it and how many."""
        with self.db.transaction():
            source, through = copy or (None, 0)
            for name in filter(None, (owner, source, session)):
                self._create(name, now, "UPDATE SET fence = sessions.fence")  # which waits for an erasure
            self.db.run("UPDATE sessions SET owner = ?, last_seq = ? WHERE id = ?", (owner or source, through, session))
            self.db.run(
                "INSERT INTO events SELECT ?, seq, at, kind, checksum, data FROM events WHERE session = ? AND seq <= ?",
                (session, source, through),
            )

    def post(self, session: str, event: Event, now: float) -> None:
        """Durably leave an event for the session's writer. Needs no lease."""
        data, checksum = codec.encode(event)
        with self.db.transaction():
            task_queue, root = self.touch(session, now)
            self.db.run("INSERT INTO mail (session, checksum, data) VALUES (?, ?, ?)", (session, checksum, data))
            if (task_queue and not isinstance(event, Pinned | Unpinned)) or (root and isinstance(event, Decided)):
                self.wake(root or session)

    def touch(self, session: str, now: float) -> tuple[str | None, str | None]:
        """Create the session, or have retention spare it. Returns its task queue and its root."""
        [(_, _, task_queue, root)] = self._create(session, now, "UPDATE SET listed_at = excluded.listed_at")
        return task_queue, root

    def wake(self, session: str) -> None:
        """If Temporal's workers run this session, leave a row that one of them turns into a signal."""
        self.db.run(
            "INSERT INTO wakes (session, life, task_queue, due_at) "
            "SELECT id, life, task_queue, 0 FROM sessions WHERE id = ? AND task_queue IS NOT NULL",
            (session,),
        )

    def mail(self, session: str) -> list[Mail]:
        rows = self.db.run("SELECT id, data, checksum FROM mail WHERE session = ? ORDER BY id", (session,))
        return [Mail(id, self._decode(session, f"queued input {id}", data, checksum)) for id, data, checksum in rows]

    def try_lease(self, session: str, now: float) -> Lease | None:
        release = self.db.try_lock(session, lapses=True)
        if release is None:
            return None
        try:
            with self.db.transaction():
                [(life, fence, *_)] = self._create(session, now, "UPDATE SET fence = sessions.fence + 1")
        except BaseException:
            release()
            raise
        return Lease(session, life, fence, release)

    def holds(self, lease: Lease) -> bool:
        sql = "SELECT 1 FROM sessions WHERE id = ? AND life = ? AND fence = ?"
        return bool(self.db.run(sql, (lease.session, lease.life, lease.fence)))

    def append(
        self,
        lease: Lease,
        records: Sequence[Record],
        status: str,
        spend: Spend,
        taken: Sequence[int],
        checkpoint: bytes | None,
    ) -> None:
        """Commit events, together with the removal of the mail that they came from."""
        rows = [(lease.session, seq, at, codec.kind_of(event), *codec.encode(event)) for seq, at, event in records]
        with self.db.transaction():
            found = self.db.run(
                "UPDATE sessions SET last_seq = ?, updated_at = ?, status = ?, tokens = ?, usd = ?, "
                "held_tokens = 0, held_usd = 0 "
                "WHERE id = ? AND life = ? AND fence = ? AND last_seq = ? RETURNING uncounted",
                (
                    records[-1].seq,
                    records[-1].at,
                    status,
                    spend.tokens,
                    spend.usd,
                    lease.session,
                    lease.life,
                    lease.fence,
                    records[0].seq - 1,  # a restored backup may have our fence without our last events
                ),
            )
            if not found:
                raise WriterReplaced(f"Another writer has taken session {lease.session!r}; nothing more was written.")
            for row in rows:
                self.db.run("INSERT INTO events (session, seq, at, kind, data, checksum) VALUES (?,?,?,?,?,?)", row)
            for seq, _, event in records:
                if isinstance(event, Opened):
                    self._index_item(seq, event)
            for id in taken:
                self.db.run("DELETE FROM mail WHERE id = ?", (id,))
            if checkpoint:
                self.db.run(
                    "INSERT INTO checkpoints VALUES (?, ?) ON CONFLICT (session) DO UPDATE SET data = excluded.data",
                    (lease.session, checkpoint),
                )
            if status != "running":
                self.tallies.count(lease.session)
            elif found != [(1,)]:
                self.db.run("UPDATE sessions SET uncounted = 1 WHERE id = ?", (lease.session,))

    def _index_item(self, seq: int, event: Opened) -> None:
        item = event.item
        self.db.run(
            "INSERT INTO inbox (id, session, seq, kind, queue, rank, created_at, deadline) VALUES (?,?,?,?,?,?,?,?) "
            "ON CONFLICT (id) DO UPDATE SET seq = excluded.seq",
            (
                item.id,
                item.session_id,
                seq,
                item.kind,
                item.queue,
                _RANKS[item.urgency],
                item.created_at,
                item.deadline,
            ),
        )
        if event.channel:
            self.db.run(
                "INSERT INTO outbox (item, session, channel, due_at) VALUES (?, ?, ?, ?)",
                (item.id, item.session_id, event.channel, item.created_at + _NOTICE_GRACE_SECONDS),
            )

    def checkpoint(self, session: str) -> bytes | None:
        rows = self.db.run("SELECT data FROM checkpoints WHERE session = ?", (session,))
        return rows[0][0] if rows else None
