"""The inbox as JSON. Every decision is recorded under the name of the person who is signed in."""

import logging
from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from pydantic import BaseModel, ConfigDict, Field, StrictBool

from longwatch.actions.edits import changes
from longwatch.console.messages import Thread, thread
from longwatch.console.paging import PAGE_ROWS, Limit, Offset, cut
from longwatch.console.schemas import model_of
from longwatch.console.shared import CurrentStore, Person
from longwatch.errors import DecisionError, InputError
from longwatch.journal.events import Item
from longwatch.journal.inbox import MAX_NOTE_CHARS, Inbox

router = APIRouter(prefix="/api/inbox", tags=["Inbox"])

SendReply = Callable[[Item, str], object]
Kind = Annotated[Literal["handoff", "approval", "unknown_effect", "alert", ""], Query()]
Queue = Annotated[str, Query(max_length=500)]
Text = Annotated[str, Field(max_length=MAX_NOTE_CHARS)]
ItemModel = model_of(Item)


def get_inbox(store: CurrentStore) -> Inbox:
    return Inbox(store)


CurrentInbox = Annotated[Inbox, Depends(get_inbox)]


def get_item(inbox: CurrentInbox, item_id: str) -> Item:
    inbox.expire()
    try:
        return inbox.get(item_id)
    except DecisionError as error:
        raise HTTPException(404, str(error)) from None


CurrentItem = Annotated[Item, Depends(get_item)]


class Items(BaseModel):
    items: list[ItemModel]  # type: ignore[valid-type]
    next_offset: int | None
    open_by_kind: dict[str, int]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt `arguments` must not approve the call as it was


class Noted(Body):
    note: Text = ""


class Approval(Noted):
    arguments: dict[str, Any] = Field({}, description="New values for the arguments that it names.")
    typed: dict[str, str] = Field({}, description="The same as form text: itself for a string argument, else JSON.")


class Settlement(Noted):
    happened: StrictBool
    result: Any = Field(None, description="What the tool would have returned.")


class Reply(Body):
    text: Text


class HandBack(Body):
    resolution: Text = ""
    precedent: StrictBool = False


class Release(Body):
    force: StrictBool = Field(False, description="Release someone else's claim.")


@router.get("")
def list_items(
    inbox: CurrentInbox,
    kind: Kind = "",
    queue: Queue = "",
    closed: bool = False,
    limit: Limit = PAGE_ROWS,
    offset: Offset = 0,
) -> Items:
    """Open items by urgency and deadline, or decided ones from the newest."""
    found = inbox.items(kind=kind, queue=queue, closed=closed, limit=limit + 1, offset=offset)
    items, next_offset = cut(found, limit, offset)
    return Items(items=items, next_offset=next_offset, open_by_kind=inbox.counts())


@router.get("/{item_id}", response_model=ItemModel)
def show_item(item: CurrentItem) -> Item:
    return item


@router.get("/{item_id}/messages")
def item_messages(store: CurrentStore, item: CurrentItem) -> Thread:
    return thread(store, item)


@router.post("/{item_id}/claim", response_model=ItemModel)
def claim(inbox: CurrentInbox, item: CurrentItem, person: Person) -> Item:
    return inbox.claim(item.id, by=person)


@router.post("/{item_id}/release", response_model=ItemModel)
def release(inbox: CurrentInbox, item: CurrentItem, person: Person, body: Release) -> Item:
    return inbox.release(item.id, by=person, force=body.force)


@router.post("/{item_id}/approve", response_model=ItemModel)
def approve(inbox: CurrentInbox, item: CurrentItem, person: Person, body: Approval) -> Item:
    """The call runs when its session next resumes or gets a message."""
    edited = changes(item.arguments or {}, body.arguments, body.typed)
    return inbox.approve(item.id, by=person, arguments=edited, note=body.note)


@router.post("/{item_id}/deny", response_model=ItemModel)
def deny(inbox: CurrentInbox, item: CurrentItem, person: Person, body: Noted) -> Item:
    return inbox.deny(item.id, by=person, note=body.note)


@router.post("/{item_id}/settle", response_model=ItemModel)
def settle(inbox: CurrentInbox, item: CurrentItem, person: Person, body: Settlement) -> Item:
    result = None if body.result == "" else body.result
    if result is not None and not body.happened:
        raise InputError("An action that did not happen has no result.")
    return inbox.settle(item.id, by=person, happened=body.happened, result=result, note=body.note)


@router.post("/{item_id}/reply", response_model=ItemModel)
def reply(request: Request, inbox: CurrentInbox, item: CurrentItem, person: Person, body: Reply) -> Item:
    """Claims the handoff and records the reply, after sending it if the app was given `send_reply`."""
    if item.kind != "handoff":
        raise DecisionError("Only a handoff takes replies.")
    if not body.text.strip():
        raise InputError("The reply is empty.")
    item = inbox.claim(item.id, by=person)  # before anything is sent, so that two people cannot both write
    if send := request.app.state.send_reply:
        try:
            send(item, body.text)
        except Exception as error:
            # Not its message, which may quote the reply or the customer's address.
            logging.getLogger("longwatch").error("send_reply raised %s for item %s", type(error).__name__, item.id)
            raise HTTPException(502, f"Sending failed ({type(error).__name__}), so nothing was recorded.") from error
    inbox.reply(item.id, body.text, by=person)
    return item


@router.post("/{item_id}/hand-back", response_model=ItemModel)
def hand_back(inbox: CurrentInbox, item: CurrentItem, person: Person, body: HandBack) -> Item:
    if body.precedent and not body.resolution.strip():
        raise InputError("A precedent needs a resolution.")
    return inbox.hand_back(item.id, by=person, resolution=body.resolution, precedent=body.precedent)


@router.post("/{item_id}/dismiss", response_model=ItemModel)
def dismiss(inbox: CurrentInbox, item: CurrentItem, person: Person, body: Noted) -> Item:
    return inbox.dismiss(item.id, by=person, note=body.note)
