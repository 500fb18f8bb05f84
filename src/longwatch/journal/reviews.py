"""The queue of extracted fields for people to check, and their verdicts."""

import random
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from longwatch.clock import Clock, SystemClock
from longwatch.errors import ConfigError, DecisionError, InputError
from longwatch.journal.corrections import read_correction
from longwatch.journal.inbox import checked_name
from longwatch.journal.paging import pages
from longwatch.journal.store import Store
from longwatch.tables import fold
from longwatch.text import clean, from_json, to_json

Reason = Literal["uncertain", "sample"]
Verdict = Literal["accepted", "corrected", "rejected"]
_PAGE_ROWS = 2_000
T = TypeVar("T")


class Candidate(NamedTuple):
    position: int  # of its document in a job, or of its row in a file
    field: str
    item: str
    group: str
    value: Any
    confidence: float | None
    score: float | None
    approved: bool
    excerpt: str | None = None
    page: int | None = None


class Review(NamedTuple):
    id: str
    source: str
    is_job: int
    position: int
    field: str
    item: str
    kind: str  # the group
    value: str  # JSON, as is the correction
    confidence: float | None
    score: float | None
    excerpt: str | None
    page: int | None
    reason: Reason
    weight: float | None  # how many approved fields a sampled one stands for
    place: float  # in the queue
    state: Verdict | Literal["open"]
    correction: str | None
    decided_by: str | None
    decided_at: float | None


@dataclass(frozen=True)
class Queued:
    source: str
    uncertain: int
    sampled: int
    approved: int


_SELECT = f"SELECT {', '.join(Review._fields)} FROM reviews"
_FILLED = Review._fields[: Review._fields.index("state")]
_REFILLED = ("item", "kind", "score", "reason", "weight", "place", "filling")
_INSERT = (
    f"INSERT INTO reviews ({', '.join(_FILLED)}, filling) VALUES ({'?, ' * len(_FILLED)}?) "
    f"ON CONFLICT (source, position, field) DO UPDATE SET {', '.join(f'{c} = excluded.{c}' for c in _REFILLED)}"
)


def draw(groups: dict[str, list[T]], size: int, seed: int) -> Iterator[tuple[T, float]]:
    """Up to `size` of every group, each with the number that it stands for."""
    for group, rows in sorted(groups.items()):
        drawn = random.Random(f"{seed} {group}").sample(rows, min(size, len(rows)))
        yield from ((row, round(len(rows) / len(drawn), 6)) for row in drawn)


def shown(value: str) -> str:
    """A stored value as a person reads and types it."""
    return from_json(value) if value.startswith('"') else value


