"""A job's items and submissions in the store. Each item is in exactly one state, and moves in a transaction."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from longwatch.batch.inputs import Document
from longwatch.errors import ConfigError, InputError, JobStopped
from longwatch.journal.events import Spend
from longwatch.journal.paging import pages
from longwatch.journal.reviews import Reviews
from longwatch.journal.store import Store
from longwatch.text import clean

State = Literal["queued", "submitted", "valid", "review", "unreadable"]
PAGE_ROWS = 500


class Item(NamedTuple):
    n: int
    id: str
    kind: str
    text: str | None
    path: str | None
    state: State
    submission: str | None
    attempts: int  # answers that were rejected
    resends: int  # requests that got no answer
    cut_offs: int
    model: str | None
    error: str | None
    answer: str | None


class Submission(NamedTuple):
    key: str
    size: int
    created_at: float
    batch: str | None


_COLUMNS = ", ".join(Item._fields)


def job_named(store: Store, given: str) -> str:
    """The command names a job after its input's full path, which people give as they gave it then."""
    for name in (clean(given), clean(str(Path(given).resolve()))):
        if store.db.run("SELECT 1 FROM jobs WHERE name = ?", (name,)):
            return name
    known = ", ".join(repr(name) for (name,) in store.db.run("SELECT name FROM jobs ORDER BY name LIMIT 10"))
    raise InputError(f"The store has no job {given!r}." + f" It has {known}." * bool(known))


