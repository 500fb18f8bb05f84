"""The figures of a replay: for each session, and added up."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

LONG_SESSION_STEPS = 150


@dataclass
class Figures:
    steps: int = 0
    # The bill is the sum of these three.
    steps_usd: float = 0.0
    summaries_usd: float = 0.0
    lookups_usd: float = 0.0
    plain_usd: float = 0.0
    needed: int = 0
    missed: int = 0
    lookups: int = 0
    folds: int = 0
    rejected: int = 0
    peak_tokens: int = 0
    plain_peak_tokens: int = 0

    @property
    def cost_usd(self) -> float:
        return self.steps_usd + self.summaries_usd + self.lookups_usd

    @property
    def bill(self) -> float | None:
        """Cost over the plain loop's. None when no step was replayed."""
        return self.cost_usd / self.plain_usd if self.plain_usd else None

    @property
    def in_view(self) -> float | None:
        """The share of needed values that were in the request. None when no value was needed."""
        return 1 - self.missed / self.needed if self.needed else None

    def to_dict(self) -> dict[str, Any]:
        return {"bill": self.bill, "in_view": self.in_view, "cost_usd": self.cost_usd, **asdict(self)}


@dataclass(frozen=True)
class Miss:
    step: int  # From 1.
    value: str


@dataclass(kw_only=True)
class SessionReport(Figures):
    id: str
    recorded_steps: int
    # Only the first few.
    misses: list[Miss] = field(default_factory=list)
    # Why the replay does not count as sound: a rejected request, or a stop before the end.
    error: str | None = None
    # The size of each step's request, for charts.
    windows: list[int] = field(default_factory=list, repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {"id": self.id, **{name: value for name, value in super().to_dict().items() if name != "windows"}}


@dataclass(kw_only=True)
class Totals(Figures):
    sessions: int

    @classmethod
    def of(cls, sessions: Sequence[SessionReport]) -> "Totals":
        totals = cls(sessions=len(sessions))
        for name in (figure.name for figure in fields(Figures)):
            values = [getattr(session, name) for session in sessions]
            setattr(totals, name, max(values, default=0) if name.endswith("peak_tokens") else sum(values))
        return totals


@dataclass(frozen=True)
class Report:
    model: str
    thinking: bool
    sessions: list[SessionReport]
    through: str = "agent"

    @property
    def total(self) -> Totals:
        return Totals.of(self.sessions)

    @property
    def long(self) -> Totals:
        """Sessions of 150 steps or more."""
        return Totals.of([session for session in self.sessions if session.recorded_steps >= LONG_SESSION_STEPS])

    @property
    def failures(self) -> list[SessionReport]:
        return [session for session in self.sessions if session.error]

    def to_dict(self) -> dict[str, Any]:
        return {
            "simulated": True,
            "model": self.model,
            "thinking": self.thinking,
            "through": self.through,
            "ok": not self.failures,
            "total": self.total.to_dict(),
            "long": {"min_steps": LONG_SESSION_STEPS, **self.long.to_dict()},
            "sessions": [session.to_dict() for session in self.sessions],
        }


def percent(share: float | None) -> str:
    # Rounded down, so that 100% means that nothing was missed. Float error goes first, or 69% would be 68.99%.
    return "-" if share is None else f"{math.floor(round(share * 10_000, 9)) / 100:.2f}%"
