"""Things in an agent's `tools` that need the agent itself: its store, or a way to make another like it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from longwatch.actions.record import Recorder
from longwatch.actions.toolbox import Builtin
from longwatch.clock import Clock
from longwatch.engine.effects import Flow
from longwatch.journal.events import Block
from longwatch.journal.store import Store
from longwatch.tools.secrets import Secrets
from longwatch.tools.tool import Tool

if TYPE_CHECKING:
    from longwatch.agent.agent import Agent

Waker = Callable[[Recorder, Any], Flow[bool]]
"""Runs at the start of `send` and `resume`, and says whether it has given the model news."""


@dataclass(frozen=True)
class Host:
    store: Store
    clock: Clock
    secrets: Secrets
    child: Callable[..., "Agent"]  # takes the arguments of Agent, and inherits the rest, the gates included


@dataclass(frozen=True)
class Attached:
    tools: Sequence[Tool] = ()
    builtins: Sequence[tuple[Block, Builtin]] = field(default_factory=list)
    waker: Waker | None = None


class Extension(ABC):
    @abstractmethod
    def attach(self, host: Host) -> Attached: ...
