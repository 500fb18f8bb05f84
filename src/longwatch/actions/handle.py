"""What code can do with any session, whoever runs its loop: pin facts, decide its items and read its events."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from longwatch.actions.toolbox import Toolbox
from longwatch.clock import Clock
from longwatch.context.facts import Facts, make_fact, value_of
from longwatch.context.settings import MOST_FACTS_CHARS
from longwatch.engine.log import Log
from longwatch.errors import DecisionError, InputError
from longwatch.journal.events import Event, Item, Pinned, Record, Unpinned
from longwatch.journal.inbox import Inbox
from longwatch.journal.store import Store
from longwatch.tools.errors import ToolError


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


class Handle:
    def __init__(
        self, session_id: str, store: Store, clock: Clock, box: Toolbox, facts_chars: int = MOST_FACTS_CHARS
    ) -> None:
        self.id, self.store, self.clock, self.box = session_id, store, clock, box
        self.inbox = Inbox(store, clock)
        self._facts_chars = facts_chars
        self._resting = store.resting.place(session_id)  # held, so that it lasts as long as this handle

    @contextlib.contextmanager
    def log(self) -> Iterator[Log]:
        """The state left by the last call, or one of its own for a caller that overlaps with another."""
        log = Log.wake(self.store, self.id, self.clock, self._resting)
        yield log
        log.rest(self._resting)

    @property
    def pending(self) -> list[Item]:
        """Its subagents' items too."""
        return self.inbox.items(session_id=self.id)

    def _own(self, item_id: str) -> Item:
        if (item := self.inbox.get(item_id)).session_id not in (self.id, *self.store.owned(self.id)):
            raise DecisionError(f"Item {item_id} belongs to another session.")
        return item

    def approve(
        self, item_id: str, *, by: str = "code", arguments: dict[str, Any] | None = None, note: str = ""
    ) -> Item:
        """The call runs at the next `resume`, `send` or matching guarded call.

        `arguments` changes the ones that it names.
        """
        item = self._own(item_id)
        if arguments and (tool := self.box.tools.get(item.tool or "")):
            try:  # they are checked again before the call, but a typo should not use up the approval
                tool.check_arguments((item.arguments or {}) | arguments)
            except ToolError as error:
                raise DecisionError(str(error)) from None
        return self.inbox.approve(item.id, by=by, arguments=arguments, note=note)

    def deny(self, item_id: str, *, by: str = "code", note: str = "") -> Item:
        return self.inbox.deny(self._own(item_id).id, by=by, note=note)

    def settle(self, item_id: str, *, happened: bool, by: str = "code", result: Any = None, note: str = "") -> Item:
        """Say what became of an action whose outcome was unknown."""
        return self.inbox.settle(self._own(item_id).id, happened=happened, by=by, result=result, note=note)

    def hand_back(self, item_id: str, *, by: str = "code", resolution: str = "", precedent: bool = False) -> Item:
        return self.inbox.hand_back(self._own(item_id).id, by=by, resolution=resolution, precedent=precedent)

    def pin(self, entity: str = "", /, **values: Any) -> None:
        """Keep exact values in view. Name an entity, such as "order 8891", to keep like facts apart."""
        now = self.clock.now()
        event = Pinned([make_fact(entity, name, value, "code", now) for name, value in values.items()])
        facts = self.current_facts()
        facts.pin(event.facts)
        limit = self._facts_chars
        if facts.chars_from_code() > limit:
            raise InputError(f"Pinned facts would pass {limit:,} characters. Unpin some, or pin less.")
        self._post(event)

    def unpin(self, *names: str, entity: str = "") -> None:
        """Withdraw these facts, or all of an entity's when no name is given."""
        held = [key for key in self.current_facts().current if key[0] == entity]
        if keys := [key for key in held if key[1] in names or (entity and not names)]:
            self._post(Unpinned(keys))

    def _post(self, event: Event) -> None:
        self.store.post(self.id, event, self.clock.now())

    def current_facts(self) -> Facts:
        # Mail first: what the writer takes in meanwhile is then seen twice, which is harmless, and not missed.
        mail = self.store.mail(self.id)
        with self.log() as log:
            facts = Facts(copy.copy(log.refresh().facts.current))
        for _, event in mail:
            if isinstance(event, Pinned):
                facts.pin(event.facts)
            elif isinstance(event, Unpinned):
                facts.unpin(event.keys, event.reason)
        return facts

    @property
    def facts(self) -> list[PinnedFact]:
        return [
            PinnedFact(f.entity, f.name, value_of(f), f.source, f.at) for f in self.current_facts().current.values()
        ]

    def events(self) -> Iterator[Record]:
        return self.store.records(self.id)
