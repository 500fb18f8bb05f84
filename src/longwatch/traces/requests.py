"""What the model was sent, rebuilt from the journal by the code that sent it."""

from typing import Any

from longwatch.context.index import Index
from longwatch.context.request import Request, render
from longwatch.context.state import State
from longwatch.journal.events import Shape
from longwatch.traces.outline import Outline


class _NoIndex(Index):
    def note(self, *arguments: Any, **options: Any) -> None:
        """The index only feeds the next fold, and a past fold's text is on record. It is most of a replay's time."""


def replay_state() -> State:
    """An empty state that is good for rebuilding requests, and not for going on with the session."""
    return State(index=_NoIndex())


def request_of(outline: Outline, step: int) -> Request:
    seq, state = outline.seq_of(step), replay_state()
    for record in outline.store.records(outline.session, 0, seq - 1):
        state.apply(record)
    shape: Shape = outline.event(seq).request
    return render(state, shape, stream=shape.stream)
