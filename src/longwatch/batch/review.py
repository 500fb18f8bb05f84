"""A job's fields in the review queue, and the passages that they were read from."""

import re
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from longwatch.batch.items import Items
from longwatch.batch.results import extracted
from longwatch.journal.reviews import Candidate, Queued, Review, Reviews
from longwatch.journal.store import Store
from longwatch.text import clean

_AROUND_CHARS = 600
_LONGEST_EXCERPT_CHARS = 2_000


class Scorer(Protocol):
    """A `longwatch.quality.Calibration`."""

    def decide(self, group: str, field: str, confidence: float | None) -> tuple[float | None, str]: ...


class Passage(NamedTuple):
    """`match` is empty when the document does not hold the excerpt, and `before` is then its opening."""

    before: str
    match: str
    after: str


def queue_job(store: Store, name: str, calibration: Scorer | None, sample_size: int, seed: int) -> Queued:
    items = Items(store, name)

    def candidates() -> Iterator[Candidate]:
        for item in items.each("valid"):
            for field, found in extracted(item).fields.items():
                score, way = calibration.decide(item.kind, field, found.confidence) if calibration else (None, "review")
                routed = (found.confidence, score, way == "auto")
                yield Candidate(item.n, field, item.id, item.kind, found.value, *routed, found.excerpt, found.page)

    with items.alone():
        items.require()
        return Reviews(store).fill(name, candidates(), is_job=True, sample_size=sample_size, seed=seed)


def passage(store: Store, review: Review) -> Passage | None:
    """The model's excerpt within the document's own text. None for a picture, or a file that has changed or gone."""
    if not (review.is_job and (text := _text(Items(store, review.source), review))):
        return None
    words = (review.excerpt or "")[:_LONGEST_EXCERPT_CHARS].split()
    if not (words and (found := re.search(r"\s+".join(map(re.escape, words)), text))):
        return Passage(text[: 4 * _AROUND_CHARS] + "…" * (len(text) > 4 * _AROUND_CHARS), "", "")
    start, end = max(0, found.start() - _AROUND_CHARS), found.end() + _AROUND_CHARS
    before, after = text[start : found.start()], text[found.end() : end]
    return Passage("…" * (start > 0) + before, found[0], after + "…" * (end < len(text)))


def _text(items: Items, review: Review) -> str | None:
    item = items.get(review.position)
    if not item or item.path is None:
        return item.text if item else None
    if not items.is_unchanged(item):
        return None
    try:
        if item.path.lower().endswith(".pdf"):
            import pypdf

            return clean(pypdf.PdfReader(item.path).pages[(review.page or 1) - 1].extract_text()).strip()
        with open(item.path, encoding="utf-8-sig") as file:
            return clean(file.read())
    except Exception:  # pypdf raises many unrelated types, and the excerpt alone still allows a review
        return None