class Items:
    def __init__(self, store: Store, job: str) -> None:
        self.db, self.job, self.reviews = store.db, job, Reviews(store)

    @contextmanager
    def alone(self) -> Iterator[None]:
        if not (release := self.db.try_lock(f"job\0{self.job}")):
            raise JobStopped(f"The job {self.job!r} is already running.")
        try:
            yield
        finally:
            release()

    def require(self) -> None:
        if not self.db.run("SELECT 1 FROM jobs WHERE name = ?", (self.job,)):
            raise InputError(f"The job {self.job!r} has not been run.")

    def open(self, fingerprint: str, form: str) -> None:
        sql = "INSERT INTO jobs (name, fingerprint) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self.db.run(sql, (self.job, fingerprint))
        if self.db.run("SELECT fingerprint FROM jobs WHERE name = ?", (self.job,)) != [(fingerprint,)]:
            raise ConfigError(
                f"The job {self.job!r} was begun with another schema or other instructions, and its records would "
                "not be alike. Give this one another name, or erase the old one."
            )
        self.db.run("UPDATE jobs SET form = ? WHERE name = ? AND form IS NULL", (form, self.job))

    def add(self, documents: Iterable[Document]) -> None:
        """Known documents stay as they are, and one that has changed is extracted again."""
        [(last,)] = self.db.run("SELECT COALESCE(MAX(n), 0) FROM job_items WHERE job = ?", (self.job,))
        seen: set[str] = set()
        copies = Counter[str]()
        for page in pages(documents, PAGE_ROWS):
            rows = []
            for document in page:
                if not isinstance(document, Document) or (document.text is None) == (document.path is None):
                    raise InputError(f"Each input is an lw.Document with a text or a path, not {document!r:.80}.")
                content_hash = _hash(document)
                if not (id := clean(str(document.id))):
                    copies[content_hash] += 1
                    id = f"{content_hash[:12]}-{copies[content_hash]}"
                if id in seen:
                    raise InputError(f"Two inputs have the id {id!r}.")
                seen.add(id)
                text = document.text and clean(document.text)
                path = None if document.path is None else clean(os.path.abspath(document.path))
                rows.append((self.job, last := last + 1, id, clean(document.group), content_hash, text, path))
            with self.db.transaction():
                for row in rows:
                    written = self.db.run(
                        "INSERT INTO job_items (job, n, id, kind, hash, text, path) VALUES (?, ?, ?, ?, ?, ?, ?) "
                        "ON CONFLICT (job, id) DO UPDATE SET hash = excluded.hash, text = excluded.text, "
                        "state = 'queued', submission = NULL, attempts = 0, resends = 0, cut_offs = 0, error = NULL, "
                        "answer = NULL, model = NULL, path = excluded.path WHERE job_items.hash <> excluded.hash "
                        "RETURNING n",
                        row,
                    )
                    if written and written[0][0] != row[1]:  # it has changed, and verdicts were on the old text
                        self.reviews.forget(self.job, written[0][0])
                    self.db.run(
                        "UPDATE job_items SET kind = ?, path = ? WHERE job = ? AND id = ? AND (kind <> ? OR path <> ?)",
                        (row[3], row[6], self.job, row[2], row[3], row[6]),
                    )

    def each(self, state: State | None = None) -> Iterator[Item]:
        """In input order, a page at a time."""
        last, where = 0, "AND state = ?" * bool(state)
        sql = f"SELECT {_COLUMNS} FROM job_items WHERE job = ? AND n > ? {where} ORDER BY n LIMIT 100"
        while rows := self.db.run(sql, (self.job, last, *filter(None, [state]))):
            yield from map(Item._make, rows)
            last = rows[-1][0]

    def get(self, n: int) -> Item | None:
        rows = self.db.run(f"SELECT {_COLUMNS} FROM job_items WHERE job = ? AND n = ?", (self.job, n))
        return Item._make(rows[0]) if rows else None

    def is_unchanged(self, item: Item) -> bool:
        rows = self.db.run("SELECT hash FROM job_items WHERE job = ? AND n = ?", (self.job, item.n))
        return bool(found := _hash(Document(item.id, item.text, item.path))) and rows == [(found,)]

    def save(self, item: Item) -> None:
        changing = Item._fields[Item._fields.index("state") :]
        values = (*item[-len(changing) :], self.job, item.n)
        self.db.run(f"UPDATE job_items SET {' = ?, '.join(changing)} = ? WHERE job = ? AND n = ?", values)

    def counts(self) -> dict[str, int]:
        return dict(self.db.run("SELECT state, COUNT(*) FROM job_items WHERE job = ? GROUP BY state", (self.job,)))

    def submit(self, submission: Submission, numbers: list[int]) -> None:
        """The intent, which is on record before the API hears of it."""
        with self.db.transaction():
            sql = "INSERT INTO job_submissions (job, key, size, created_at, batch) VALUES (?, ?, ?, ?, ?)"
            self.db.run(sql, (self.job, *submission))
            for n in numbers:
                sql = "UPDATE job_items SET state = 'submitted', submission = ? WHERE job = ? AND n = ?"
                self.db.run(sql, (submission.key, self.job, n))

    def open_submissions(self) -> list[Submission]:
        sql = (
            "SELECT key, size, created_at, batch FROM job_submissions WHERE job = ? AND is_open = 1 ORDER BY created_at"
        )
        return list(map(Submission._make, self.db.run(sql, (self.job,))))

    def is_claimed(self, batch: str) -> bool:
        return bool(self.db.run("SELECT 1 FROM job_submissions WHERE batch = ?", (batch,)))

    def confirm(self, key: str, batch: str) -> None:
        self.db.run("UPDATE job_submissions SET batch = ? WHERE key = ?", (batch, key))

    def close(self, key: str, count_resend: bool) -> None:
        """Whatever got no result goes back in the queue."""
        with self.db.transaction():
            self.db.run(
                "UPDATE job_items SET state = 'queued', submission = NULL, resends = resends + ? "
                "WHERE job = ? AND state = 'submitted' AND submission = ?",
                (int(count_resend), self.job, key),
            )
            self.db.run("UPDATE job_submissions SET is_open = 0 WHERE key = ?", (key,))

    def costs(self) -> dict[tuple[str, str], tuple[int, Spend]]:
        rows = self.db.run("SELECT model, route, calls, spend FROM job_costs WHERE job = ? ORDER BY 1, 2", (self.job,))
        return {(model, route): (calls, msgspec.json.decode(spend, type=Spend)) for model, route, calls, spend in rows}

    def charge(self, route: str, spends: list[tuple[str, Spend]]) -> None:
        totals = self.costs()
        for model, spend in spends:
            calls, total = totals.get((model, route), (0, Spend()))
            totals[model, route] = (calls + 1, total + spend)
        for (model, way), (calls, total) in totals.items():
            self.db.run(
                "INSERT INTO job_costs VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT (job, model, route) DO UPDATE SET calls = excluded.calls, spend = excluded.spend",
                (self.job, model, way, calls, msgspec.json.encode(total).decode()),
            )

    def erase(self) -> None:
        with self.alone(), self.db.transaction():
            if self.open_submissions():
                raise JobStopped(f"The job {self.job!r} has batches open. Run it to its end before erasing it.")
            self.reviews.forget(self.job)
            for table in ("job_items", "job_submissions", "job_costs"):
                self.db.run(f"DELETE FROM {table} WHERE job = ?", (self.job,))
            self.db.run("DELETE FROM jobs WHERE name = ?", (self.job,))
        self.db.purge()


def _hash(document: Document) -> str:
    if document.path is None:
        return hashlib.sha256(clean(document.text or "").encode()).hexdigest()[:32]
    if not os.path.isfile(document.path):  # opening a pipe would block
        return ""
    try:
        with open(document.path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:  # reported as unreadable when its turn comes
        return ""
