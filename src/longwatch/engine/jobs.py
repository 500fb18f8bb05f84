"""Run the user's code under a deadline, from a thread or from an event loop."""

import asyncio
import contextvars
import functools
import inspect
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent import futures
from typing import Any

from longwatch.engine.effects import Job
from longwatch.tools.errors import DeadlinePassed


def in_thread(function: Callable[[], Any]) -> "futures.Future[Any]":
    """A thread of its own, not a pool's: one that hangs must neither take a slot nor keep the process alive."""
    future: futures.Future[Any] = futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="longwatch-job", daemon=True).start()
    return future


@functools.cache
def _background_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One loop for all async tools of sync runs, since what they share, such as a pool, is tied to a loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="longwatch-loop", daemon=True).start()
    return loop


def _call(job: Job) -> tuple[Any, Exception | None]:
    """A generator's body is the tool's work too, so it runs here, under the deadline."""
    try:
        result = job.run()
        if isinstance(result, AsyncIterator):
            return _collect(result), None
        return list(result) if isinstance(result, Iterator) else result, None
    except Exception as error:
        return None, error


async def _collect(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]


def _late(job: Job) -> DeadlinePassed:
    return DeadlinePassed(f"The tool did not finish within {job.timeout_seconds:g} s.")


async def _arun(job: Job) -> BaseException | None:
    """Returns an exit or interrupt that the tool raised. Raised in a task, it would stop the whole event loop."""
    started = time.monotonic()

    async def work() -> tuple[Any, BaseException | None]:
        try:
            result, error = _call(job) if job.is_async else await asyncio.wrap_future(in_thread(lambda: _call(job)))
            return (await result if inspect.isawaitable(result) else result), error
        except asyncio.CancelledError:  # if it was we who cancelled, nobody reads this
            return None, RuntimeError("The tool was cancelled.")
        except BaseException as raised:
            return None, raised

    # Not wait_for, which would wait on for a tool that ignores its cancellation.
    task = asyncio.ensure_future(work())
    try:
        done, _ = await asyncio.wait([task], timeout=job.timeout_seconds)
    finally:
        task.cancel()
    job.result, error = task.result() if done else (None, _late(job))
    job.seconds = time.monotonic() - started
    if isinstance(error, Exception):
        job.error = error
        return None
    return error


async def arun_jobs(jobs: list[Job]) -> None:
    for interrupt in await asyncio.gather(*map(_arun, jobs)):
        if interrupt is not None:
            raise interrupt


def run_jobs(jobs: list[Job]) -> None:
    started = time.monotonic()

    def timed(job: Job) -> tuple[Any, Exception | None, float]:
        result, error = _call(job)
        if inspect.isawaitable(result):
            awaited = Job(lambda: result, True, job.timeout_seconds)
            interrupt = asyncio.run_coroutine_threadsafe(_arun(awaited), _background_loop(os.getpid())).result()
            if interrupt is not None:
                raise interrupt
            return awaited.result, awaited.error, time.monotonic() - started
        return result, error, time.monotonic() - started

    threads = [in_thread(functools.partial(timed, job)) if job.timeout_seconds else None for job in jobs]
    for job, thread in zip(jobs, threads, strict=True):
        try:
            left = max(0.0, started + (job.timeout_seconds or 0) - time.monotonic())
            job.result, job.error, job.seconds = thread.result(left) if thread else timed(job)
        except TimeoutError:
            job.error, job.seconds = _late(job), time.monotonic() - started
