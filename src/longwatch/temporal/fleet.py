"""The client: it stores what is asked, wakes the workflow, and reads the outcome from the store."""

import asyncio
import contextlib
import datetime
import logging
import os
import uuid
from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Any, Self, TypeVar

from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError

from longwatch.agent.outcome import Outcome
from longwatch.agent.output import Output
from longwatch.agent.session import StreamEvent
from longwatch.batch.inputs import Document
from longwatch.batch.job import Extraction
from longwatch.batch.results import JobReport
from longwatch.context.content import Content, read_input
from longwatch.context.words import input_priority
from longwatch.errors import ConfigError, JobStopped
from longwatch.journal.events import Actor, Received
from longwatch.journal.store import Store, check_session_id
from longwatch.model.stream import TextDelta
from longwatch.temporal import dropped, requests, wakes
from longwatch.temporal.activities import UnknownJob, job_key
from longwatch.temporal.connection import check_task_queue, connect, is_outage, through_outages, wake, workflow_id
from longwatch.temporal.outcomes import Answer, Outcomes
from longwatch.temporal.progress import Progress
from longwatch.temporal.watcher import Watcher, patiently
from longwatch.temporal.workflows import JOB, SESSION
from longwatch.tools.identity import checked_actor

logger = logging.getLogger("longwatch.temporal")

T = TypeVar("T")
Location = str | os.PathLike[str] | Store | None


class Fleet:
    """The workers of one task queue. `output` is the agent's; without it, a typed answer comes as JSON data."""

    def __init__(
        self, client: Client, *, store: Location = None, task_queue: str = "longwatch", output: Any = None
    ) -> None:
        self.client, self.task_queue = client, check_task_queue(task_queue)
        self._output = Output(Any if output is None else output)
        self.store = store if isinstance(store, Store) else Store(store)
        self._watcher = Watcher(self.store)

    @classmethod
    async def connect(
        cls,
        address: str,
        *,
        store: Location = None,
        task_queue: str = "longwatch",
        namespace: str | None = None,
        output: Any = None,
    ) -> Self:
        client = await connect(address, namespace)
        return await asyncio.to_thread(cls, client, store=store, task_queue=task_queue, output=output)

    def session(self, session_id: str, actor: Actor | None = None) -> "FleetSession":
        return FleetSession(self, check_session_id(session_id), checked_actor(actor))

    async def extract(
        self,
        job: Extraction,
        inputs: str | os.PathLike[str] | Iterable[Document] = (),
        *,
        deadline: datetime.datetime | float | None = None,
    ) -> JobReport:
        """`job.run`, on workers that were given the same job. It goes on if this caller leaves."""
        due = job.due(deadline)
        while not await asyncio.to_thread(job.try_add, inputs):
            await asyncio.sleep(0.5)
        before = None
        while True:  # another caller may add inputs just as the workflow ends
            await self._run(job, due)
            report = await patiently(lambda: job.report(missed_deadline=due is not None and job.clock.now() > due))
            if not (report.states.get("queued") or report.states.get("submitted")):
                return report
            if report.states == before:
                raise JobStopped(
                    f"The workers left the job {job.name!r} unfinished. Check that their store is {job.store.db.name}."
                )
            before = report.states

    async def _run(self, job: Extraction, due: float | None) -> None:
        handle = await through_outages(lambda: wake(self.client, self.task_queue, JOB, job_key(job), due))
        try:
            await through_outages(handle.result)
        except WorkflowFailureError as error:
            kind = getattr(error.cause.__cause__, "type", None) or type(error.cause).__name__
            hint = "Give it to each worker, with --job" if kind == UnknownJob.__name__ else "See the worker's log"
            raise JobStopped(f"The job {job.name!r} stopped with {kind}. {hint}.") from None

    def workflow_id(self, job: Extraction) -> str:
        """To find the job in Temporal, which never learns its name."""
        return workflow_id(JOB, job_key(job))


