"""Run the user's code under a deadline, from a thread or from an event loop."""

import asyncio
import contextvars
import functools
import inspect
import os
import threading
import time
from collections.abc import Callable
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
    try:
        return job.run(), None
    except Exception as error:
        return None, error


def _late(job: Job) -> DeadlinePassed:
    return DeadlinePassed(f"The tool did not finish within {job.timeout_seconds:g} s.")


async def _arun(job: Job) -> None:
    started = time.monotonic()

    async def work() -> tuple[Any, Exception | None]:
        result, error = _call(job) if job.is_async else await asyncio.wrap_future(in_thread(lambda: _call(job)))
        try:
            return (await result if inspect.isawaitable(result) else result), error
        except Exception as raised:
            return None, raised

    # Not wait_for, which would wait on for a tool that ignores its cancellation.
    task = asyncio.ensure_future(work())
    try:
        done, _ = await asyncio.wait([task], timeout=job.timeout_seconds)
        job.result, job.error = task.result() if done else (None, _late(job))
    finally:
        task.cancel()
    job.seconds = time.monotonic() - started


async def arun_jobs(jobs: list[Job]) -> None:
    await asyncio.gather(*map(_arun, jobs))


def run_jobs(jobs: list[Job]) -> None:
    started = time.monotonic()

    def timed(job: Job) -> tuple[Any, Exception | None, float]:
        result, error = _call(job)
        if inspect.isawaitable(result):
            awaited = Job(lambda: result, True, job.timeout_seconds)
            asyncio.run_coroutine_threadsafe(_arun(awaited), _background_loop(os.getpid())).result()
            return awaited.result, awaited.error, time.monotonic() - started
        return result, error, time.monotonic() - started

    threads = [in_thread(functools.partial(timed, job)) if job.timeout_seconds else None for job in jobs]
    for job, thread in zip(jobs, threads, strict=True):
        try:
            left = max(0.0, started + (job.timeout_seconds or 0) - time.monotonic())
            job.result, job.error, job.seconds = thread.result(left) if thread else timed(job)
        except TimeoutError:
            job.error, job.seconds = _late(job), time.monotonic() - started
