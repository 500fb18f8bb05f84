"""What a flow can ask its driver for."""

import contextlib
from collections.abc import Callable, Generator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from longwatch.model.faults import CALL_ERRORS
from longwatch.model.transport import Http

T = TypeVar("T")


@dataclass(frozen=True)
class Sleep:
    seconds: float
    real: bool = False  # waiting for another process, which a test's clock cannot hurry


@dataclass
class Job:
    """A call to the user's code. The driver fills in `result` or `error`."""

    run: Callable[[], Any]
    is_async: bool
    timeout_seconds: float | None
    runs_on: bool = False  # is not cancelled when we stop waiting for it
    check: Callable[[], None] | None = None  # called at the last moment, and raises if it must not start
    result: Any = None
    error: Exception | None = None
    seconds: float = 0.0
    began: bool = False
    ended: "Future[tuple[Any, BaseException | None]]" = field(default_factory=Future)
    """Set when the code really ends, which may be long after its deadline."""

    def end(self, result: Any, error: BaseException | None) -> None:
        self.ended.set_result((result, error))


@dataclass(frozen=True)
class RunJobs:
    jobs: list[Job]  # all at once


@dataclass(frozen=True)
class Show:
    """Something for the caller of `stream`."""

    event: object


@dataclass(frozen=True)
class Discarded:
    """The text and thinking streamed for this reply are void: drop them. Another attempt or the outcome follows."""

    reason: str


Effect = Http | Sleep | RunJobs | Show
Flow = Generator[Effect, None, T]


def relay(flow: Flow[T], instead: Callable[[Effect], Flow[bool]]) -> Flow[T | None]:
    """`yield from`, with each effect put through `instead`. If that returns False, the flow is given up."""
    error: Exception | None = None
    with contextlib.closing(flow):
        while True:
            try:
                effect = flow.throw(error) if error else next(flow)
            except StopIteration as stop:
                result: T = stop.value
                return result
            error = None
            try:
                if not (yield from instead(effect)):
                    return None
            except CALL_ERRORS as raised:
                error = raised
