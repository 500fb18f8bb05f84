"""The handoff packet, built from the journal so that it exists, and is true, whatever the model does."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from longwatch.context.facts import value_of
from longwatch.context.state import State
from longwatch.escalation.evidence import Evidence, hide
from longwatch.journal.events import Amount, Form, Handoff, Trigger
from longwatch.tools.limits import exact, is_amount
from longwatch.tools.pins import is_id

_MOST_ENTRIES = 30
CLAIMED = "customer, unverified"
_NUMBER = r"\d+(?:[.,]\d+)*"
_MONEY = re.compile(rf"([$€£¥])\s?({_NUMBER})|({_NUMBER})\s?([€£]|(?:USD|EUR|GBP|JPY|CAD|AUD|CHF|dollars|euros)\b)")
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


@dataclass(frozen=True)
class Grounds:
    """Why the conversation is being escalated."""

    trigger: Trigger
    enforced_by: str
    root_cause: str
    blocked_by: str | None = None
    phrase: str | None = None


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
