"""A worker: Temporal's own, with our workflows and activities, beside the relay of wake-ups."""

import asyncio
import logging
import re
from collections.abc import Sequence
from datetime import timedelta

from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from longwatch.agent.agent import Agent
from longwatch.batch.job import Extraction
from longwatch.errors import ConfigError
from longwatch.temporal import wakes
from longwatch.temporal.activities import BEAT_SECONDS, Jobs, OnOutcome, Sessions
from longwatch.temporal.connection import check_task_queue
from longwatch.temporal.workflows import JobWorkflow, SessionWorkflow

logger = logging.getLogger("longwatch.temporal")


async def run_worker(
    client: Client,
    agent: Agent | None = None,
    *,
    jobs: Sequence[Extraction] = (),
    task_queue: str = "longwatch",
    concurrency: int = 100,
    drain_seconds: float = 25.0,
    on_outcome: OnOutcome | None = None,
    stop: asyncio.Event | None = None,
) -> None:
    """Work until `stop` is set or this is cancelled. Turns then get `drain_seconds`, and the rest go on elsewhere."""
    if not (agent or jobs):
        raise ConfigError("A worker needs an agent or a job.")
    if concurrency < 1 or drain_seconds < 0:
        raise ConfigError("concurrency must be at least 1, and drain_seconds at least 0.")
    worker = Worker(
        client,
        task_queue=check_task_queue(task_queue),
        workflows=[SessionWorkflow, JobWorkflow],
        # Temporal retries an activity that a worker lacks, so a turn waits for one that has the agent.
        activities=[Jobs(jobs).poll, *([Sessions(agent, on_outcome, drain_seconds).turn] if agent else [])],
        workflow_runner=UnsandboxedWorkflowRunner(),  # they run none of the user's code
        max_cached_workflows=0,  # so that no workflow sticks to a worker that has died
        max_concurrent_activities=concurrency,
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),  # see the heartbeat in workflows.py
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        max_heartbeat_throttle_interval=timedelta(seconds=2 * BEAT_SECONDS),
        graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
    )
    running = asyncio.create_task(worker.run())
    beside = [asyncio.create_task(_until(stop or asyncio.Event()))]
    if agent:
        agent.definition.notices.deliver_later()  # those that a crash has left
        beside.append(asyncio.create_task(wakes.relay(client, agent.store, task_queue)))
    logger.info("Working on the task queue %s", task_queue)
    try:
        await asyncio.wait([running, *beside], return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in beside:
            task.cancel()
        if not running.done():
            logger.info("Draining for up to %g s", drain_seconds)
            await worker.shutdown()
    try:
        await running
    except RuntimeError as error:
        cause = re.sub(r'Status \{ code: \w+, message: "([^"]*)".*', r"\1", str(error))  # without gRPC's raw bytes
        raise ConfigError(f"Temporal cannot use this worker: {cause}") from error


async def _until(stop: asyncio.Event) -> None:
    await stop.wait()
