"""What a run gives back."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, cast

from longwatch.agent.output import Output
from longwatch.context.state import State
from longwatch.engine.log import Log
from longwatch.journal import tree
from longwatch.journal.events import Failure, Item, Received, Status
from longwatch.journal.inbox import Inbox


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
    """For this turn and the subagents that it set to work. None when a model has no known price."""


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
        pending=copy.deepcopy(list(state.oversight.pending.values())),  # an approved call runs the state's own
        model=turn.model,
        steps=turn.steps,
        cost_usd=turn.spend.usd,
    )


def with_subagents(outcome: Outcome, log: Log) -> Outcome:
    """What they spent on this turn is its cost, and what waits for a person in their sessions waits in this one."""
    store, turn = log.store, log.state.turn
    if turn.ended is None:
        return outcome
    inputs = (record for record in log.records_backwards() if isinstance(record.event, Received))
    began = next((at for _, at, event in inputs if getattr(event, "input_id", "") == turn.input_id), 0.0)
    spend = turn.spend
    for session in tree.descendants(store, log.session_id, active_since=began):
        child = Log(store, session, log.clock)
        # A child's input id begins with that of the turn that it works for.
        turns = {turn.input_id: turn.spend for turn in (child.state.turn for _ in child.catch_up())}
        spend = sum((spent for id, spent in turns.items() if id.startswith(f"{turn.input_id}/")), spend)
    items = Inbox(store, log.clock).items(session_id=log.session_id)
    theirs = [item for item in items if item.session_id != log.session_id]
    status = "waiting" if theirs and outcome.status == "answered" else outcome.status
    return replace(outcome, status=status, pending=[*outcome.pending, *theirs], cost_usd=spend.usd)
