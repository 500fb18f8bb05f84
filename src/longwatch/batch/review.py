"""A job's fields in the review queue, and the passages that they were read from."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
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
    if not review.is_job:
        return None
    words = (review.excerpt or "")[:_LONGEST_EXCERPT_CHARS].split()
    excerpt, opening = re.compile(r"\s+".join(map(re.escape, words))), None
    for text in filter(None, _texts(Items(store, review.source), review)):
        opening = opening or Passage(text[: 4 * _AROUND_CHARS] + "…" * (len(text) > 4 * _AROUND_CHARS), "", "")
        if not words:
            break
        if found := excerpt.search(text):
            start, end = max(0, found.start() - _AROUND_CHARS), found.end() + _AROUND_CHARS
            before, after = text[start : found.start()], text[found.end() : end]
            return Passage("…" * (start > 0) + before, found[0], after + "…" * (end < len(text)))
    return opening


def _texts(items: Items, review: Review) -> Iterator[str | None]:
    """The texts to search, the likeliest first."""
    item = items.get(review.position)
    if not item or item.path is None:
        yield item.text if item else None
    elif items.is_unchanged(item):
        with suppress(Exception):  # pypdf raises many unrelated types, and the excerpt alone still allows a review
            if item.path.lower().endswith(".pdf"):
                yield from _pages(item.path, review.page or 1)
            else:
                yield clean(Path(item.path).read_text(encoding="utf-8-sig"))


def _pages(path: str, named: int) -> Iterator[str]:
    """Pages outward from the named one, since a model may miscount. Then all, for an excerpt across a page break."""
    import pypdf

    pages, texts = pypdf.PdfReader(path).pages, {}
    for index in sorted(range(len(pages)), key=lambda index: abs(index + 1 - named)):
        texts[index] = clean(pages[index].extract_text()).strip()
        yield texts[index]
    yield "\n".join(texts[index] for index in sorted(texts)).strip()
