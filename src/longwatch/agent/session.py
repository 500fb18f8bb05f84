"""One conversation, which any process can continue."""

import contextlib
import copy
import uuid
from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast, get_args

from longwatch.actions.calls import ToolCalled, ToolReturned
from longwatch.agent.outcome import Outcome
from longwatch.agent.turn import Run
from longwatch.context.content import Content, read_input
from longwatch.context.facts import Facts, make_fact, value_of
from longwatch.context.words import input_priority
from longwatch.engine.drivers import adrive, drive
from longwatch.engine.effects import Discarded
from longwatch.engine.log import Log
from longwatch.errors import DecisionError, InputError
from longwatch.journal.events import (
    Actor,
    CacheMissed,
    EscalationAsked,
    Event,
    Folded,
    Form,
    Item,
    Pinned,
    Received,
    Record,
    Spend,
    Trigger,
    Unpinned,
)
from longwatch.model.stream import TextDelta, ThinkingDelta
from longwatch.model.table import Spec
from longwatch.text import clean
from longwatch.tools.errors import ToolError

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
    def __init__(self, agent: "Agent", session_id: str, deps: Any, actor: Actor | None) -> None:
        self.id = session_id
        self._agent, self._deps, self._actor = agent, deps, actor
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
        return Received(
            blocks, uuid.uuid4().hex, priority or input_priority(blocks), tool_choice=choice, actor=self._actor
        )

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

    @property
    def pending(self) -> list[Item]:
        return self._agent.inbox.items(session_id=self.id)

    def _own(self, item_id: str) -> Item:
        if (item := self._agent.inbox.get(item_id)).session_id != self.id:
            raise DecisionError(f"Item {item_id} belongs to another session.")
        return item

    def approve(
        self, item_id: str, *, by: str = "code", arguments: dict[str, Any] | None = None, note: str = ""
    ) -> Item:
        """The call runs at the next `resume` or `send`. `arguments` changes the ones that it names."""
        item = self._own(item_id)
        if arguments and (tool := self._agent.definition.toolbox.tools.get(item.tool or "")):
            try:  # they are checked again before the call, but a typo should not use up the approval
                tool.check_arguments((item.arguments or {}) | arguments)
            except ToolError as error:
                raise DecisionError(str(error)) from None
        return self._agent.inbox.approve(item.id, by=by, arguments=arguments, note=note)

    def deny(self, item_id: str, *, by: str = "code", note: str = "") -> Item:
        return self._agent.inbox.deny(self._own(item_id).id, by=by, note=note)

    def settle(self, item_id: str, *, happened: bool, by: str = "code", result: Any = None, note: str = "") -> Item:
        """Say what became of an action whose outcome was unknown."""
        return self._agent.inbox.settle(self._own(item_id).id, happened=happened, by=by, result=result, note=note)

    def hand_back(self, item_id: str, *, by: str = "code", resolution: str = "", precedent: bool = False) -> Item:
        return self._agent.inbox.hand_back(self._own(item_id).id, by=by, resolution=resolution, precedent=precedent)

    def escalate(self, reason: str, *, form: Form = "hand_off", trigger: Trigger = "no_progress") -> None:
        """Bring in a person from code: hand off, "notify" and go on, or "halt" with everything left as it is."""
        if form not in get_args(Form) or trigger not in get_args(Trigger):
            raise InputError(f"form is one of {get_args(Form)}, and trigger one of {get_args(Trigger)}.")
        self._post(EscalationAsked(clean(reason), trigger, form))
        with self._log() as log:
            flow = Run(log, self._agent.definition, self._deps, live=False).escalate()
            deque(drive(flow, None, self._agent.clock), maxlen=0)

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

    def _post(self, event: Event) -> None:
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
