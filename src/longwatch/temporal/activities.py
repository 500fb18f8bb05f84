"""The activities. An error's text may quote a customer, so Temporal is told only its type."""

import asyncio
import contextlib
import functools
import inspect
import logging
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


class UnknownJob(ConfigError):
    pass


def is_passing(error: BaseException) -> bool:
    return isinstance(error, StoreError) and not isinstance(error, StoreDamaged)


def job_key(job: Extraction) -> str:
    return digest(job.name)[:32]


class Sessions:
    def __init__(self, agent: Agent, on_outcome: OnOutcome | None) -> None:
        self._agent, self._on_outcome = agent, on_outcome

    @activity.defn(name=TURN)
    async def turn(self, work: Work) -> Next:
        return await _attended(self._turn(work.key))

    async def _turn(self, life: str) -> Next:
        agent = self._agent
        sql = "SELECT id FROM sessions WHERE life = ? AND task_queue IS NOT NULL"
        if not (found := await asyncio.to_thread(agent.store.db.run, sql, (life,))):
            logger.warning("No session %s in %s: it was erased, or is in another store", life, agent.store.db.name)
            return Next()
        [(session,)] = found
        turn = Turn(agent, session, bool(self._on_outcome))
        try:
            client, observer = agent.client_for(asynchronous=True), otel.observe("agent", agent.name, session)
            async for _ in adrive(turn.flow(None), client, agent.clock, observer):
                pass
        except Exception as error:
            if not is_passing(error):
                await asyncio.to_thread(turn.give_up, error)
                await self._call_back(agent, session)
            raise
        if await self._call_back(agent, session):
            return Next(turn.seconds)
        return Next(_CALLBACK_RETRY_SECONDS if turn.seconds is None else min(turn.seconds, _CALLBACK_RETRY_SECONDS))

    async def _call_back(self, agent: Agent, session: str) -> bool:
        """In order, and at least once. False if some are left."""
        if not (callback := self._on_outcome):
            return True
        outcomes = Outcomes(agent.store, session, agent.definition.output)
        for answer in await asyncio.to_thread(outcomes.unsent):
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


async def _attended(work: Coroutine[Any, Any, Next]) -> Next:
    task = asyncio.create_task(work)
    await _beat_until_done(task)
    if (error := task.exception()) is None:
        return task.result()
    kind, quiet = type(error).__name__, ApplicationErrorCategory.BENIGN  # or the SDK would log it a second time
    if is_passing(error):
        logger.warning("%s will be tried again: %s", activity.info().workflow_id, error)
        raise ApplicationError("It will be tried again.", type=kind, next_retry_delay=_STORE_RETRY, category=quiet)
    logger.error("%s cannot go on", activity.info().workflow_id, exc_info=error)
    raise ApplicationError("It cannot go on. See the worker's log.", type=kind, non_retryable=True)


async def _beat_until_done(task: "asyncio.Task[Next]") -> None:
    """When Temporal has only lost sight of us, the work goes on.

    Stopping it could leave an effect's outcome unknown, and the attempt that replaces it waits for the lease anyway.
    """
    is_given_up = False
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
        if is_given_up and activity.is_worker_shutdown():
            break
    if not task.done():
        task.cancel()
        with contextlib.suppress(Exception):
            await task
        raise asyncio.CancelledError