class Reviews:
    def __init__(self, store: Store, clock: Clock | None = None) -> None:
        self.db, self._clock = store.db, clock or SystemClock()

    def fill(
        self,
        source: str,
        fields: Iterable[Candidate],
        *,
        is_job: bool,
        sample_size: int,
        seed: int,
        group_key: Callable[[str], str] = fold,
    ) -> Queued:
        """Make a source's open fields those that are not approved, and a sample of the rest. Verdicts stay."""
        if sample_size < 1:
            raise ConfigError(f"The sample size must be at least 1. It is {sample_size}.")
        approved: dict[str, list[Candidate]] = defaultdict(list)

        def chosen() -> Iterator[tuple[Candidate, float | None]]:
            for field in fields:
                if field.approved:
                    approved[group_key(field.group)].append(field)
                else:
                    yield field, None
            yield from draw(approved, sample_size, seed)

        if not (release := self.db.try_lock(f"review\0{source}")):
            raise InputError(f"Another process is queueing the fields of {source!r}.")
        try:
            filling, uncertain, sampled = uuid.uuid4().hex[:8], 0, 0
            # In pages, so that sessions on the same store are not kept waiting.
            for page in pages(chosen(), _PAGE_ROWS):
                with self.db.transaction(lock="reviews"):
                    [(last,)] = self.db.run("SELECT MAX(id) FROM reviews")
                    for n, (field, weight) in enumerate(page, int((last or "0").partition("-")[0]) + 1):
                        # Ids keep a document's fields together, and an open page's never come to mean another field.
                        self.db.run(_INSERT, (f"{n:012}-{filling}", source, int(is_job), *_row(field, weight), filling))
                        uncertain, sampled = uncertain + (weight is None), sampled + (weight is not None)
            with self.db.transaction(lock="reviews"):
                earlier = "source = ? AND filling <> ?"
                self.db.run(f"DELETE FROM reviews WHERE {earlier} AND state = 'open'", (source, filling))
                self.db.run(f"UPDATE reviews SET weight = NULL WHERE {earlier}", (source, filling))
        finally:
            release()
        return Queued(source, uncertain, sampled, sum(map(len, approved.values())))

    def waiting(
        self,
        source: str | None = None,
        reason: Reason | None = None,
        after: tuple[float, str] | None = None,
        limit: int = 50,
    ) -> list[Review]:
        """Unscored fields first, then by rising score. `after` is the place and id of the last one seen."""
        where = "state = 'open' AND reason = ?" + " AND source = ?" * bool(source)
        where += " AND (place, id) > (?, ?)" * bool(after)
        given = (*filter(None, [source]), *(after or ()), limit)
        found = [
            Review._make(row)
            for one in ([reason] if reason else get_args(Reason))  # each is in order in an index
            for row in self.db.run(f"{_SELECT} WHERE {where} ORDER BY place, id LIMIT ?", (one, *given))
        ]
        return sorted(found, key=lambda review: (review.place, review.id))[:limit]

    def counts(self) -> dict[str, dict[str, int]]:
        """By source: the open fields of each reason, and the decided ones of each verdict."""
        found: dict[str, dict[str, int]] = {}
        sql = "SELECT source, state, reason, COUNT(*) FROM reviews GROUP BY source, state, reason"
        for source, state, reason, count in self.db.run(sql):
            counts = found.setdefault(source, dict.fromkeys(get_args(Reason) + get_args(Verdict), 0))
            counts[reason if state == "open" else state] += count
        return found

    def get(self, id: str) -> Review:
        if not (rows := self.db.run(f"{_SELECT} WHERE id = ?", (clean(id),))):
            raise DecisionError(f"The field {id!r:.60} is not in the review queue. It may have been erased.")
        return Review._make(rows[0])

    def has(self, source: str) -> bool:
        return bool(self.db.run("SELECT 1 FROM reviews WHERE source = ? LIMIT 1", (source,)))

    def between(self, source: str, first: int, last: int) -> list[Review]:
        sql = f"{_SELECT} WHERE source = ? AND position >= ? AND position <= ?"
        return list(map(Review._make, self.db.run(sql, (source, first, last))))

    def labels(self, source: str | None = None) -> Iterator[Review]:
        """The decided fields, and all of the sample, whose weights count before it is reviewed."""
        where, last = "id > ? AND (state <> 'open' OR weight IS NOT NULL)", ""
        while rows := self.db.run(f"{_SELECT} WHERE {where} ORDER BY id LIMIT ?", (last, _PAGE_ROWS)):
            yield from (review for review in map(Review._make, rows) if source in (None, review.source))
            last = rows[-1][0]

    def decide(self, id: str, verdict: Verdict, *, by: str, value: str | None = None) -> Review:
        """`value` is a correction as a person types it. Only the first verdict on a field counts."""
        if verdict not in get_args(Verdict) or (verdict == "corrected") != isinstance(value, str):
            raise InputError(f"A verdict is one of {get_args(Verdict)}, with a value as text only when corrected.")
        by = checked_name(by)
        with self.db.transaction(lock="reviews"):
            if (review := self.get(id)).state != "open":
                raise DecisionError(f"This field was already {review.state} by {review.decided_by}.")
            correction = None if value is None else self._correction(review, value)
            return self._set(review, verdict, correction, by, self._clock.now())

    def undo(self, id: str, *, by: str) -> Review:
        by = checked_name(by)
        with self.db.transaction(lock="reviews"):
            if (review := self.get(id)).decided_by != by:
                whose = f"only {review.decided_by} can undo it" if review.decided_by else "it has no verdict"
                raise DecisionError(f"This field is {review.state}: {whose}.")
            return self._set(review, "open", None, None, None)

    def _set(self, review: Review, *decision: Any) -> Review:
        sql = "UPDATE reviews SET state = ?, correction = ?, decided_by = ?, decided_at = ? WHERE id = ?"
        self.db.run(sql, (*decision, review.id))
        return self.get(review.id)

    def _correction(self, review: Review, text: str) -> str:
        rows = self.db.run("SELECT form FROM jobs WHERE name = ?", (review.source,)) if review.is_job else []
        if clean(text) == shown(review.value):
            raise InputError("That is the value that was extracted. Accept it instead.")
        return read_correction(text, review.value, review.field, rows[0][0] if rows else None)

    def forget(self, source: str, position: int | None = None) -> None:
        where = "source = ?" + " AND position = ?" * (position is not None)
        self.db.run(f"DELETE FROM reviews WHERE {where}", (source,) if position is None else (source, position))


def _row(field: Candidate, weight: float | None) -> tuple[Any, ...]:
    # Scores are from 0 to 1. Below them come fields with a stated confidence alone, and first those with neither.
    place = field.score if field.score is not None else -3 if field.confidence is None else field.confidence - 2
    names = (clean(field.field), clean(field.item), clean(field.group), to_json(field.value))
    page = field.page if field.page and 0 < field.page < 2**31 else None
    found = (field.confidence, field.score, field.excerpt and clean(field.excerpt), page)
    return field.position, *names, *found, "uncertain" if weight is None else "sample", weight, place
