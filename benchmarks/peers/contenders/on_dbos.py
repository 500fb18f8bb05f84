"""pydantic-ai made durable by DBOS on SQLite: a workflow for each turn, and a step for each request and tool call."""

import asyncio
from typing import Any

from dbos import DBOS, SetWorkflowID  # type: ignore[import-not-found]
from pydantic_ai.durable_exec.dbos import DBOSDurability

from peers.contenders.job import Backend, Job, Turn
from peers.contenders.on_pydantic import UNLIMITED, build


class Agent:
    def __init__(self, _variant: str, job: Job, backend: Backend) -> None:
        DBOS(
            config={
                "name": "benchmark",
                "application_version": "1",
                "system_database_url": "sqlite:///store/dbos.db",
                "enable_otlp": False,
            }
        )
        # A handler of events is how a durable run streams.
        durability = DBOSDurability(event_stream_handler=_drain if job.stream else None)
        step = DBOS.step(name="tool")(lambda name, arguments: backend(name, arguments))
        agent = build(job, step, [durability])

        async def run(text: str, history: list[Any]) -> tuple[str, list[Any]]:
            result = await agent.run(text, message_history=history, usage_limits=UNLIMITED)
            return result.output, result.all_messages()

        self._workflow = DBOS.workflow(name="turn")(run)
        self._runner = asyncio.Runner()
        self._session, self._turns = "", 0
        self._history: list[Any] = []
        DBOS.launch()  # This also recovers the workflows that a crash interrupted.

    def turn(self, turn: Turn) -> str:
        if turn.session != self._session:
            self._session, self._turns, self._history = turn.session, 0, []
        self._turns += 1
        answer, self._history = self._runner.run(self._run(f"{turn.session}-{self._turns}", turn.text))
        return str(answer)

    async def _run(self, workflow_id: str, text: str | None) -> Any:
        if text is None:
            return await (await DBOS.retrieve_workflow_async(workflow_id)).get_result()
        with SetWorkflowID(workflow_id):
            return await self._workflow(text, self._history)

    def close(self) -> None:
        DBOS.destroy()


async def _drain(_context: Any, events: Any) -> None:
    async for _ in events:
        pass
