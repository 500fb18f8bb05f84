"""The list of sessions, as a page and as JSON."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from longwatch.console.paging import PAGE_ROWS, Limit, Offset, cut
from longwatch.console.shared import CurrentStore, render

router = APIRouter(tags=["Sessions"])


class ListedSession(BaseModel):
    id: str
    created_at: float
    updated_at: float
    events: int
    status: str
    cost_usd: float | None


class Sessions(BaseModel):
    sessions: list[ListedSession]
    next_offset: int | None


@router.get("/api/sessions")
def list_sessions(store: CurrentStore, limit: Limit = PAGE_ROWS, offset: Offset = 0) -> Sessions:
    """Most recently used first."""
    rows, next_offset = cut(store.sessions(limit=limit + 1, offset=offset), limit, offset)
    sql = f"SELECT id, usd FROM sessions WHERE id IN ({', '.join('?' * len(rows))})"
    costs = dict(store.db.run(sql, [row.id for row in rows])) if rows else {}
    listed = [ListedSession(**row._asdict(), cost_usd=costs.get(row.id)) for row in rows]
    return Sessions(sessions=listed, next_offset=next_offset)


@router.get("/sessions", include_in_schema=False)
def sessions_page(request: Request, store: CurrentStore, offset: Offset = 0) -> HTMLResponse:
    return render(request, "listing.html", found=list_sessions(store, PAGE_ROWS, offset), offset=offset)
