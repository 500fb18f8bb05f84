"""Limits on amounts and counts, in exact decimals."""

import decimal
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, Self

from longwatch.errors import ConfigError
from longwatch.journal.events import Amount
from longwatch.journal.ledger import EXACT
from longwatch.tools.errors import ToolError

Number = int | float | str | Decimal
_PERIODS = {None: "", "day": "%Y-%m-%d", "month": "%Y-%m", "year": "%Y"}
is_amount = re.compile(
    r"(?:.*[_.])?(?:amount|total|price|balance|fee|cost|charge|difference)(?:_(?!id|count)\w+)?", re.I
).fullmatch


def exact(value: Any) -> Decimal | None:
    """The amount as it was written, or None for anything that is not a finite amount of zero or more."""
    if isinstance(value, bool) or not isinstance(value, Number):
        return None
    try:
        number = Decimal(str(value))
    except (decimal.InvalidOperation, ValueError):
        return None
    # The bounds keep every sum exact.
    if not number.is_finite() or number < 0 or number.adjusted() > 40 or int(number.as_tuple().exponent) < -40:
        return None
    return number


@dataclass(frozen=True)
class Limit:
    field: str | Callable[..., Any]
    """An argument ("amount", or "items.amount" for a sum over a list), or a function of `(arguments, call)`."""
    _: KW_ONLY
    per_call: Number | None = None
    total: Number | None = None
    per: str = "session"
    """Whose total it is: "session", "customer" (the verified one), "all", or an argument or pinned fact by name."""
    period: Literal["day", "month", "year"] | None = None
    """Start the total afresh with each calendar period, in UTC."""
    over: Literal["approval", "handoff", "deny"] = "approval"
    name: str | None = None
    """Limits with one name share one total, across tools too."""
    currency: str | None = None
    counts: bool = False

    @classmethod
    def count(cls, field: str | None = None, **options: Any) -> Self:
        """Limit how many items a list argument holds or, with no field, how many calls are made."""
        return cls(field or "", counts=True, **options)

    def __post_init__(self) -> None:
        if self.per_call is None and self.total is None:
            raise ConfigError("A Limit needs per_call=, total= or both.")
        for bound in (self.per_call, self.total):
            if bound is not None and exact(bound) is None:
                raise ConfigError(f"A Limit must be a number of zero or more, not {bound!r}.")
        if self.over not in ("approval", "handoff", "deny") or self.period not in _PERIODS:
            raise ConfigError("A Limit's over is approval, handoff or deny, and its period day, month or year.")

    @property
    def label(self) -> str:
        if callable(self.field):
            return self.name or getattr(self.field, "__name__", "amount").replace("<lambda>", "amount")
        return f"number of {self.field or 'calls'}" if self.counts else self.field

    def period_at(self, now: float) -> str:
        return datetime.fromtimestamp(now, UTC).strftime(_PERIODS[self.period]) if self.period else ""

    def measure(self, arguments: dict[str, Any]) -> Decimal:
        assert isinstance(self.field, str)
        values: list[Any] = [arguments]
        for name in filter(None, self.field.replace("[]", "").split(".")):
            values = [item.get(name) if isinstance(item, dict) else getattr(item, name, None) for item in _flat(values)]
        if not self.counts:
            return self.checked(_flat(values))
        if self.field and not all(isinstance(value, list | tuple | set | frozenset | dict) for value in values):
            raise ToolError(f"{self.field} must be a list.", "validation")
        return Decimal(sum(map(len, values)) if self.field else 1)

    def checked(self, values: list[Any]) -> Decimal:
        amount = Decimal(0)
        for value in values or [None]:
            if (number := exact(value)) is None:
                raise ToolError(f"{self.label} must be a number of zero or more, not {value!r:.40}.", "validation")
            amount = EXACT.add(amount, number)
        return amount

    def breaches(self, amount: Decimal, total_after: Decimal) -> dict[str, str]:
        """By gate. Each bound is a gate of its own, so that approving one large call does not waive the total."""
        found = {}
        subject = f"The {self.label} ({amount})" if self.counts else f"The {self.label} {amount}"
        if self.per_call is not None and amount > Decimal(str(self.per_call)):
            bound = f"{self.per_call} for one call"
            found[f"limit on {self.label} of {bound}"] = f"{subject} is over the limit of {bound}."
        if self.total is not None and total_after > Decimal(str(self.total)):
            whose = "in all" if self.per == "all" else f"for this {self.per}"
            bound = f"{self.total} {whose}{f' in a {self.period}' if self.period else ''}"
            change = f"This call would bring the {self.label}" if self.counts else f"{subject} would bring the total"
            found[f"limit on {self.label} of {bound}"] = f"{change} to {total_after}, over the limit of {bound}."
        return found


def _flat(values: list[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]


def scope_of(arguments: dict[str, Any], measured: list[tuple[Limit, Decimal]]) -> list[Amount]:
    """How much and how many a call is for, to show the person who must decide on it."""
    stated = arguments.get("currency") if isinstance(arguments.get("currency"), str) else None
    found: dict[str, tuple[str, str | None]] = {}
    for name, value in arguments.items():
        if isinstance(value, list):
            found[f"number of {name}"] = (str(len(value)), None)
        elif is_amount(name) and exact(value) is not None:
            found[name] = (str(value), stated)
    for limit, amount in measured:
        found[limit.label] = (str(amount), None if limit.counts else stated or limit.currency)
    return [Amount(name, value, currency, "arguments") for name, (value, currency) in found.items()]
