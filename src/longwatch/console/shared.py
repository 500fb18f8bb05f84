"""What every page needs: the store, the person, addresses that follow the mount, and templates."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Depends, Request
from fastapi.responses import HTMLResponse
from markupsafe import Markup
from pydantic import BaseModel

from longwatch.console.paging import PAGE_ROWS
from longwatch.journal.store import Store

# They draw what follows backwards, so that "001" reads as 100. console.js marks them too.
_OVERRIDES = re.compile("[\u202d\u202e]")


class Problem(BaseModel):
    detail: str


def get_store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


def get_person(request: Request) -> str:
    return str(request.state.longwatch_person)


CurrentStore = Annotated[Store, Depends(get_store)]
Person = Annotated[str, Depends(get_person)]


def url(request: Request, path: str, /, **query: Any) -> str:
    """The address of one of our paths, wherever the app is mounted. Empty query values are left out."""
    given = urlencode({name: value for name, value in query.items() if value is not None and value != ""})
    return quote(request.scope.get("root_path", "").rstrip("/") + path) + (f"?{given}" if given else "")


def render(request: Request, template: str, /, status: int = 200, **values: Any) -> HTMLResponse:
    page = _templates.get_template(template).render(
        url=lambda path, **query: url(request, path, **query),
        person=get_person(request),
        name_cookie=request.state.longwatch_name_cookie,
        cookies=request.cookies,
        **values,
    )
    return HTMLResponse(_OVERRIDES.sub("\ufffd", page).encode(errors="replace"), status)


def _time(seconds: float | None, relative: bool = False) -> Markup:
    """In UTC, which console.js turns into the reader's own time."""
    if seconds is None:
        return Markup("-")
    try:
        moment = datetime.fromtimestamp(seconds, UTC)
    except (OverflowError, ValueError, OSError):
        return Markup("never")
    tag = Markup('<time datetime="{}"{}>{}</time>')
    return tag.format(moment.isoformat(), " data-relative" if relative else "", f"{moment:%Y-%m-%d %H:%M} UTC")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals["page_rows"] = PAGE_ROWS
_templates.filters.update(
    time=_time,
    ago=lambda seconds: _time(seconds, relative=True),
    text=_text,
    pretty=lambda value: json.dumps(value, indent=2, ensure_ascii=False, default=str),
    words=lambda name: str(name).replace("_", " ").capitalize(),
    number=lambda value: "-" if value is None else f"{value:,.0f}",
    percent=lambda value: "-" if value is None else f"{value:.1%}",
    usd=lambda value: "-" if value is None else f"${value:,.2f}" if value >= 1 or not value else f"${value:.4f}",
    seconds=lambda value: "-" if value is None else f"{value:,.1f} s" if value >= 1 else f"{value * 1000:.0f} ms",
)
