"""The activities. An error's text may quote a customer, so Temporal is told only its type."""

import asyncio
import contextlib
import functools
import inspect
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from longwatch.agent.agent import Agent
from longwatch.batch.job import Extraction
from longwatch.engine.drivers import adrive
from longwatch.engine.effects import Job
from longwatch.engine.jobs import arun_jobs, in_thread
from longwatch.errors import ConfigError, StoreDamaged, StoreError
from longwatch.journal.ledger import digest
from longwatch.temporal.outcomes import Answer, Outcomes
from longwatch.temporal.turn import Turn
from longwatch.temporal.workflows import POLL, TURN, Next, Work
from longwatch.traces import otel

logger = logging.getLogger("longwatch.temporal")

OnOutcome = Callable[[Answer], Any]

BEAT_SECONDS = 1.0
_STORE_RETRY = timedelta(seconds=2)
_CALLBACK_SECONDS, _CALLBACK_RETRY_SECONDS = 20.0, 10.0
_MISSING_ATTEMPTS = 4


class _NotHere(StoreError):
    """The next attempt may go to a worker whose store has the session."""


class UnknownJob(ConfigError):
    pass


def is_passing(error: BaseException) -> bool:
    return isinstance(error, StoreError) and not isinstance(error, StoreDamaged)


def job_key(job: Extraction) -> str:
    return digest(job.name)


class Sessions:
    def __init__(self, agent: Agent, on_outcome: OnOutcome | None, drain_seconds: float) -> None:
        self._agent, self._on_outcome, self._drain_seconds = agent, on_outcome, drain_seconds

    @activity.defn(name=TURN)
    async def turn(self, work: Work) -> Next:
        return await _attended(self._turn(work), self._drain_seconds)

    async def _turn(self, work: Work) -> Next:
        agent = self._agent
        sql = "SELECT id FROM sessions WHERE life = ? AND task_queue IS NOT NULL"
        if not (found := await asyncio.to_thread(agent.store.db.run, sql, (work.key,))):
            missing = f"No session {work.key} in {agent.store.db.name}: it was erased, or is in another store"
            if activity.info().attempt < _MISSING_ATTEMPTS:
                raise _NotHere(missing)
            logger.warning("%s", missing)
            return Next()
        [(session,)] = found
        turn, failure = Turn(agent, session, bool(self._on_outcome)), None
        try:
            if not work.is_stuck:  # a timer alone must not repeat a turn that raises, which may cost money
                client, observer = agent.client_for(asynchronous=True), otel.observe("agent", agent.name, session)
                async for _ in adrive(turn.flow(None), client, agent.clock, observer):
                    pass
        except Exception as error:
            if is_passing(error):
                raise
            await asyncio.to_thread(turn.give_up, failure := error)
        is_delivered = await self._call_back(agent, session)
        if is_stuck := work.is_stuck or failure is not None:
            await asyncio.to_thread(turn.keep_deadlines)
        waits = (turn.seconds, None if is_delivered else _CALLBACK_RETRY_SECONDS)
        seconds = min((wait for wait in waits if wait is not None), default=None)
        if failure is not None:
            if seconds is None:
                raise failure
            _log_failure(failure)  # failing the workflow would take its timer away
        return Next(seconds, is_stuck=is_stuck)

    async def _call_back(self, agent: Agent, session: str) -> bool:
        """In order, and at least once. False if some are left."""
        if not (callback := self._on_outcome):
            return True
        outcomes = Outcomes(agent.store, session, agent.definition.output)
        try:
            unsent = await asyncio.to_thread(outcomes.unsent)
        except Exception as error:  # such as after a deploy that changed `output`; later messages still need turns
            if is_passing(error):
                raise
            logger.error("An answer cannot be read for on_outcome, and will be tried again", exc_info=error)
            return False
        for answer in unsent:
            job = Job(functools.partial(callback, answer), inspect.iscoroutinefunction(callback), _CALLBACK_SECONDS)
            await arun_jobs([job])
            if job.error is not None:
                logger.warning("on_outcome failed with %s, and will be called again", type(job.error).__name__)
                return False
            await asyncio.to_thread(outcomes.sent, answer.number)
        return True


class Jobs:
    def __init__(self, jobs: Sequence[Extraction]) -> None:
        self._jobs = {job_key(job): job for job in jobs}

    @activity.defn(name=POLL)
    async def poll(self, work: Work) -> Next:
        return await _attended(self._poll(work))

    async def _poll(self, work: Work) -> Next:
        if not (job := self._jobs.get(work.key)):
            raise UnknownJob("This worker was not given the job. Name it with --job.")
        pause = await asyncio.wrap_future(in_thread(lambda: job.advance(work.deadline, work.live)))
        return Next(*pause) if pause else Next()


async def _attended(work: Coroutine[Any, Any, Next], drain_seconds: float = 0.0) -> Next:
    task = asyncio.create_task(work)
    await _beat_until_done(task, drain_seconds)
    if (error := task.exception()) is None:
        return task.result()
    kind, quiet = type(error).__name__, ApplicationErrorCategory.BENIGN  # or the SDK would log it a second time
    if is_passing(error):
        logger.warning("%s will be tried again: %s", activity.info().workflow_id, error)
        delay = None if isinstance(error, _NotHere) else _STORE_RETRY
        raise ApplicationError("It will be tried again.", type=kind, next_retry_delay=delay, category=quiet)
    _log_failure(error)
    raise ApplicationError("It cannot go on. See the worker's log.", type=kind, non_retryable=True)


def _log_failure(error: BaseException) -> None:
    logger.error("%s cannot go on", activity.info().workflow_id, exc_info=error)


async def _beat_until_done(task: "asyncio.Task[Next]", drain_seconds: float) -> None:
    """When Temporal has only lost sight of us, the work goes on.

    Stopping it could leave an effect's outcome unknown, and the attempt that replaces it waits for the lease anyway.
    """
    is_given_up, drained_at = False, None
    while not task.done():
        try:
            if not is_given_up:
                activity.heartbeat()
            await asyncio.wait([task], timeout=BEAT_SECONDS)
        except asyncio.CancelledError:
            details = activity.cancellation_details()
            if not (details and (details.timed_out or details.not_found)) or is_given_up:
                break
            is_given_up = True
        if activity.is_worker_shutdown():
            drained_at = drained_at or time.monotonic() + drain_seconds
            if is_given_up and time.monotonic() >= drained_at:  # Temporal cancels an activity only once
                break
    if not task.done():
        task.cancel()
        with contextlib.suppress(Exception):
            await task
        raise asyncio.CancelledError
