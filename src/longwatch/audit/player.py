"""Plays the user's and the tools' parts of one recording, through a real agent or middleware, store and SDK."""

import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import anthropic

import longwatch as lw
from longwatch.audit.bill import Tariff
from longwatch.audit.messages import Block, of_type
from longwatch.audit.meter import Meter
from longwatch.audit.recordings import Recording
from longwatch.audit.report import SessionReport
from longwatch.journal.events import Folded
from longwatch.testing import FakeClock, Simulator

Through = Literal["agent", "middleware"]

_SESSION = "replay"
# The agent's own bound on a turn, which only a recording with a longer turn raises.
_MAX_STEPS = 1000
_TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class _Stage:
    recording: Recording
    meter: Meter
    simulator: Simulator
    store: lw.Store
    clock: FakeClock
    model: str
    context: lw.Context

    def pause(self) -> None:
        self.clock.sleep(self.meter.pause())


def replay_session(
    recording: Recording, model: str, thinking: bool, through: Through, context: lw.Context, pause_seconds: float = 0
) -> SessionReport:
    meter, clock = Meter(recording, Tariff(model), pause_seconds), FakeClock()
    simulator = Simulator(
        meter.answer,
        summarize=meter.summarize,
        clock=clock,
        thinking=thinking,
        cache_expires=bool(pause_seconds),
        keep_requests=False,
    )
    with (
        tempfile.TemporaryDirectory(prefix="longwatch-replay-") as folder,
        simulator,
        closing(lw.Store(Path(folder) / "journal.db")) as store,
    ):
        try:
            error = DRIVERS[through](_Stage(recording, meter, simulator, store, clock, model, context))
        except (lw.LongwatchError, anthropic.APIError) as refusal:
            error = str(refusal)
        folds = sum(isinstance(event, Folded) for row in store.sessions() for _, _, event in store.records(row.id))
    report = meter.read()
    report.folds, report.rejected = folds, len(simulator.rejected)
    if error:
        report.error = f"stopped after {report.steps} of {report.recorded_steps} steps: {error}"
    elif simulator.rejected:
        report.error = f"a request was rejected: {simulator.rejected[0].error}"
    return report


def _through_agent(stage: _Stage) -> str | None:
    player = _Player(stage)
    with stage.simulator.client() as client:
        agent = lw.Agent(
            model=stage.model,
            system=stage.recording.system,
            tools=player.tools(),
            client=client,
            store=stage.store,
            max_steps=max(_MAX_STEPS, len(stage.recording.steps) + 1),
            context=stage.context,
            clock=stage.clock,
        )
        with closing(agent):
            return player.play(agent.session(_SESSION))


def _through_middleware(stage: _Stage) -> str | None:
    """The plain loop, unchanged but for the client's one option."""
    recording = stage.recording
    request: dict[str, Any] = {
        "model": stage.model,
        "max_tokens": stage.context.reserve_tokens,
        "cache_control": {"type": "ephemeral"},
        **{name: value for name, value in (("system", recording.system), ("tools", recording.tools)) if value},
    }
    middleware = lw.Middleware(store=stage.store, context=stage.context, clock=stage.clock)
    messages: list[Any] = []
    # Without a timeout of its own, the SDK refuses a large max_tokens unless it streams.
    with stage.simulator.client(middleware=[middleware], timeout=_TIMEOUT_SECONDS) as client:
        for number, step in enumerate(recording.steps, start=1):
            stage.pause()
            messages.append({"role": "user", "content": step.prompt})
            reply = client.messages.create(**request, messages=messages)
            if stage.meter.read().steps != number:
                return f"the reply ended as {reply.stop_reason}, and not as the recorded one did"
            messages.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
    return None


DRIVERS = {"agent": _through_agent, "middleware": _through_middleware}


class _Player:
    _session: lw.Session

    def __init__(self, stage: _Stage) -> None:
        self._recording = recording = stage.recording
        self._meter, self._pause = stage.meter, stage.pause
        self._unused: dict[str, Block] = {}
        self._remarks: dict[str, list[Block]] = {}
        for step in recording.steps:
            if results := of_type("tool_result", step.prompt):
                self._unused |= {result["tool_use_id"]: result for result in results}
                self._remarks[results[-1]["tool_use_id"]] = step.prompt[len(results) :]
        self._last = {result["tool_use_id"]: result for result in of_type("tool_result", recording.ending)}

    def tools(self) -> list[lw.Tool]:
        # The recorded result already shows what the original tool made of its arguments, so all of them pass.
        return [
            lw.Tool(
                name=tool["name"],
                description=tool.get("description", ""),
                input_schema=tool["input_schema"],
                run=self._run,
                validate=lambda arguments: arguments,
            )
            for tool in self._recording.tools
        ]

    def play(self, session: lw.Session) -> str | None:
        """Send each of the user's turns. Returns what stopped the replay, if anything did."""
        self._session = session
        steps = self._recording.steps
        starts = [index for index, step in enumerate(steps) if not of_type("tool_result", step.prompt)]
        for start, end in zip(starts, [*starts[1:], len(steps)], strict=False):
            self._pause()
            outcome = session.send(steps[start].prompt)
            if outcome.status != "answered":
                return outcome.error.message if outcome.error else f"the turn ended as {outcome.status}"
            if self._meter.read().steps != end:
                return f"the agent's turn did not end at step {end}, as the recorded one did"
        return f"the agent never ran the call {next(iter(self._unused))}" if self._unused else None

    def _run(self, _arguments: dict[str, Any], call: lw.Call) -> Any:
        self._pause()
        result = self._unused.pop(call.id, None) or self._last.get(call.id, {"content": "(no recorded result)"})
        if remarks := self._remarks.get(call.id):
            self._session.steer(remarks)
        content = result["content"]
        if result.get("is_error"):
            text = content if isinstance(content, str) else "\n".join(b["text"] for b in of_type("text", content))
            raise lw.ToolError(text)
        return content
