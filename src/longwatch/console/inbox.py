"""The Inbox pages: the list, and one item."""

import time

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from longwatch.actions.edits import exact
from longwatch.console.inbox_api import CurrentInbox, CurrentItem, Kind, Queue, list_items
from longwatch.console.messages import thread
from longwatch.console.paging import PAGE_ROWS, Offset
from longwatch.console.shared import CurrentStore, render
from longwatch.journal.events import Item

router = APIRouter(include_in_schema=False)

_QUEUES = "SELECT DISTINCT queue FROM inbox WHERE state = 'open' ORDER BY queue LIMIT 200"


@router.get("/")
@router.get("/inbox")
def inbox_page(
    request: Request, inbox: CurrentInbox, kind: Kind = "", queue: Queue = "", closed: bool = False, offset: Offset = 0
) -> HTMLResponse:
    found = list_items(inbox, kind, queue, closed, PAGE_ROWS, offset)
    items: list[Item] = found.items
    queues = sorted({name for (name,) in inbox.store.db.run(_QUEUES)} | {item.queue for item in items} | {queue})
    filters = {"kind": kind, "queue": queue, "closed": "true" if closed else ""}
    return render(request, "inbox.html", found=found, filters=filters, queues=queues, offset=offset, now=time.time())


@router.get("/inbox/{item_id}")
def item_page(request: Request, store: CurrentStore, item: CurrentItem) -> HTMLResponse:
    return render(
        request,
        "item.html",
        item=item,
        thread=thread(store, item),
        sends_replies=bool(request.app.state.send_reply),
        now=time.time(),
        exact=exact,
    )
