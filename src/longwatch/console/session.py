"""The Session page and its API. Only the route for a step's request replays a session from its start."""

from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse, Response
from pydantic import BaseModel, ConfigDict, Field

from longwatch.console.shared import CurrentStore, Person, render
from longwatch.errors import InputError
from longwatch.text import shorten
from longwatch.traces import layers
from longwatch.traces.entries import Entry, Reader
from longwatch.traces.facts import fact_histories
from longwatch.traces.outline import Member, Outline, member
from longwatch.traces.requests import request_of
from longwatch.traces.trace import Trace
from longwatch.traces.verdicts import give_verdict, verdicts_of
from longwatch.traces.wording import Tone, fact_name

router = APIRouter(tags=["session"])

_TEXT_CHARS = 4_000
_WINDOW_STEPS = 200
_PAGE_FACTS = _PAGE_CHANGES = _PAGE_SESSIONS = 20
_LEADS_UP = ("folded", "cache_missed", "attempt_failed")  # recorded before the step that they belong to
_FILTERS = {
    "all": (),
    "messages": ("received", "replied", "imported", "person_said"),
    "calls": ("tool_finished", "gated", "tool_retried"),
    "gates": ("gated", "opened", "decided", "escalation_asked"),
    "context": ("folded", "cache_missed", "summary_failed", "configured", "media_dropped", "block_withdrawn"),
    "failures": ("attempt_failed", "tool_retried", "summary_failed", "thread_lost"),
}

Number = Annotated[int, Query(ge=0, le=2**53)]
MaybeNumber = Annotated[int | None, Query(ge=0, le=2**53)]


