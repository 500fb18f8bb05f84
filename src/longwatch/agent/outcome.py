"""What a run gives back."""

from dataclasses import dataclass, field
from typing import Any, cast

from longwatch.agent.output import Output
from longwatch.context.state import State
from longwatch.journal.events import Failure, Item, Status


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
    pending: list[Item] = field(default_factory=list)
    """What waits for a person."""
    model: str | None = None
    """The id that gave the last reply."""
    steps: int = 0
    cost_usd: float | None = 0.0
    """For this turn. None when a model has no known price."""


def outcome_of(state: State, output: Output | None) -> Outcome:
    turn, ended = state.turn, state.turn.ended
    if ended is None:
        return Outcome("failed", error=Failure("nothing_to_resume", "The session has had no message yet."))
    answered = ended.status == "answered" and not ended.degraded_text
    return Outcome(
        status=cast(Status, state.status),
        text=turn.answer if answered else ended.degraded_text or (ended.notice if state.oversight.holder else None),
        output=output.read(turn.answer) if answered and output else None,
        error=ended.error,
        partial=ended.partial,
        degraded=bool(ended.degraded_text),
        pending=list(state.oversight.pending.values()),
        model=turn.model,
        steps=turn.steps,
        cost_usd=turn.spend.usd,
    )
