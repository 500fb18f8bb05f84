"""The Inbox pages."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from longwatch.console.shared import render

router = APIRouter(include_in_schema=False)


@router.get("/")
def inbox_page(request: Request) -> HTMLResponse:
    return render(request, "base.html")
