"""`lw.Agent` with default settings, but for its bound on a turn's steps."""

from typing import Any

import anthropic

import longwatch as lw
from peers.contenders.job import DUMMY_KEY, Backend, Job, Turn


class Agent:
    def __init__(self, _variant: str, job: Job, backend: Backend) -> None:
        def tool(definition: dict[str, Any]) -> lw.Tool:
            name = definition["name"]
            return lw.Tool(**definition, run=lambda arguments, _call: backend(name, arguments), read_only=job.read_only)

        self._stream = job.stream
        self._agent = lw.Agent(
            model=job.model,
            system=job.system,
            tools=[tool(definition) for definition in job.tools],
            client=anthropic.Anthropic(base_url=job.url, api_key=DUMMY_KEY),
            store="store/journal.db",
            max_tokens=job.max_tokens,
            max_steps=1_000_000,
        )

    def turn(self, turn: Turn) -> str:
        session = self._agent.session(turn.session)
        outcome: Any
        if turn.text is None:
            outcome = session.resume()
        elif self._stream:
            *_, outcome = session.stream(turn.text)
        else:
            outcome = session.send(turn.text)
        if outcome.error:
            raise RuntimeError(outcome.error.message)
        return str(outcome.text)

    def close(self) -> None:
        self._agent.close()
