"""The look-up gate: the model learns who the customer is only when exactly one record matches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from longwatch.errors import ConfigError, InputError
from longwatch.journal.events import Actor
from longwatch.text import clean, mask
from longwatch.tools.keys import value_at

_MOST_HINTS = 5


@dataclass(frozen=True)
class Identity:
    """Marks a tool that finds customers. It returns a list of records, one record, or None."""

    field: str = "customer_id"
    """The records' id. An argument or result field of this name in any other tool must be this customer's."""
    hints: Sequence[str] = ()
    """Fields that tell customers apart, shown masked when several match."""

    def __post_init__(self) -> None:
        if isinstance(self.hints, str):
            raise ConfigError(f"Identity's hints is a list of fields, such as [{self.hints!r}].")

    def matches(self, data: Any) -> dict[str, dict[str, Any]]:
        """The records by id. Anything else is refused, since it could hold records that the gate cannot see."""
        records = [] if data in (None, {}) else data if isinstance(data, list) else [data]
        if not all(isinstance(record, dict) and record.get(self.field) is not None for record in records):
            raise InputError(f"A look-up must return None, a record or a list of records, each with {self.field!r}.")
        return {str(record[self.field]): record for record in records}

    def several(self, records: Sequence[dict[str, Any]]) -> dict[str, Any]:
        answer: dict[str, Any] = {
            "matches": len(records),
            "next": "Several customers match. Do not choose: ask the customer for another identifier, and look again.",
        }
        values = {
            name: [str(found) for r in records if (found := value_at(r, name)) is not None] for name in self.hints
        }
        if telling := [name for name, found in values.items() if len(set(found)) > 1]:
            answer["ask_for"] = telling
            # Each field is sorted alone, so that the hints do not add up to records.
            masked = {name: sorted(map(mask, values[name])) for name in telling}
            hints = {name: shown for name, shown in masked.items() if len(set(shown)) > 1}
            if hints and len(records) <= _MOST_HINTS:
                answer["hints"] = hints
        return answer


def checked_actor(actor: Actor | None) -> Actor | None:
    if actor is None:
        return None
    # With one string for scopes, "refunds:read" would contain the scope "read".
    if not isinstance(actor, Actor) or isinstance(actor.scopes, str):
        raise ConfigError("actor takes lw.Actor(id, scopes=[...], customer=...).")
    customer = None if actor.customer is None else clean(str(actor.customer))
    return Actor(clean(str(actor.id)), [clean(str(scope)) for scope in actor.scopes], customer)


def customers_in(data: Any, field: str) -> set[str]:
    """Every value under this name, or its plural, at any depth."""
    if isinstance(data, list):
        return {found for item in data for found in customers_in(item, field)}
    if not isinstance(data, dict):
        return set()
    named = [item for name in (field, f"{field}s") for value in [data.get(name)] for item in _listed(value)]
    return {str(item) for item in named if item is not None} | customers_in(list(data.values()), field)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
