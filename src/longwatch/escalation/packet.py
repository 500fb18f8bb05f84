"""The handoff packet, built from the journal so that it exists, and is true, whatever the model does."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from longwatch.actions.toolbox import Toolbox
from longwatch.context.content import readable
from longwatch.context.facts import value_of
from longwatch.context.state import State
from longwatch.journal import events as ev
from longwatch.journal.counts import BOOKKEEPING
from longwatch.journal.events import Action, Amount, Form, Handoff, Record, Trigger
from longwatch.model.stops import text_of
from longwatch.text import from_json, mask_personal, shorten, to_json
from longwatch.tools.limits import exact, is_amount
from longwatch.tools.pins import is_id
from longwatch.tools.secrets import Secrets

_MOST_EVENTS = 2_000
_MOST_ENTRIES = 30
CLAIMED = "customer, unverified"
_NUMBER = r"\d+(?:[.,]\d+)*"
_MONEY = re.compile(rf"([$€£¥])\s?({_NUMBER})|({_NUMBER})\s?([€£]|(?:USD|EUR|GBP|JPY|CAD|AUD|CHF|dollars|euros)\b)")
_PERSONAL_FIELD = re.compile(
    r"(?:^|_)(?:address\d?|street|zip|zipcode|postcode|postal|phone|mobile|dob|birth|birthday|ssn|passport|iban)(?:_|$)",
    re.IGNORECASE,
)
_OUR_WRAPPING = re.compile(r"<longwatch:approved>\n.*\n|\n</longwatch:approved>|<longwatch:note>.*</longwatch:note>\n")
_QUOTED_ID = re.compile(r"(?<![\w@])(?:#\w*\d\w*|[A-Z]{1,5}-?\d{2,}[\w-]*)")
_ID_VALUE = re.compile(rf"{_QUOTED_ID.pattern}|[A-Za-z]{{1,10}}_(?=\w*\d)\w{{4,}}")

_ADVICE = {
    "explicit_request": "Take over the conversation, and begin from the customer's last message.",
    "policy_gap": "Decide the request, and mark the resolution as a precedent if it should apply again.",
    "no_progress": "Remove the obstacle, or finish the request by hand.",
}
_ADVICE_BY_ENFORCER = {
    "screen": "Read the customer's last message and answer it yourself.",
    "limit": "Decide whether to carry out the action that the limit stopped, then tell the customer.",
    "code": "Deal with the cause given, then hand the conversation back.",
}
_DECIDED = {
    "approved": "approved by {by}, not run yet",
    "denied": "not run: denied by {by}",
    "expired": "not run: its approval expired",
    "done": "done, as settled by {by}",
    "not_done": "did not take effect, as settled by {by}",
}


@dataclass(frozen=True)
class Grounds:
    """Why the conversation is being escalated."""

    trigger: Trigger
    enforced_by: str
    root_cause: str
    blocked_by: str | None = None
    phrase: str | None = None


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


def build(state: State, found: Evidence, grounds: Grounds, form: Form, currency: str | None) -> Handoff:
    identifiers, amounts = _recorded_values(state, found, currency)
    known = {identifier.partition("=")[2].lstrip("#") for identifier in identifiers}
    said = " ".join(found.brief(text, 20_000) for text in found.said[-20:])
    claimed = dict.fromkeys((m[2] or m[3], m[1] or m[4]) for m in _MONEY.finditer(said))
    quoted = dict.fromkeys(word for word in _QUOTED_ID.findall(said) if word.lstrip("#") not in known)
    return Handoff(
        trigger=grounds.trigger,
        form=form,
        enforced_by=grounds.enforced_by,
        root_cause=hide(grounds.root_cause, found.secrets),
        summary=_summary(found),
        recommended_action=_ADVICE_BY_ENFORCER.get(grounds.enforced_by, _ADVICE[grounds.trigger]),
        customer=state.oversight.customer or _pinned_customer(state),
        verified_by=state.oversight.verified_by,
        identifiers=[*identifiers[:_MOST_ENTRIES], *(f"{word} ({CLAIMED})" for word in list(quoted)[-10:])],
        amounts=[*amounts[:_MOST_ENTRIES], *(Amount("mentioned", *money, CLAIMED) for money in list(claimed)[-10:])],
        actions=list(found.actions.values())[-_MOST_ENTRIES:],
        errors=list(dict.fromkeys(found.errors))[-10:],
        blocked_by=grounds.blocked_by and hide(grounds.blocked_by, found.secrets),
        trigger_phrase=grounds.phrase and found.brief(grounds.phrase, 300),
        narrative_by="code",
    )


def _recorded_values(state: State, found: Evidence, currency: str | None) -> tuple[list[str], list[Amount]]:
    entities: dict[str, dict[str, Any]] = {}
    for fact in state.facts.current.values():
        if fact.source != "model":
            entities.setdefault(f"pinned {fact.entity}".strip(), {})[fact.name] = value_of(fact)
    pinned = [(source, data, None) for source, data in entities.items()]
    identifiers: dict[str, None] = {}
    amounts: dict[tuple[str, Decimal | str, str | None], Amount] = {}
    # Pinned facts first and then the newest, since the lists are capped.
    for source, data, own_currency in [*reversed(pinned), *reversed(found.records)]:
        for name, value, record in _fields(data):
            if _is_id(name) or _looks_like_id(value):
                identifiers[found.brief(f"{name}={value}", 200)] = None
            elif is_amount(name):
                # The record's id says which order a total belongs to, and keeps two equal charges apart.
                ids = [*(v for k, v in record.items() if _is_id(k)), *filter(_looks_like_id, record.values())]
                owner = found.brief(str(ids[0]), 80) if ids else None
                where = f"{source} for {owner}" if owner and owner not in source else source
                if amount := _amount(name, value, record, where, own_currency or currency):
                    amounts.setdefault((name, exact(amount.value) or amount.value, owner or source), amount)
    return list(identifiers), list(amounts.values())


def _is_id(name: str) -> bool:
    return bool(is_id(name.rpartition(".")[2]))


def _looks_like_id(value: Any) -> bool:
    """Such as ch_3f9a or A-17, under a name like `charge` that does not say so."""
    return isinstance(value, str) and len(value) <= 80 and bool(_ID_VALUE.fullmatch(value))


def _summary(found: Evidence) -> str:
    """The first message and the latest few, since the last alone is often just the request for a person."""
    said = [f'"{found.brief(text, 300)}"' for text in [*found.said[:1], *found.said[1:][-3:]]]
    return f"The customer wrote {', then '.join(said)}" if said else "The customer has not written yet."


def _pinned_customer(state: State) -> str | None:
    fact = state.facts.current.get(("", "customer_id"))
    return str(value_of(fact)) if fact else None


def _fields(data: Any, depth: int = 0) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Shallow fields before deep ones, each with the record that holds it."""
    records = [item for item in (data[:20] if isinstance(data, list) else [data]) if isinstance(item, dict)]
    for record in records:
        yield from (
            (name, value, record) for name, value in record.items() if isinstance(value, str | int | float | Decimal)
        )
    for record in records if depth < 1 else ():
        for value in record.values():
            yield from _fields(value, depth + 1)


def _amount(name: str, value: Any, record: dict[str, Any], source: str, currency: str | None) -> Amount | None:
    if money := _MONEY.fullmatch(str(value)):
        return Amount(name, money[2] or money[3], money[1] or money[4], source)
    if exact(str(value).removeprefix("-")) is None:
        return None
    return Amount(name, str(value), str(record.get("currency") or currency or "") or None, source)
