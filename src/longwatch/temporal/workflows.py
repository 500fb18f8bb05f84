"""The workflows. They hold no work, only when to look at the store again, so a signal has nothing to carry.

Running workflows replay this code: guard any change to the commands that it issues with `workflow.patched`.
"""

import contextlib
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

SESSION, JOB = "longwatch.session", "longwatch.job"
TURN, POLL = "longwatch.turn", "longwatch.poll"
WAKE = "wake"

# A paused worker can swallow a retry with each of its two open polls, and the third must still start within 30 s.
_HEARTBEAT = timedelta(seconds=8)
_RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.5), backoff_coefficient=1)
_LONGEST_ACTIVITY = timedelta(days=30)  # steps and budgets bound a turn, and the heartbeat finds a dead one
_MOST_EVENTS = 100  # far below Temporal's limits, because each workflow task replays them


@dataclass
class Work:
    key: str  # a session's life, or the hash of a job's name
    deadline: float | None = None
    live: bool = False
    is_stuck: bool = False  # the last turn raised, and nothing has woken the session since


@dataclass
class Next:
    seconds: float | None = None  # None: only when woken
    live: bool = False
    is_stuck: bool = False


class _Loop:
    def __init__(self) -> None:
        self._woken = False
        self._deadline: float | None = None

    @workflow.signal(name=WAKE)
    def wake(self, deadline: float | None = None) -> None:
        self._woken, self._deadline = True, deadline or self._deadline

    def _take_signals(self, work: Work) -> None:
        work.deadline, work.is_stuck = self._deadline or work.deadline, work.is_stuck and not self._woken
        self._woken = False

    async def _repeat(self, activity: str, work: Work) -> None:
        while True:
            self._take_signals(work)
            try:
                then: Next = await workflow.execute_activity(
                    activity,
                    work,
                    result_type=Next,
                    start_to_close_timeout=_LONGEST_ACTIVITY,
                    heartbeat_timeout=_HEARTBEAT,
                    retry_policy=_RETRY,
                )
            except ActivityError as error:
                if not (self._woken and isinstance(error.cause, ApplicationError)):
                    raise
                then = Next(0, work.live)  # whoever has signalled since is owed an answer too
            work.live, work.is_stuck = then.live, then.is_stuck
            if then.seconds is None and not self._woken:
                return  # the server refuses this if a signal has come meanwhile
            if then.seconds and not self._woken:
                with contextlib.suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=then.seconds)
            if workflow.info().get_current_history_length() > _MOST_EVENTS:
                self._take_signals(work)
                workflow.continue_as_new(work)  # a run starts with its activity, so no signal is lost


@workflow.defn(name=SESSION)
class SessionWorkflow(_Loop):
    @workflow.run
    async def run(self, work: Work) -> None:
        await self._repeat(TURN, work)


@workflow.defn(name=JOB)
class JobWorkflow(_Loop):
    @workflow.run
    async def run(self, work: Work) -> None:
        await self._repeat(POLL, work)
