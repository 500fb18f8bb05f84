"""What the drivers offer to a tracer, which lives in a higher layer."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from contextlib import AbstractContextManager, aclosing, closing, contextmanager
from typing import Protocol

from longwatch.engine.effects import Effect, Job
from longwatch.model.transport import Http


class Observer(Protocol):
    """Follows one driven flow. It raises nothing of its own."""

    def advance(self, step: Callable[[], Effect | None]) -> Effect | None:
        """Run the flow up to its next effect."""

    def within(self, work: Http | Job) -> AbstractContextManager[None]:
        """Entered on the thread or task that does the work, and never held across a `yield`."""

    def close(self, error: BaseException | None) -> None: ...


@contextmanager
def until_closed(observer: Observer | None) -> Iterator[None]:
    error = None
    try:
        yield
    except BaseException as raised:
        error = raised
        raise
    finally:
        if observer:
            observer.close(error)
        del error  # its traceback holds this frame


def observed(deltas: Iterator[object], observer: Observer, http: Http) -> Generator[object, None, None]:
    with closing(deltas):  # type: ignore[type-var]
        while True:
            with observer.within(http):
                delta = next(deltas, None)
            if delta is None:
                return
            yield delta


async def aobserved(deltas: AsyncIterator[object], observer: Observer, http: Http) -> AsyncGenerator[object, None]:
    async with aclosing(deltas):  # type: ignore[type-var]
        while True:
            with observer.within(http):
                delta = await anext(deltas, None)
            if delta is None:
                return
            yield delta
