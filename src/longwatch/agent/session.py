"""One conversation, which any process can continue."""

import contextlib
import copy
import uuid
from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from longwatch.agent.outcome import Outcome, ToolCalled, ToolReturned
from longwatch.agent.turn import Run
from longwatch.context.content import Content, read_input
from longwatch.context.facts import Facts, make_fact, value_of
from longwatch.context.words import input_priority
from longwatch.engine.drivers import adrive, drive
from longwatch.engine.effects import Discarded
from longwatch.engine.log import Log
from longwatch.errors import InputError
from longwatch.journal.events import CacheMissed, Folded, Pinned, Received, Record, Spend, Unpinned
from longwatch.model.stream import TextDelta, ThinkingDelta
from longwatch.model.table import Spec

if TYPE_CHECKING:
    from longwatch.agent.agent import Agent

StreamEvent = TextDelta | ThinkingDelta | Discarded | ToolCalled | ToolReturned | Outcome
ToolChoice = str | dict[str, Any] | None


@dataclass(frozen=True)
class PinnedFact:
    entity: str
    name: str
    value: Any
    source: str
    at: float

    @property
    def verified(self) -> bool:
        return self.source != "model"


class Session:
    def __init__(self, agent: "Agent", session_id: str, deps: Any) -> None:
        self.id = session_id
        self._agent, self._deps = agent, deps
        self._idle: deque[Log] = deque(maxlen=1)

    @contextlib.contextmanager
    def _log(self) -> Iterator[Log]:
        """The state left by the last call, or one of its own for a caller that overlaps with another."""
        try:
            log = self._idle.pop()
        except IndexError:
            log = Log(self._agent.store, self.id, self._agent.clock)
        yield log
        self._idle.append(log)

    def _message(self, content: Content, priority: int | None, tool_choice: ToolChoice) -> Received:
        if priority not in (None, 1, 2, 3, 4):
            raise InputError(f"priority is 1, 2, 3 or 4, not {priority!r}.")
        blocks = read_input(content)
        choice = self._agent.tool_choice(tool_choice)
        return Received(blocks, uuid.uuid4().hex, priority or input_priority(blocks), tool_choice=choice)

    def _events(self, message: Received | None, live: bool) -> Generator[StreamEvent, None, None]:
        agent = self._agent
        with self._log() as log:
            flow = Run(log, agent.definition, self._deps, live).flow(message)
            with contextlib.closing(drive(flow, agent.client_for(asynchronous=False), agent.clock)) as events:
                for event in events:
                    with log.unread():
                        yield cast(StreamEvent, event)

    async def _aevents(self, message: Received | None, live: bool) -> AsyncGenerator[StreamEvent, None]:
        agent = self._agent
        with self._log() as log:
            flow = Run(log, agent.definition, self._deps, live).flow(message)
            async with contextlib.aclosing(adrive(flow, agent.client_for(asynchronous=True), agent.clock)) as events:
                async for event in events:
                    with log.unread():
                        yield cast(StreamEvent, event)

    def send(self, content: Content, *, priority: int | None = None, tool_choice: ToolChoice = None) -> Outcome:
        """Store the message, wait for any turn before it, and run until there is an outcome."""
        [outcome] = self._events(self._message(content, priority, tool_choice), live=False)
        return cast(Outcome, outcome)

    async def asend(self, content: Content, *, priority: int | None = None, tool_choice: ToolChoice = None) -> Outcome:
        [outcome] = [event async for event in self._aevents(self._message(content, priority, tool_choice), live=False)]
        return cast(Outcome, outcome)

    def stream(
        self, content: Content, *, priority: int | None = None, tool_choice: ToolChoice = None
    ) -> Generator[StreamEvent, None, None]:
        """Like `send`, yielding events and last the outcome. Closing it early leaves the turn to `resume`."""
        return self._events(self._message(content, priority, tool_choice), live=True)

    def astream(
        self, content: Content, *, priority: int | None = None, tool_choice: ToolChoice = None
    ) -> AsyncGenerator[StreamEvent, None]:
        return self._aevents(self._message(content, priority, tool_choice), live=True)

    def resume(self) -> Outcome:
        """Finish what a crash or a failure left undone. With nothing left, returns the last outcome again."""
        [outcome] = self._events(None, live=False)
        return cast(Outcome, outcome)

    async def aresume(self) -> Outcome:
        [outcome] = [event async for event in self._aevents(None, live=False)]
        return cast(Outcome, outcome)

    def steer(self, content: Content) -> None:
        """Add the user's words to the running turn, before its next step. With none running, they open the next."""
        message = self._message(content, None, None)
        message.steering = True
        self._post(message)

    def pin(self, entity: str = "", /, **values: Any) -> None:
        """Keep exact values in view. Name an entity, such as "order 8891", to keep like facts apart."""
        now, setup = self._agent.clock.now(), self._agent.definition.setup
        event = Pinned([make_fact(entity, name, value, "code", now) for name, value in values.items()])
        facts = self._facts()
        facts.pin(event.facts)
        limit = setup.limits(setup.catalog.known(setup.catalog.main) or Spec()).facts_chars
        if facts.chars_from_code() > limit:
            raise InputError(f"Pinned facts would pass {limit:,} characters. Unpin some, or pin less.")
        self._post(event)

    def unpin(self, *names: str, entity: str = "") -> None:
        """Withdraw these facts, or all of an entity's when no name is given."""
        held = [key for key in self._facts().current if key[0] == entity]
        if keys := [key for key in held if key[1] in names or (entity and not names)]:
            self._post(Unpinned(keys))

    def _post(self, event: Received | Pinned | Unpinned) -> None:
        self._agent.store.post(self.id, event, self._agent.clock.now())

    def _facts(self) -> Facts:
        # Mail first: what the writer takes in meanwhile is then seen twice, which is harmless, and not missed.
        mail = self._agent.store.mail(self.id)
        with self._log() as log:
            facts = Facts(copy.copy(log.refresh().facts.current))
        for _, event in mail:
            if isinstance(event, Pinned):
                facts.pin(event.facts)
            elif isinstance(event, Unpinned):
                facts.unpin(event.keys, event.reason)
        return facts

    @property
    def facts(self) -> list[PinnedFact]:
        return [PinnedFact(f.entity, f.name, value_of(f), f.source, f.at) for f in self._facts().current.values()]

    @property
    def usage(self) -> Spend:
        """Tokens by class and their cost, summaries and failed attempts included."""
        with self._log() as log:
            return log.refresh().spend

    @property
    def cost_usd(self) -> float | None:
        return self.usage.usd

    @property
    def steps(self) -> int:
        with self._log() as log:
            return log.refresh().steps

    def events(self) -> Iterator[Record]:
        return self._agent.store.records(self.id)

    def folds(self) -> list[Folded]:
        """A receipt for each fold: why, what left, and what it cost."""
        return [event for _, _, event in self.events() if isinstance(event, Folded)]

    def cache_misses(self) -> list[CacheMissed]:
        return [event for _, _, event in self.events() if isinstance(event, CacheMissed)]
