"""Counts by hour, model and prompt version, so that metrics cost the same on any number of sessions.

A session is counted in the commit that ends its run, and a reader counts those that are still running. Writers only
insert, so they never wait for each other; now and then one of them merges the newest rows.
"""

import random
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from longwatch.journal import codec
from longwatch.journal.counts import KINDS, Counter, Counts, Key, Position, merge
from longwatch.journal.database import Database
from longwatch.journal.events import Record
from longwatch.journal.paging import pages

_MERGE_EVERY_ROWS = 32
_SESSIONS_A_TRANSACTION = 50  # their writers wait for it
_EVENTS = (
    "SELECT seq, at, data, checksum FROM events WHERE session = ? AND seq > ? AND seq <= ? "
    f"AND kind IN ({', '.join(map(repr, KINDS))}) ORDER BY seq"
)
_PAGE_EVENTS = 1_000
_chance = random.SystemRandom()  # which leaves a seeded program's sequence alone
_counts = msgspec.json.Decoder(Counts)


class Tallies:
    def __init__(self, db: Database) -> None:
        self._db = db

    def count(self, session: str) -> None:
        """Add the events that have not been counted yet. Call it in a transaction."""
        sql = (
            "UPDATE sessions SET uncounted = 0, listed_at = updated_at WHERE id = ? AND counted_seq < last_seq "
            "RETURNING counted_seq, last_seq, count_position"
        )
        for after, through, position in self._db.run(sql, (session,)):
            counter = self.read(session, msgspec.json.decode(position, type=Position), after, through)
            self._db.run(
                "UPDATE sessions SET counted_seq = ?, count_position = ? WHERE id = ?",
                (through, msgspec.json.encode(counter.position).decode(), session),
            )
            for seq, key, clause in counter.silences:
                self._db.run("INSERT INTO silences VALUES (?, ?, ?, ?, ?, ?)", (session, seq, *key, clause))
            for key, counts in counter.counts.items():
                self.add(key, counts)

    def read(self, session: str, position: Position, after: int, through: int) -> Counter:
        counter = Counter(position)
        for start in range(after, through, _PAGE_EVENTS):
            for seq, at, data, checksum in self._db.run(_EVENTS, (session, start, min(through, start + _PAGE_EVENTS))):
                try:
                    event = codec.decode(data, checksum)
                except ValueError:  # it must not stop a commit, or the metrics of every other session
                    counter.add(at, "damaged")
                else:
                    counter.apply(Record(seq, at, event))
        return counter

    def add(self, key: Key, counts: Counts) -> None:
        self._insert(key, counts)
        if _chance.randrange(_MERGE_EVERY_ROWS) == 0 and self._db.lock("tallies", wait=False):
            merged: defaultdict[Key, Counts] = defaultdict(dict)
            for hour, model, version, data in self._db.run(
                "DELETE FROM tallies WHERE hour IN (SELECT hour FROM tallies ORDER BY id DESC LIMIT ?) "
                "RETURNING hour, model, version, counts",
                (4 * _MERGE_EVERY_ROWS,),
            ):
                merge(merged[hour, model, version], _counts.decode(data))
            for each in merged.items():
                self._insert(*each)

    def _insert(self, key: Key, counts: Counts) -> None:
        sql = "INSERT INTO tallies (hour, model, version, counts) VALUES (?, ?, ?, ?)"
        self._db.run(sql, (*key, msgspec.json.encode(counts).decode()))

    def catch_up(self) -> None:
        """Count the sessions that are running, or that died while they were."""
        sessions = [id for (id,) in self._db.run("SELECT id FROM sessions WHERE uncounted = 1")]
        for page in pages(sessions, _SESSIONS_A_TRANSACTION):
            with self._db.transaction(lock="tallies"):
                for session in page:
                    self.count(session)

    def between(self, first_hour: int, end_hour: int) -> Iterator[tuple[Key, Counts]]:
        sql = "SELECT hour, model, version, counts FROM tallies WHERE hour >= ? AND hour < ?"
        for hour, model, version, data in self._db.run(sql, (first_hour, end_hour)):
            yield (hour, model, version), _counts.decode(data)