class FleetSession:
    """Its waits have no deadline. Cancelling one, as `asyncio.timeout` does, leaves the work going on."""

    def __init__(self, fleet: Fleet, session_id: str, actor: Actor | None) -> None:
        self.id, self._fleet, self._store, self._actor = session_id, fleet, fleet.store, actor
        self._outcomes = Outcomes(fleet.store, session_id, fleet._output)

    async def post(self, content: Content, message_id: str | None = None) -> str:
        """Store the message and return its id. The same id is stored once, so a call that raised can be repeated."""
        message_id = uuid.uuid4().hex if message_id is None else message_id
        await self._ask(requests.input_id(message_id), lambda: read_input(content))
        return message_id

    async def send(self, content: Content, message_id: str | None = None) -> Outcome:
        return await self.outcome(await self.post(content, message_id))

    async def outcome(self, message_id: str) -> Outcome:
        """Wait for the outcome of this message's own turn."""
        id = requests.input_id(message_id)
        return await self._until(lambda: self._outcomes.of(id))

    async def stream(self, content: Content, message_id: str | None = None) -> AsyncGenerator[StreamEvent, None]:
        """Like `send`, yielding each tool's call and return, then the answer's text whole, and last the outcome."""
        id = requests.input_id(uuid.uuid4().hex if message_id is None else message_id)
        progress = Progress(self._store, self.id, id, await self._ask(id, lambda: read_input(content)))
        async with contextlib.aclosing(self._changes(each_step=True)) as changes:
            async for _ in changes:
                outcome = await self._read(lambda: self._outcomes.of(id))  # first, so that no event is left behind
                for event in await patiently(progress.read):
                    yield event
                if outcome:
                    break
        assert outcome
        if outcome.text:
            yield TextDelta(outcome.text)
        yield outcome

    async def resume(self) -> Outcome:
        """Try a failed turn again. With nothing to do, returns the last outcome."""
        await patiently(lambda: self._store.require(self.id))
        await self._ask(id := uuid.uuid4().hex, None)
        return await self._until(lambda: self._outcomes.of(id))

    async def wait(self) -> Outcome:
        """The latest outcome, once every message has its own and the session no longer waits for a person."""

        def settled() -> Outcome | None:
            last = None if requests.unanswered(self._store, self.id) else self._outcomes.last()
            return last.outcome if last and last.outcome.status not in ("waiting", "handed_off") else None

        return await self._until(settled)

    async def answers(self, after: int = 0) -> AsyncGenerator[Answer, None]:
        """Each outcome whose number is above `after`, and then each new one, without end."""
        while True:
            for answer in await self._until(lambda: self._outcomes.after(after) or None):  # noqa: B023
                after = answer.number
                yield answer

    async def workflow_id(self) -> str:
        """To find the session in Temporal, which never learns the session's own id."""
        life, _ = await self._read(lambda: self._store.head(self.id))
        return workflow_id(SESSION, life)

    async def _ask(self, id: str, read_blocks: Callable[[], list[Any]] | None) -> int:
        fleet = self._fleet

        def add() -> requests.Stored:
            blocks = read_blocks() if read_blocks else None
            message = Received(blocks, id, input_priority(blocks), actor=self._actor) if blocks else None
            return requests.add(self._store, fleet.task_queue, self.id, id, message)

        stored = await asyncio.to_thread(add)
        try:
            await wakes.send(fleet.client, self._store, fleet.task_queue, stored.life, stored.wakes)
        except RPCError as error:
            if not is_outage(error):
                raise ConfigError(f"The message is stored, but Temporal refused to start its turn: {error}") from error
            logger.warning("Temporal is away (%s). The message is stored, and a worker will find it", error.status.name)
        return stored.after_seq

    async def _read(self, read: Callable[[], T]) -> T:
        def checked() -> T:
            self._store.require(self.id)  # it may be erased while we wait
            return read()

        return await patiently(checked)

    def _changes(self, each_step: bool = False) -> AsyncGenerator[None, None]:
        fleet = self._fleet
        return fleet._watcher.changes(self.id, lambda: dropped.watch(fleet.client, self._store, self.id), each_step)

    async def _until(self, read: Callable[[], T | None]) -> T:
        async with contextlib.aclosing(self._changes()) as changes:
            while True:
                await anext(changes)
                if (found := await self._read(read)) is not None:
                    return found
