"""The handoff packet, built from the journal so that it exists, and is true, whatever the model does."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from longwatch.context.content import readable
from longwatch.context.facts import value_of
from longwatch.context.state import State
from longwatch.journal import events as ev
from longwatch.journal.events import Action, Amount, Form, Handoff, Record, Trigger
from longwatch.text import from_json, mask_personal, shorten, to_json
from longwatch.tools.limits import exact, is_amount
from longwatch.tools.pins import is_id

_MOST_EVENTS = 2_000
_MOST_ENTRIES = 30
_MONEY = re.compile(r"([$€£¥])\s?(\d[\d,]*(?:\.\d+)?)|(\d[\d,]*(?:\.\d+)?)\s?(USD|EUR|GBP|JPY|CAD|AUD|CHF)\b")
_QUOTED_ID = re.compile(r"(?<![\w@])(?:#\w*\d\w*|[A-Z]{1,5}-?\d{2,}[\w-]*)")

_ADVICE = {
    "explicit_request": "Take over the conversation, and begin from the customer's last message.",
    "policy_gap": "Decide the request, and mark the resolution as a precedent if it should apply again.",
    "no_progress": "Remove the obstacle, or finish the request by hand.",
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

    said: list[str] = field(default_factory=list)  # by the customer
    shown: list[str] = field(default_factory=list)  # by tools, code and people
    transcript: list[str] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    records: list[tuple[str, Any]] = field(default_factory=list)  # JSON data, with its source


def gather(newest_first: Iterable[Record]) -> Evidence:
    found = Evidence()
    calls: dict[str, Any] = {}
    gated: dict[str, ev.Gated] = {}
    for seq, _, event in reversed(list(itertools.islice(newest_first, _MOST_EVENTS))):
        match event:
            case ev.Received():
                found.said.append(readable(event.content, seq))
                found.transcript.append(f"customer: {shorten(found.said[-1], 2_000)}")
            case ev.Replied() if event.fate != "discarded":
                calls |= {block["id"]: block["input"] for block in event.content if block["type"] == "tool_use"}
                found.transcript.append(f"agent: {shorten(readable(event.content, seq), 600)}")
            case ev.Opened():
                calls[event.item.id] = event.item.arguments
            case ev.Decided():
                calls[event.item_id] = event.arguments or calls.get(event.item_id)
                found.shown += [event.note, event.result or ""]
            case ev.Gated():
                gated[event.call_id] = event
                found.shown.append(event.reason)
            case ev.ToolFinished() if event.name not in ("recall", "note", "escalate_to_human"):
                _add_call(
                    found, event, readable(event.content, seq), calls.get(event.call_id), gated.get(event.call_id)
                )
            case ev.AttemptFailed():
                found.errors.append(f"model: {event.reason}")
    return found


def _add_call(found: Evidence, event: ev.ToolFinished, text: str, arguments: Any, gated: ev.Gated | None) -> None:
    brief = shorten(" ".join(text.split()), 200)
    if gated:
        outcome = f"not run ({gated.verdict}): {gated.reason}"
    else:
        outcome = "OUTCOME UNKNOWN" if event.effect == "unknown" else f"{'failed' if event.error else 'done'}: {brief}"
        if event.error:
            found.errors.append(f"{event.name}: {brief}")
    found.actions.append(Action(event.name, shorten(to_json(arguments), 400), outcome))
    found.shown.append(text)
    found.transcript.append(f"result of {event.name}: {shorten(text, 600)}")
    if not event.error:
        with contextlib.suppress(ValueError):
            found.records.append((f"result of {event.name}", from_json(text)))
    if event.effect or (gated and gated.verdict != "denied"):
        found.records.append((f"asked of {event.name}", arguments))


def build(state: State, found: Evidence, grounds: Grounds, form: Form, currency: str | None) -> Handoff:
    entities: dict[str, dict[str, Any]] = {}
    for fact in state.facts.current.values():
        if fact.source != "model":
            entities.setdefault(f"pinned {fact.entity}".strip(), {})[fact.name] = value_of(fact)
    identifiers: dict[str, None] = {}
    amounts: dict[tuple[str, str, str], Amount] = {}
    # Pinned facts first and then the newest, since the lists are capped.
    for source, data in [*reversed(entities.items()), *reversed(found.records)]:
        for name, value, record in _fields(data):
            if is_id(name.rpartition(".")[2]):
                identifiers[mask_personal(f"{name}={value}")] = None
            elif is_amount(name) and (amount := _amount(name, value, record, source, currency)):
                amounts.setdefault((name, amount.value, source), amount)
    known = " ".join(identifiers)
    claimed = [
        Amount("mentioned", m[2] or m[3], m[1] or m[4], "customer, unverified")
        for m in _MONEY.finditer(" ".join(found.said[-20:]))
    ]
    quoted = dict.fromkeys(
        word for word in _QUOTED_ID.findall(" ".join(found.said[-20:])) if word.lstrip("#") not in known
    )
    first, last = _ends(found.said)
    actions = found.actions[-_MOST_ENTRIES:]
    return Handoff(
        trigger=grounds.trigger,
        form=form,
        enforced_by=grounds.enforced_by,
        root_cause=mask_personal(grounds.root_cause),
        summary=mask_personal(
            f'The customer began: "{first}"' + (f' Their last message: "{last}"' if last != first else "")
        ),
        recommended_action=_ADVICE[grounds.trigger],
        customer=state.oversight.customer or _pinned_customer(state),
        verified_by=state.oversight.verified_by,
        identifiers=[
            *list(identifiers)[:_MOST_ENTRIES],
            *(f"{word} (customer, unverified)" for word in list(quoted)[-10:]),
        ],
        amounts=[*list(amounts.values())[:_MOST_ENTRIES], *claimed[-10:]],
        actions=[Action(a.tool, mask_personal(a.arguments), mask_personal(a.outcome)) for a in actions],
        errors=list(map(mask_personal, list(dict.fromkeys(found.errors))[-10:])),
        blocked_by=grounds.blocked_by and mask_personal(grounds.blocked_by),
        trigger_phrase=grounds.phrase and mask_personal(shorten(grounds.phrase, 300)),
        narrative_by="code",
    )


def _ends(said: list[str]) -> tuple[str, str]:
    first, last = (shorten(" ".join(said[n].split()), 300) if said else "" for n in (0, -1))
    return first, last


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
