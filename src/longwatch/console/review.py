"""The Review page and its API."""

import io
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import HTMLResponse, Response
from pydantic import BaseModel, Field

from longwatch.batch.review import passage
from longwatch.console.shared import CurrentStore, Person, render
from longwatch.errors import DecisionError
from longwatch.journal.reviews import Reason, Review, Reviews, Verdict, shown
from longwatch.quality.reviewing import write_labels

router = APIRouter(tags=["Review"])


class QueuedField(BaseModel):
    id: str
    source: str = Field(description="The job or the routed file.")
    document: str
    group: str
    field: str
    value: str = Field(description="Text as it is, and any other type as JSON.")
    confidence: float | None = Field(description="As the model stated it.")
    score: float | None = Field(description="The calibrated chance that the value is right.")
    excerpt: str | None
    page: int | None
    reason: Reason
    state: Verdict | Literal["open"]
    correction: str | None
    decided_by: str | None
    decided_at: float | None


class FieldPage(BaseModel):
    fields: list[QueuedField]
    next: str | None = Field(description="Give it as `after` for the next page.")


class SourceCounts(BaseModel):
    source: str
    uncertain: int
    sample: int
    accepted: int
    corrected: int
    rejected: int


class SourceText(BaseModel):
    readable: bool = Field(description="False when there is no text of the document to show.")
    before: str = ""
    match: str = Field(default="", description="The excerpt as the document has it. Empty if it does not.")
    after: str = ""


class FieldVerdict(BaseModel):
    verdict: Verdict
    value: str | None = Field(default=None, description="The right value as a person types it, when corrected.")


def get_field(store: CurrentStore, id: str) -> Review:
    try:
        return Reviews(store).get(id)
    except DecisionError as error:
        raise HTTPException(404, str(error)) from None


CurrentField = Annotated[Review, Depends(get_field)]


def _view(review: Review) -> QueuedField:
    texts = {"value": shown(review.value), "correction": review.correction and shown(review.correction)}
    return QueuedField.model_validate(review._asdict() | texts | {"document": review.item, "group": review.kind})


@router.get("/review", include_in_schema=False)
def review_page(
    request: Request, store: CurrentStore, source: str = "", reason: Reason | Literal[""] = ""
) -> HTMLResponse:
    sources = review_sources(store)
    chosen = [counts for counts in sources if source in ("", counts.source)]
    waiting = {name: sum(getattr(counts, name) for counts in chosen) for name in ("uncertain", "sample")}
    return render(request, "review.html", sources=sources, source=source, reason=reason, waiting=waiting)


@router.get("/api/review/sources")
def review_sources(store: CurrentStore) -> list[SourceCounts]:
    """The open fields of each job or file, by why they are queued, and its verdicts."""
    return [SourceCounts(source=source, **counts) for source, counts in Reviews(store).counts().items()]


@router.get("/api/review/fields")
def review_fields(
    store: CurrentStore,
    source: str | None = None,
    reason: Reason | None = None,
    after: Annotated[str | None, Query(pattern=r"^-?\d{1,3}(\.\d{1,30})?(e-\d{1,3})?_[\w-]{1,40}$")] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> FieldPage:
    """Open fields: those without a score, then the least likely to be right."""
    place, _, id = (after or "").partition("_")
    found = Reviews(store).waiting(source or None, reason, (float(place), id) if after else None, limit + 1)
    last = found[limit - 1] if len(found) > limit else None
    return FieldPage(fields=list(map(_view, found[:limit])), next=f"{last.place!r}_{last.id}" if last else None)


@router.get("/api/review/fields/{id}")
def review_field(field: CurrentField) -> QueuedField:
    return _view(field)


@router.get("/api/review/fields/{id}/source")
def review_field_source(store: CurrentStore, field: CurrentField) -> SourceText:
    """The document's own text around the excerpt."""
    found = passage(store, field)
    return SourceText(readable=True, **found._asdict()) if found else SourceText(readable=False)


@router.post("/api/review/fields/{id}/verdict")
def decide_field(store: CurrentStore, person: Person, field: CurrentField, given: FieldVerdict) -> QueuedField:
    """409 if someone has decided it already."""
    return _view(Reviews(store).decide(field.id, given.verdict, by=person, value=given.value))


@router.post("/api/review/fields/{id}/undo")
def undo_field_verdict(store: CurrentStore, person: Person, field: CurrentField) -> QueuedField:
    """Take back your own verdict."""
    return _view(Reviews(store).undo(field.id, by=person))


class _Csv(Response):
    media_type = "text/csv"


@router.get("/api/review/labels.csv", response_class=_Csv)
def review_labels(store: CurrentStore, source: str | None = None) -> Response:
    """The verdicts, as `longwatch calibrate` and `longwatch watch` read them."""
    write_labels(store, file := io.StringIO(newline=""), source or None)
    return _Csv(file.getvalue(), headers={"Content-Disposition": 'attachment; filename="labels.csv"'})
