"""A session's trace: all that happened in it and in the sessions that it owns, from the journal alone."""

from collections.abc import Iterator

from longwatch.context.request import Request
from longwatch.errors import InputError
from longwatch.journal.store import Store
from longwatch.traces.entries import Entry, Reader
from longwatch.traces.facts import FactHistory, fact_histories
from longwatch.traces.find import Search
from longwatch.traces.outline import Outline, correlation_id, member, total_usd
from longwatch.traces.requests import request_of

_MOST_NAMED = 5


class Trace:
    """Only reads, so it is safe on a session that is running."""

    def __init__(self, store: Store, session_id: str) -> None:
        self.store, self.session_id = store, session_id
        self.correlation_id = correlation_id(store, session_id)
        self.sessions = [member(store, id) for id in (session_id, *store.owned(session_id))]
        self.tokens = sum(each.tokens for each in self.sessions)
        self.usd = total_usd(self.sessions)

    def entries(self) -> Iterator[Entry]:
        """Every event, one session after another."""
        for outline, after in self._outlines():
            yield from Reader(outline, self.correlation_id).read(after)

    def request(self, step: int) -> Request:
        """The body and betas that a step was sent. A session with no steps of its own stands for its conversation."""
        outline = Outline(self.store, self.session_id)
        if not outline.steps:
            talks = [other for other, _ in self._outlines() if other.steps]
            if len(talks) > 1:
                names = ", ".join(other.session for other in talks[:_MOST_NAMED])
                raise InputError(
                    f"Session {self.session_id!r} holds {len(talks)} conversations, each with its own steps. "
                    f"Name one, such as: {names}."
                )
            outline = talks[0] if talks else outline
        return request_of(outline, step)

    def find(self, value: str, partial: bool = False) -> Search:
        """With `partial`, digits also match inside a longer number."""
        return Search(self._outlines(), value, partial)

    def facts(self) -> list[FactHistory]:
        return fact_histories(self.store, self.session_id)

    def _outlines(self) -> Iterator[tuple[Outline, int]]:
        """Each session, and how many of its events are copies of those that the trace has shown already."""
        shown: set[str] = set()
        for each in self.sessions:
            outline = Outline(self.store, each.id)
            is_repeat = outline.copied and outline.event(outline.copied + 1).session_id in shown
            yield outline, outline.copied if is_repeat else 0
            shown.add(each.id)
