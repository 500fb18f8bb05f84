"""Run the user's code under a deadline, from a thread or from an event loop."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import os
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent import futures
from typing import Any

from longwatch.engine.effects import Job
from longwatch.engine.observer import Observer
from longwatch.tools.errors import DeadlinePassed

_IDLE_SECONDS = 30
_running_on: "set[asyncio.Task[Any]]" = set()
_idle: "list[queue.SimpleQueue[Callable[[], None]]]" = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def in_thread(function: Callable[[], Any]) -> "futures.Future[Any]":
    """Not the standard pool, in which a call that hangs takes a slot for good and keeps the process alive."""
    future: futures.Future[Any] = futures.Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()
    try:
        tasks = _idle.pop()
    except IndexError:
        tasks = queue.SimpleQueue()
        threading.Thread(target=_work, args=(tasks,), name="longwatch-job", daemon=True).start()

    def run() -> None:
        try:
            result = context.run(function)
        except BaseException as error:
            _idle.append(tasks)
            future.set_exception(error)
        else:
            _idle.append(tasks)  # first, so that the caller's next job finds this thread free
            future.set_result(result)

    tasks.put(run)
    return future


def _work(tasks: "queue.SimpleQueue[Callable[[], None]]") -> None:
    while True:
        try:
            tasks.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            with contextlib.suppress(ValueError):  # it has just been taken, and a task is on its way
                _idle.remove(tasks)
                return


@functools.cache
def _background_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One loop for all async tools of sync runs, since what they share, such as a pool, is tied to a loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="longwatch-loop", daemon=True).start()
    return loop


def _call(job: Job) -> tuple[Any, Exception | None]:
    """A generator's body is the tool's work too, so it runs here, under the deadline."""
    try:
        if job.check:
            job.check()
        result = job.run()
        if isinstance(result, AsyncIterator) or inspect.isawaitable(result):
            return _awaited(job, result), None
        result = list(result) if isinstance(result, Iterator) else result
    except BaseException as error:
        job.end(None, error)
        if not isinstance(error, Exception):
            raise
        return None, error
    job.end(result, None)
    return result, None


async def _awaited(job: Job, pending: Any) -> Any:
    try:
        result = [item async for item in pending] if isinstance(pending, AsyncIterator) else await pending
    except BaseException as error:
        job.end(None, error)
        raise
    job.end(result, None)
    return result


def _within(observer: Observer | None, job: Job) -> contextlib.AbstractContextManager[None]:
    return observer.within(job) if observer else contextlib.nullcontext()


def _late(job: Job) -> DeadlinePassed:
    return DeadlinePassed(f"The tool did not finish within {job.timeout_seconds:g} s.")


async def _arun(job: Job, observer: Observer | None = None) -> BaseException | None:
    """Returns an exit or interrupt that the tool raised. Raised in a task, it would stop the whole event loop."""
    started = time.monotonic()

    async def work() -> tuple[Any, BaseException | None]:
        try:
            with _within(observer, job):
                result, error = _call(job) if job.is_async else await asyncio.wrap_future(in_thread(lambda: _call(job)))
                return (await result if inspect.isawaitable(result) else result), error
        except asyncio.CancelledError:  # if it was we who cancelled, nobody reads this
            return None, RuntimeError("The tool was cancelled.")
        except BaseException as raised:
            return None, raised

    # Not wait_for, which would wait on for a tool that ignores its cancellation.
    task = asyncio.ensure_future(work())
    job.began = True
    try:
        done, _ = await asyncio.wait([task], timeout=job.timeout_seconds)
    finally:
        if not job.runs_on:
            task.cancel()
        elif not task.done():
            _running_on.add(task)  # the loop itself keeps only a weak reference
            task.add_done_callback(_running_on.discard)
    job.result, error = task.result() if done else (None, _late(job))
    job.seconds = time.monotonic() - started
    if isinstance(error, Exception):
        job.error = error
        return None
    return error


async def arun_jobs(jobs: list[Job], observer: Observer | None = None) -> None:
    runs = [_arun(job, observer) for job in jobs]
    for interrupt in await asyncio.gather(*runs) if len(runs) > 1 else [await runs[0]]:
        if interrupt is not None:
            raise interrupt


def run_jobs(jobs: list[Job], observer: Observer | None = None) -> None:
    started = time.monotonic()

    def timed(job: Job) -> tuple[Any, Exception | None, float]:
        with _within(observer, job):
            return attempt(job)

    def attempt(job: Job) -> tuple[Any, Exception | None, float]:
        result, error = _call(job)
        if inspect.isawaitable(result):
            awaited = Job(lambda: result, True, job.timeout_seconds, job.runs_on)
            interrupt = asyncio.run_coroutine_threadsafe(_arun(awaited), _background_loop(os.getpid())).result()
            if interrupt is not None:
                raise interrupt
            return awaited.result, awaited.error, time.monotonic() - started
        return result, error, time.monotonic() - started

    for job in jobs:
        job.began = True
    threads = [in_thread(functools.partial(timed, job)) if job.timeout_seconds else None for job in jobs]
    for job, thread in zip(jobs, threads, strict=True):
        try:
            left = max(0.0, started + (job.timeout_seconds or 0) - time.monotonic())
            job.result, job.error, job.seconds = thread.result(left) if thread else timed(job)
        except TimeoutError:
            job.error, job.seconds = _late(job), time.monotonic() - started
