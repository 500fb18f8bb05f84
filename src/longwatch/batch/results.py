"""What a job has produced, for code and as files."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from longwatch import tables
from longwatch.batch.items import Item, Items, State
from longwatch.errors import InputError
from longwatch.journal.events import Spend
from longwatch.journal.paging import pages
from longwatch.text import from_json, to_json


@dataclass(frozen=True)
class Reviewed:
    verdict: str  # "open", "accepted", "corrected" or "rejected"
    by: str | None
    at: float | None
    extracted: Any
    """The model's own value."""


@dataclass(frozen=True)
class Field:
    value: Any
    source: str
    page: int | None = None
    confidence: float | None = None
    """As the model stated it. Calibrate it before you trust it."""
    excerpt: str | None = None
    review: Reviewed | None = None


@dataclass(frozen=True)
class Extracted:
    id: str
    group: str
    state: State
    fields: dict[str, Field]
    error: str | None
    model: str | None
    attempts: int

    @property
    def record(self) -> dict[str, Any]:
        return {name: field.value for name, field in self.fields.items()}


@dataclass(frozen=True)
class Cost:
    model: str
    route: str  # "batch" or "live"
    calls: int
    spend: Spend


@dataclass(frozen=True)
class JobReport:
    states: dict[str, int]
    costs: list[Cost]
    missed_deadline: bool = False

    @property
    def total(self) -> int:
        return sum(self.states.values())

    @property
    def cost_usd(self) -> float | None:
        return sum((cost.spend for cost in self.costs), Spend()).usd


def extracted(item: Item) -> Extracted:
    fields = {}
    for name, found in from_json(item.answer or "{}").items():
        stated = found.get("confidence")
        confidence = None if stated is None else float(stated)
        fields[name] = Field(found["value"], item.id, found.get("page"), confidence, found.get("excerpt"))
    return Extracted(item.id, item.kind, item.state, fields, item.error, item.model, item.attempts + bool(item.answer))


def reviewed(items: Items, state: State | None = None) -> Iterator[Extracted]:
    """A corrected field has the reviewer's value, and a rejected one has none."""
    for some in pages(items.each(state), 100):
        page = {item.n: extracted(item) for item in some}
        for review in items.reviews.between(items.job, min(page), max(page)):
            fields = page[review.position].fields if review.position in page else {}
            if field := fields.get(review.field):
                is_wrong = review.state in ("corrected", "rejected")
                value = from_json(review.correction or "null") if is_wrong else field.value
                seen = Reviewed(review.state, review.decided_by, review.decided_at, field.value)
                fields[review.field] = replace(field, value=value, review=seen)
        yield from page.values()


def write(items: Items, path: str | os.PathLike[str], by_field: bool) -> None:
    file, suffix = Path(path), Path(path).suffix.lower()
    if suffix not in (".csv", ".jsonl") or (by_field and suffix != ".csv"):
        raise InputError(f"{file} must end in {'.csv' if by_field else '.jsonl or .csv'}.")
    # Only a job in review has the column, without which an empty cell could be a rejection or a blank.
    marks = ["review"] if items.reviews.has(items.job) else []
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", encoding="utf-8", newline="") as out:
        if suffix == ".jsonl":
            out.writelines(to_json(item) + "\n" for item in reviewed(items))
        elif by_field:
            header = ["id", "group", "field", "value", "confidence", "page", "excerpt", *marks]
            tables.write_rows(out, header, (row[: len(header)] for row in _field_rows(items)))
        else:
            names = list({name: None for item in items.each("valid") for name in from_json(item.answer or "{}")})
            own = ["id", "group", "state", "error", *marks]
            header = [*own, *(f"record.{name}" if name in own else name for name in names)]
            rows = (_own_cells(e)[: len(own)] + [_cell(e.record.get(n)) for n in names] for e in reviewed(items))
            tables.write_rows(out, header, rows)


def _own_cells(item: Extracted) -> list[Any]:
    verdicts = (f"{name}: {field.review.verdict}" for name, field in item.fields.items() if field.review)
    return [item.id, item.group, item.state, item.error, "; ".join(verdicts)]


def _field_rows(items: Items) -> Iterator[list[Any]]:
    for item in reviewed(items, "valid"):
        for name, field in item.fields.items():
            found = [_cell(field.value), field.confidence, field.page, field.excerpt]
            yield [item.id, item.group, name, *found, field.review and field.review.verdict]


def _cell(value: Any) -> Any:
    return to_json(value) if isinstance(value, dict | list | bool) else value
