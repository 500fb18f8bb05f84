"""Carry out a flow, with or without an event loop. Both yield what the flow shows."""

import asyncio
import contextlib
import contextvars
import time
from collections.abc import AsyncGenerator, AsyncIterator, Generator

from longwatch.clock import Clock
from longwatch.engine.effects import Effect, Flow, RunJobs, Show, Sleep
from longwatch.engine.jobs import arun_jobs, in_thread, run_jobs
from longwatch.engine.observer import Observer, aobserved, observed, until_closed
from longwatch.model.faults import CALL_ERRORS
from longwatch.model.transport import Client, Http, aperform, is_async, perform


def _advance(flow: Flow[None], error: Exception | None, observer: Observer | None = None) -> Effect | None:
    if observer:
        return observer.advance(lambda: _advance(flow, error))
    try:
        return flow.throw(error) if error else next(flow)
    except StopIteration:
        return None


def drive(
    flow: Flow[None], client: Client, clock: Clock, observer: Observer | None = None
) -> Generator[object, None, None]:
    error = None
    with until_closed(observer), contextlib.closing(flow):
        while effect := _advance(flow, error, observer):
            error = None
            match effect:
                case Http():
                    deltas = perform(client, effect)
                    try:
                        yield from observed(deltas, observer, effect) if observer else deltas
                    except CALL_ERRORS as raised:
                        error = raised
                case RunJobs():
                    run_jobs(effect.jobs, observer)
                case Sleep():
                    (time if effect.real else clock).sleep(effect.seconds)
                case Show():
                    yield effect.event


async def adrive(
    flow: Flow[None], client: Client, clock: Clock, observer: Observer | None = None
) -> AsyncGenerator[object, None]:
    error = None
    with until_closed(observer), contextlib.closing(flow):
        while effect := await _advance_off_loop(flow, error, observer):
            error = None
            match effect:
                case Http():
                    deltas = aperform(client, effect) if is_async(client) else _perform_off_loop(client, effect)
                    deltas = aobserved(deltas, observer, effect) if observer else deltas
                    try:
                        async with contextlib.aclosing(deltas):  # type: ignore[type-var]
                            async for delta in deltas:
                                yield delta
                    except CALL_ERRORS as raised:
                        error = raised
                case RunJobs():
                    await arun_jobs(effect.jobs, observer)
                case Sleep():
                    await (asyncio.sleep if effect.real else clock.asleep)(effect.seconds)
                case Show():
                    yield effect.event


async def _advance_off_loop(flow: Flow[None], error: Exception | None, observer: Observer | None) -> Effect | None:
    """Between effects a flow commits to the store, which would stall every other task on the loop."""
    run = contextvars.copy_context().run
    step = asyncio.get_running_loop().run_in_executor(None, run, _advance, flow, error, observer)
    try:
        return await asyncio.shield(step)
    except asyncio.CancelledError:
        while not step.done():  # the flow cannot be closed, and its lock freed, while it is running
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([step])
        raise


async def _perform_off_loop(client: Client, http: Http) -> AsyncIterator[object]:
    deltas = perform(client, http)
    while delta := await asyncio.wrap_future(in_thread(lambda: next(deltas, None))):
        yield delta
