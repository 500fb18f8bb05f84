"""What a session's recent events show, with secrets and personal data masked. A handoff is built from it."""

import contextlib
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from longwatch.actions.toolbox import Toolbox
from longwatch.context.content import readable
from longwatch.journal import events as ev
from longwatch.journal.counts import BOOKKEEPING
from longwatch.journal.events import Action, Record
from longwatch.model.stops import text_of
from longwatch.text import from_json, mask_personal, shorten, to_json
from longwatch.tools.limits import exact, is_amount
from longwatch.tools.secrets import Secrets

_MOST_EVENTS = 2_000
_PERSONAL_FIELD = re.compile(
    r"(?:^|_)(?:address\d?|street|zip|zipcode|postcode|postal|phone|mobile|dob|birth|birthday|ssn|passport|iban)(?:_|$)",
    re.IGNORECASE,
)
_OUR_WRAPPING = re.compile(r"<longwatch:approved>\n.*\n|\n</longwatch:approved>|<longwatch:note>.*</longwatch:note>\n")
_DECIDED = {
    "approved": "approved by {by}, not run yet",
    "denied": "not run: denied by {by}",
    "expired": "not run: its approval expired",
    "done": "done, as settled by {by}",
    "not_done": "did not take effect, as settled by {by}",
}


@dataclass
class Evidence:
    """What the session's recent events show, oldest first."""

    secrets: Secrets
    said: list[str] = field(default_factory=list)  # by the customer
    unheard: list[str] = field(default_factory=list)  # the part of it since a person last handed back
    shown: list[str] = field(default_factory=list)  # by tools, code and people
    transcript: list[str] = field(default_factory=list)
    actions: dict[str, Action] = field(default_factory=dict)  # by the id of the model's call
    errors: list[str] = field(default_factory=list)
    records: list[tuple[str, Any, str | None]] = field(default_factory=list)  # source, JSON data and currency

    def brief(self, text: str, chars: int) -> str:
        """Masked before it is cut, since half a card number is no longer recognised as one."""
        return shorten(" ".join(hide(text[: chars + 5_000], self.secrets).split()), chars)


def hide(text: str, secrets: Secrets) -> str:
    return mask_personal(secrets.redact(text))


def _without_personal_fields(data: Any) -> Any:
    if isinstance(data, dict):
        return {k: "***" if _PERSONAL_FIELD.search(k) else _without_personal_fields(v) for k, v in data.items()}
    return list(map(_without_personal_fields, data)) if isinstance(data, list) else data


def gather(newest_first: Iterable[Record], box: Toolbox) -> Evidence:
    found = Evidence(box.secrets)
    arguments: dict[str, Any] = {}
    gated: dict[str, ev.Gated] = {}
    items: dict[str, ev.Item] = {}
    approvers: dict[str, str] = {}
    for seq, _, event in reversed(list(itertools.islice(newest_first, _MOST_EVENTS))):
        match event:
            case ev.Received():
                text = readable(event.content, seq)
                found.said.append(text)
                found.unheard.append(text)
                found.transcript.append(f"customer: {found.brief(text, 2_000)}")
            case ev.Replied() if event.fate != "discarded":
                arguments |= {block["id"]: block["input"] for block in event.content if block["type"] == "tool_use"}
                if text := text_of(event.content):
                    found.transcript.append(f"agent: {found.brief(text, 600)}")
            case ev.Called():
                arguments.setdefault(event.call_id, event.arguments)  # an approved call runs as it was edited
            case ev.PersonSaid():
                found.shown.append(event.text)
                found.transcript.append(f"staff: {found.brief(event.text, 600)}")
            case ev.Opened():
                items[event.item.id], arguments[event.item.id] = event.item, event.item.arguments
            case ev.Decided():
                arguments[event.item_id] = event.arguments or arguments.get(event.item_id)
                approvers[event.item_id] = event.by
                found.shown += [event.note, event.result or ""]
                item = items.get(event.item_id)
                if item and item.handoff and item.handoff.form != "notify":
                    found.unheard = []
                elif item and (action := found.actions.get(item.call_id or "")):
                    action.outcome = _DECIDED[event.verdict].format(by=event.by)
            case ev.Gated():
                gated[event.call_id] = event
                found.shown.append(event.reason)
            case ev.ToolFinished() if event.name not in BOOKKEEPING:
                call, tool = event.call_id, box.tools.get(event.name)
                currency = next((limit.currency for limit in tool.limits if limit.currency), None) if tool else None
                text = _OUR_WRAPPING.sub("", readable(event.content, seq))
                action = _action(found, event, text, arguments.get(call), gated.get(call), currency)
                if call in approvers:
                    action.outcome = f"approved by {approvers[call]}, then {action.outcome}"
                found.actions[(call in items and items[call].call_id) or call] = action
            case ev.AttemptFailed():
                found.errors.append(f"model: {event.reason}")
    return found


def _action(
    found: Evidence, event: ev.ToolFinished, text: str, arguments: Any, gated: ev.Gated | None, currency: str | None
) -> Action:
    found.shown.append(text)
    data = None
    with contextlib.suppress(ValueError):
        data = _without_personal_fields(from_json(text))
        text = str(data.get("message", "")) if event.error and isinstance(data, dict) else to_json(data)
    brief, asked = found.brief(text, 200), _without_personal_fields(arguments)
    if gated:
        verdict = {"held": "awaiting approval", "repeat": "done earlier", "handoff": "over a limit"}
        outcome = f"not run ({verdict.get(gated.verdict, gated.verdict)}): {found.brief(gated.reason, 200)}"
    elif event.effect == "unknown":
        outcome = "OUTCOME UNKNOWN: check whether it took effect before you repeat it"
    elif event.error and text.startswith("Not run."):
        outcome = "not run"
    else:
        outcome = f"failed ({event.error}): {brief}" if event.error else f"done: {brief}"
    if event.error and not gated and outcome != "not run":
        found.errors.append(f"{event.name}: {brief}")
    found.transcript.append(f"result of {event.name}: {found.brief(text, 600)}")
    if event.effect or (gated and gated.verdict != "denied"):
        if isinstance(asked, dict) and isinstance(data, dict):  # a receipt repeats the amount that was asked for
            currency = data.get("currency") or currency
            data = {name: value for name, value in data.items() if not _same_amount(name, value, asked.get(name))}
        found.records.append((f"asked of {event.name}", asked, currency))
        found.shown.append(to_json(arguments))
    if not event.error:
        found.records.append((f"result of {event.name}", data, currency))
    return Action(event.name, found.brief(to_json(asked), 400), outcome)


def _same_amount(name: str, one: Any, other: Any) -> bool:
    return bool(is_amount(name)) and one is not None and (exact(one) or one) == (exact(other) or other)
