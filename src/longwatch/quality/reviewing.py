"""Routed rows into the store's review queue, and verdicts out of it as labels."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from longwatch.errors import InputError
from longwatch.journal.reviews import Candidate, Queued, Review, Reviews, shown
from longwatch.journal.store import Store
from longwatch.quality.routing import WEIGHT, Routing
from longwatch.quality.values import name_key, parse_share
from longwatch.tables import fold, write_rows
from longwatch.text import clean, timestamp

_HEADER = ["source", "id", "group", "field", "value", "confidence", "calibrated", "route", WEIGHT, "correct"]
_HEADER += ["verdict", "correction", "reviewer", "reviewed_at"]
# A data frame writes 3.0 as soon as one row has no page.
_PAGE = re.compile(r"'?(?:p(?:age|\.)? ?)?(\d{1,9})(?:[.,]0{1,2})?", re.IGNORECASE)


def queue_rows(routing: Routing, store: Store, name: str | Path, *, sample_size: int = 100, seed: int = 0) -> Queued:
    """The source is `name` and a hash of the rows, so tomorrow's file of that name does not replace today's."""
    columns, names, content = routing.columns, list(map(fold, routing.header)), hashlib.sha256()
    if "value" not in names:
        raise InputError(f"{name} has no column 'value', so reviewers would have nothing to check.")
    for row in routing.rows:
        content.update(repr(row[:-2]).encode())

    def candidates() -> Iterator[Candidate]:
        for n, row in enumerate(routing.rows, 1):
            cells = dict(zip(names, row, strict=True))
            page = _PAGE.fullmatch(cells.get("page", "").strip())
            yield Candidate(
                n,
                cells[fold(columns.field)],
                cells.get("id") or f"row {n}",
                cells[fold(columns.group)],
                clean(cells["value"]),
                parse_share(cells[fold(columns.confidence)], columns.confidence),
                row[-2],
                row[-1] == "auto",
                cells.get("excerpt") or None,
                int(page[1]) if page else None,
            )

    source = f"{clean(Path(name).name)}@{content.hexdigest()[:8]}"
    return Reviews(store).fill(
        source, candidates(), is_job=False, sample_size=sample_size, seed=seed, group_key=name_key
    )


def write_labels(store: Store, file: IO[str], source: str | None = None) -> None:
    """CSV for `calibrate` and `watch`, to a file opened with `newline=""`."""
    write_rows(file, _HEADER, map(_label, Reviews(store).labels(source)))


def _label(review: Review) -> list[Any]:
    field = [review.source, review.item, review.kind, review.field, shown(review.value), review.confidence]
    routed = [review.score, "review" if review.weight is None else "auto", review.weight]
    if review.decided_at is None:
        return [*field, *routed, *[None] * 5]
    verdict = [int(review.state == "accepted"), review.state, review.correction and shown(review.correction)]
    return [*field, *routed, *verdict, review.decided_by, timestamp(review.decided_at)]