class View(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class SessionSummary(View):
    correlation_id: str
    session: Member
    steps: int
    folds: int
    cache_misses: int
    total_usd: float | None = Field(description="With the sessions that it owns.")
    owned_count: int
    owned: list[Member] = Field(description=f"Subagents and conversations, {_PAGE_SESSIONS} from `offset`.")


class GivenVerdict(View):
    verdict: str
    by: str
    at: float


class TimelineEntry(View):
    seq: int
    at: float
    step: int
    kind: str
    tone: Tone
    title: str
    text: str
    is_cut: bool = Field(description="The event's own route has the whole text.")
    verdicts: list[str] = Field(description="Those that a reviewer can give it.")
    verdict: GivenVerdict | None


class Timeline(View):
    entries: list[TimelineEntry]
    has_earlier: bool
    has_later: bool


class Usage(View):
    input: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    output: int
    usd: float | None


class WindowPoint(View):
    step: int
    seq: int
    tokens: int
    counted: bool = Field(description="Whether `tokens` is the API's own count.")
    layers: dict[str, int] = Field(description="Estimated from bytes, and scaled to `tokens`.")
    spend: Usage
    marks: list[tuple[str, str]] = Field(description="The kind and title of each fold and cache miss.")


class WindowSizes(View):
    sizes: list[tuple[int, int]] = Field(description="Step and tokens, at a sample of steps.")
    folds: list[int]
    cache_misses: list[int]


class FactChange(View):
    seq: int
    at: float
    value: str | None = Field(validation_alias="json", description="As JSON text. Null when it was unpinned.")
    source: str


class FactRow(View):
    name: str
    change_count: int
    changes: list[FactChange] = Field(description=f"The newest {_PAGE_CHANGES}, newest first.")


class FactPage(View):
    count: int
    facts: list[FactRow]


class NewVerdict(BaseModel):
    id: str
    seq: int = Field(ge=1, le=2**53)
    verdict: Literal["right", "false_alarm", "missed"]


@router.get("/api/session")
def session_summary(store: CurrentStore, id: str, offset: Number = 0) -> SessionSummary:
    trace, outline = Trace(store, id), Outline(store, id)
    own, *owned = trace.sessions
    return SessionSummary(
        correlation_id=trace.correlation_id,
        session=own,
        steps=outline.steps,
        folds=len(outline.seqs["folded"]),
        cache_misses=len(outline.seqs["cache_missed"]),
        total_usd=trace.usd,
        owned_count=len(owned),
        owned=owned[offset : offset + _PAGE_SESSIONS],
    )


@router.get("/session", include_in_schema=False)
def session_page(request: Request, store: CurrentStore, id: str, offset: Number = 0) -> HTMLResponse:
    run, sizes = session_summary(store, id, offset), {"sessions": _PAGE_SESSIONS, "steps": _WINDOW_STEPS}
    return render(request, "session.html", run=run, offset=offset, filters=_FILTERS, page=sizes)


@router.get("/api/session/timeline")
def session_timeline(
    store: CurrentStore,
    id: str,
    after: MaybeNumber = None,
    before: MaybeNumber = None,
    step: MaybeNumber = None,
    show: Literal["all", "messages", "calls", "gates", "context", "failures"] = "all",
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> Timeline:
    """A page of events, oldest first: after an event, before one, from a step, or else the newest."""
    if [after, before, step].count(None) < 2:
        raise InputError("Give only one of after, before and step.")
    outline, kinds = Outline(store, id), _FILTERS[show]
    reader, given = Reader(outline, id), verdicts_of(store, id)
    if step is not None:
        seq, previous = outline.seq_of(step), outline.seq_of(step - 1) if step > 1 else 0
        after = min([seq, *reader.seqs(previous, 1, _LEADS_UP)]) - 1
    elif after is None and before is None:
        before = outline.events + 1
    entries = reader.page(after or 0, limit, kinds, before)
    first = entries[0].seq if entries else before if before is not None else (after or 0) + 1
    last = entries[-1].seq if entries else first - 1
    return Timeline(
        entries=[_shown(entry, given.get(entry.seq), _TEXT_CHARS) for entry in entries],
        has_earlier=bool(reader.seqs(0, 1, kinds, first)),
        has_later=bool(reader.seqs(last, 1, kinds)),
    )


@router.get("/api/session/event")
def session_event(store: CurrentStore, id: str, seq: Number) -> TimelineEntry:
    """One event, with all of its text."""
    if not 1 <= seq <= member(store, id).events:
        raise InputError(f"Session {id!r} has no event {seq}.")
    [entry] = Reader(Outline(store, id), id).read(seq - 1, seq)
    return _shown(entry, verdicts_of(store, id).get(seq), len(entry.text))


def _shown(entry: Entry, verdict: object, chars: int) -> TimelineEntry:
    ran = entry.kind == "tool_finished" and not entry.data.get("gated")
    fields = {
        "title": shorten(entry.title, 400),
        "text": shorten(entry.text, chars),
        "is_cut": len(entry.text) > chars,
        "verdicts": ["right", "false_alarm"] if entry.kind == "gated" else ["right", "missed"] if ran else [],
        "verdict": verdict,
    }
    return TimelineEntry.model_validate(msgspec.structs.asdict(entry) | fields)


@router.get("/api/session/window")
def session_window(store: CurrentStore, id: str, around: MaybeNumber = None) -> list[WindowPoint]:
    """The window by layer at each of 200 steps: those around one, or else the newest."""
    outline = Outline(store, id)
    if around is not None:
        outline.seq_of(around)
    last = min(outline.steps, max(_WINDOW_STEPS, (around or outline.steps) + _WINDOW_STEPS // 2))
    points = layers.points(outline, max(1, last - _WINDOW_STEPS + 1), last) if last else ()
    return [WindowPoint.model_validate(point) for point in points]


@router.get("/api/session/sizes")
def session_sizes(store: CurrentStore, id: str) -> WindowSizes:
    """The window's size over the whole session, and the steps that had a fold or a cache miss before them."""
    outline = Outline(store, id)
    folds, misses = ([outline.step_at(seq) + 1 for seq in outline.seqs[kind]] for kind in ("folded", "cache_missed"))
    return WindowSizes(sizes=layers.sizes(outline), folds=folds, cache_misses=misses)


@router.get("/api/session/facts")
def session_facts(store: CurrentStore, id: str, q: str = "", offset: Number = 0) -> FactPage:
    """Facts whose name or any value has `q`: those that code pinned, then the most recently changed."""
    member(store, id)
    wanted = q.casefold()
    facts = [
        fact
        for fact in reversed(fact_histories(store, id))
        if wanted in fact_name(fact.entity, fact.name).casefold()
        or any(wanted in (change.json or "").casefold() for change in fact.changes)
    ]
    facts.sort(key=lambda fact: fact.changes[-1].source != "code")
    rows = [
        FactRow(
            name=fact_name(fact.entity, fact.name),
            change_count=len(fact.changes),
            changes=[FactChange.model_validate(change) for change in reversed(fact.changes[-_PAGE_CHANGES:])],
        )
        for fact in facts[offset : offset + _PAGE_FACTS]
    ]
    return FactPage(count=len(facts), facts=rows)


@router.get("/api/session/request")
def session_request(store: CurrentStore, id: str, step: Number, indent: bool = False) -> Response:
    """The exact body that a step was sent. This replays the session up to that step."""
    body = request_of(Outline(store, id), step).body
    return Response(msgspec.json.format(body) if indent else body, media_type="application/json")


@router.post("/api/session/verdict")
def session_verdict(store: CurrentStore, person: Person, given: NewVerdict) -> GivenVerdict:
    """A reviewer's verdict on a gate's decision, or on a call that ran. It replaces any earlier one."""
    member(store, given.id)
    return GivenVerdict.model_validate(give_verdict(store, given.id, given.seq, given.verdict, by=person))
