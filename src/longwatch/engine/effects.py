"""What a flow can ask its driver for."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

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
    result: Any = None
    error: Exception | None = None
    seconds: float = 0.0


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
