"""Bring what people have decided into the session."""

import contextlib
from typing import Any

import msgspec

from longwatch.actions.admit import call_user, prepare
from longwatch.actions.conclude import happened, still_running
from longwatch.actions.record import Recorder
from longwatch.context.content import readable
from longwatch.context.state import OpenCall
from longwatch.context.trim import cap_text
from longwatch.engine.effects import Flow
from longwatch.errors import DecisionError, StoreError
from longwatch.journal import events as ev
from longwatch.journal import ledger
from longwatch.journal.inbox import Inbox
from longwatch.journal.store import Mail
from longwatch.text import inert, mask_personal, shorten, tagged, to_json
from longwatch.tools.results import read_result

_NEWS = {
    "denied": "A person denied the held {call}. It was not run; do not retry it.",
    "expired": "Nobody approved the held {call} in time, so it is denied. It was not run.",
    "done": "The {call}, whose outcome was unknown, did take effect. Do not repeat it.",
    "not_done": "The {call}, whose outcome was unknown, did not take effect. It may be made again.",
    "handed_back": "{by} has finished with this conversation, and it is yours again.",
}


def take(record: Recorder, mail: Mail) -> None:
    """Take in one piece of mail that is not an input, and tell the model what it needs to know of it."""
    log, event = record.log, mail.event
    item = log.state.oversight.pending.get(getattr(event, "item_id", ""))
    if isinstance(event, ev.Decided) and event.result:
        event.result = None if record.is_foreign(event.result) else record.safe(event.result)
    log.take(mail)
    seq = log.state.seq
    if isinstance(event, ev.PersonSaid):
        record.tell("person", f"{event.by}, of our staff, wrote to the customer: {event.text}")
    elif isinstance(event, ev.EscalationAsked) and (holder := log.state.oversight.holder):
        _add_to_handoff(record, holder, event)
    elif isinstance(event, ev.Decided) and item and event.verdict != "approved":
        call = f"{item.tool} call {shorten(to_json(item.arguments), 300)}"
        text = _NEWS[event.verdict].format(call=call, by=event.by)
        text = inert(f"{text} Their note: {event.note}" if event.note else text)
        tool, facts = record.box.tools.get(item.tool or ""), []
        if event.result:
            shown = cap_text(event.result, record.space().chars, seq)
            if tool:
                whole, space = event.result, record.space(tool)
                result = read_result(tool, item.arguments or {}, whole, whole, space, seq, log.clock.now())
                shown, facts = readable(result.content, seq), result.facts
            text += f" Its result, as data:\n{shown}"
        log.add(ev.Told(event.verdict, tagged("note", text)))
        if facts:
            log.add(ev.Pinned(facts))


def _add_to_handoff(record: Recorder, item: ev.Item, asked: ev.EscalationAsked) -> None:
    """A person already has the conversation, so they get the new reason, and a halt stops approved calls too."""
    assert item.handoff
    cause = f"{item.handoff.root_cause} Then, from code: {mask_personal(record.safe(asked.reason))}"
    form = "halt" if asked.form == "halt" else item.handoff.form
    handoff = msgspec.structs.replace(item.handoff, form=form, root_cause=cause)
    record.log.add(ev.Opened(msgspec.structs.replace(item, reason=cause, handoff=handoff)))


def catch_up(record: Recorder, deps: Any) -> Flow[None]:
    """Close what needs no person: approvals that have run out, and unknown outcomes that `reconcile` can now find."""
    log = record.log
    pending = list(log.state.oversight.pending.values())
    if not pending:
        return
    inbox = Inbox(log.store, log.clock)
    inbox.expire()
    for item in pending:
        if item.match and item.effect_id and inbox.get(item.id).state == "open":
            found = yield from _find_out(record, item, (item.match, item.effect_id), deps)
            if found:
                with contextlib.suppress(DecisionError):  # a person got there first
                    inbox.decide(found, despite_claim=True)


def _find_out(record: Recorder, item: ev.Item, row: tuple[str, str], deps: Any) -> Flow[ev.Decided | None]:
    store, tool = record.log.store, record.box.tools.get(item.tool or "")
    effect = ledger.find(store, *row)
    if not effect or effect.state == "done":  # the attempt of a cancelled run, which ended after the item was opened
        return ev.Decided(item.id, "done" if effect else "not_done", "the tool, late", result=effect and effect.result)
    if not (tool and tool.reconcile):
        return None
    ended = not (yield from still_running(record, effect))
    call = OpenCall(item.call_id or item.id, tool.name, item.arguments, 0, item.actor, effect=row)
    try:
        admitted = prepare(record, call, tool, deps)
        asked = yield from call_user(record, tool.reconcile, admitted.arguments, admitted.info)
        if asked.error is None and happened(asked.result):
            return ev.Decided(item.id, "done", "reconcile", result=record.late_result(tool, asked.result))
    except StoreError:
        raise
    except Exception:  # the user's validator, or a result that cannot be read: it stays with a person
        return None
    return ev.Decided(item.id, "not_done", "reconcile") if asked.error is None and ended else None
