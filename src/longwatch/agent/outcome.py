"""What a run gives back."""

from dataclasses import dataclass
from typing import Any

from longwatch.journal.events import Failure, Status


@dataclass(frozen=True)
class Outcome:
    status: Status
    text: str | None = None
    """The whole answer. None unless there is one for the customer."""
    output: Any = None
    """The answer as the agent's `output` type."""
    error: Failure | None = None
    partial: str | None = None
    """What had been written of an answer that was cut off. Never show it as the answer."""
    degraded: bool = False
    """The text is a stored or template answer, because no model could be reached. `error` says why."""
    pending: tuple[Any, ...] = ()
    model: str | None = None
    """The id that gave the last reply."""
    steps: int = 0
    cost_usd: float | None = 0.0
    """For this turn. None when a model has no known price."""


@dataclass(frozen=True)
class ToolCalled:
    id: str
    name: str
    arguments: Any


@dataclass(frozen=True)
class ToolReturned:
    id: str
    name: str
    is_error: bool
