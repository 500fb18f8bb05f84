"""One conversation, which any process can continue."""

import contextlib
import copy
import uuid
from collections import deque
from collections.abc import AsyncGenerator, Generator
from typing import TYPE_CHECKING, Any, cast, get_args

from longwatch.actions.calls import ToolCalled, ToolReturned
from longwatch.actions.handle import Handle
from longwatch.agent.outcome import Outcome
from longwatch.agent.turn import Run
from longwatch.context.content import Content, read_input
from longwatch.context.words import input_priority
from longwatch.engine.drivers import adrive, drive
from longwatch.engine.effects import Discarded
from longwatch.engine.log import Log
from longwatch.engine.observer import Observer
from longwatch.errors import InputError
from longwatch.journal import tree
from longwatch.journal.events import (
    Actor,
    CacheMissed,
    EscalationAsked,
    Folded,
    Form,
    Received,
    Spend,
    Trigger,
)
from longwatch.model.stream import TextDelta, ThinkingDelta
from longwatch.text import clean
from longwatch.traces import otel

if TYPE_CHECKING:
    from longwatch.agent.agent import Agent

StreamEvent = TextDelta | ThinkingDelta | Discarded | ToolCalled | ToolReturned | Outcome
ToolChoice = str | dict[str, Any] | None


class Session(Handle):
    def __init__(self, agent: "Agent", session_id: str, deps: Any, actor: Actor | None) -> None:
        limits = agent.definition.setup.limits(agent.definition.main_spec)
        super().__init__(session_id, agent.store, agent.clock, agent.definition.toolbox, limits.facts_chars)
        self._agent, self._deps, self._actor = agent, deps, actor

    def _message(self, content: Content, priority: int | None, tool_choice: ToolChoice) -> Received:
        if priority not in (None, 1, 2, 3, 4):
            raise InputError(f"priority is 1, 2, 3 or 4, not {priority!r}.")
        blocks = read_input(content)
        choice = self._agent.tool_choice(tool_choice)
        return Received(
            blocks, uuid.uuid4().hex, priority or input_priority(blocks), tool_choice=choice, actor=self._actor
        )

    def _observer(self) -> Observer | None:
        return otel.observe("agent", self._agent.name, self.id)

    def _events(self, message: Received | None, live: bool) -> Generator[StreamEvent, None, None]:
        agent = self._agent
        with self.log() as log:
            flow = Run(log, agent.definition, self._deps, live).flow(message)
            events = drive(flow, agent.client_for(asynchronous=False), agent.clock, self._observer())
            with contextlib.closing(events):
                for event in events:
                    with log.unread():
                        yield cast(StreamEvent, event)

    async def _aevents(self, message: Received | None, live: bool) -> AsyncGenerator[StreamEvent, None]:
        agent = self._agent
        with self.log() as log:
            flow = Run(log, agent.definition, self._deps, live).flow(message)
            events = adrive(flow, agent.client_for(asynchronous=True), agent.clock, self._observer())
            async with contextlib.aclosing(events):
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

    def escalate(self, reason: str, *, form: Form = "hand_off", trigger: Trigger = "no_progress") -> None:
        """Bring in a person from code: hand off, "notify" and go on, or "halt" with everything left as it is."""
        if form not in get_args(Form) or trigger not in get_args(Trigger):
            raise InputError(f"form is one of {get_args(Form)}, and trigger one of {get_args(Trigger)}.")
        self._post(EscalationAsked(clean(reason), trigger, form))
        with self.log() as log:
            flow = Run(log, self._agent.definition, self._deps, live=False).escalate()
            deque(drive(flow, None, self._agent.clock, self._observer()), maxlen=0)

    @property
    def usage(self) -> Spend:
        """Tokens by class and their cost, summaries, failed attempts and subagents included."""
        children = (
            Log(self.store, child, self.clock).refresh().spend for child in tree.descendants(self.store, self.id)
        )
        with self.log() as log:
            return sum(children, copy.copy(log.refresh().spend))

    @property
    def cost_usd(self) -> float | None:
        return self.usage.usd

    @property
    def steps(self) -> int:
        with self.log() as log:
            return log.refresh().steps

    def folds(self) -> list[Folded]:
        """A receipt for each fold: why, what left, and what it cost."""
        return [event for _, _, event in self.events() if isinstance(event, Folded)]

    def cache_misses(self) -> list[CacheMissed]:
        return [event for _, _, event in self.events() if isinstance(event, CacheMissed)]
