"""What the harness asks of a contender's process, and what a contender must offer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

DUMMY_KEY = "dummy"
# The simulator answers a prompt that starts with this by its stand-in summary, so each peer's own prompt gets it.
SUMMARY_MARK = "<longwatch:summarize>\n"

# Runs a tool, given its name and arguments.
Backend = Callable[[str, dict[str, Any]], str]


class RecordedError(Exception):
    """The recorded result was an error. Each contender reports it to the model in its own way."""


@dataclass(frozen=True)
class Turn:
    session: str
    # None resumes the session after a crash.
    text: str | None


@dataclass(frozen=True)
class Job:
    url: str
    model: str
    tools: list[dict[str, Any]]
    turns: list[Turn]
    backend: Literal["in_order", "recorded", "refund", "refund_then_die", "huge", "hang"]
    system: str = ""
    max_tokens: int = 4096
    stream: bool = False
    read_only: bool = True
    cap_seconds: float = 600
    # Unlike the clock, this stops a run at the same step on a busy machine as on an idle one.
    cap_cpu_seconds: float = 600
    # The JSON lines that the backend answers from.
    results: str = ""


@dataclass(frozen=True)
class Ending:
    """How a turn ended. The totals are the process's so far."""

    answer: str | None
    error: str | None
    seconds: float
    total_cpu_seconds: float
    total_calls: int


@dataclass
class Result:
    endings: list[Ending] = field(default_factory=list)
    # The last ending is that of the turn which the time cap interrupted.
    capped: bool = False
    peak_memory_mb: float = 0


class Agent(Protocol):
    """Built from a variant's name, a job and a backend. It keeps its store in the folder `store`."""

    def turn(self, turn: Turn) -> str: ...

    def close(self) -> None: ...
