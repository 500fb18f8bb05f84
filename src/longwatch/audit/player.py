"""Plays the user's and the tools' parts of one recording, through a real agent, store and SDK client."""

import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import longwatch as lw
from longwatch.audit.bill import Tariff
from longwatch.audit.meter import Meter
from longwatch.audit.recordings import Block, Recording, of_type
from longwatch.audit.report import SessionReport
from longwatch.testing import FakeClock, Simulator

_SESSION = "replay"
# The agent's own bound on a turn, which only a recording with a longer turn raises.
_MAX_STEPS = 1000


def replay_session(recording: Recording, model: str, thinking: bool, context: lw.Context) -> SessionReport:
    meter, clock = Meter(recording, Tariff(model)), FakeClock()
    simulator = Simulator(
        meter.answer,
        summarize=meter.summarize,
        clock=clock,
        thinking=thinking,
        cache_expires=False,
        keep_requests=False,
    )
    player = _Player(recording, meter)
    folds = 0
    with tempfile.TemporaryDirectory(prefix="longwatch-replay-") as folder, simulator, simulator.client() as client:
        try:
            agent = lw.Agent(
                model=model,
                system=recording.system,
                tools=player.tools(),
                client=client,
                store=Path(folder) / "journal.db",
                max_steps=max(_MAX_STEPS, len(recording.steps) + 1),
                context=context,
                clock=clock,
            )
            with closing(agent):
                session = agent.session(_SESSION)
                error = player.play(session)
                folds = len(session.folds())
        except lw.LongwatchError as refusal:
            error = str(refusal)
    report = meter.read()
    report.folds, report.rejected = folds, len(simulator.rejected)
    if error:
        report.error = f"stopped after {report.steps} of {report.recorded_steps} steps: {error}"
    elif simulator.rejected:
        report.error = f"a request was rejected: {simulator.rejected[0].error}"
    return report


class _Player:
    _session: lw.Session

    def __init__(self, recording: Recording, meter: Meter) -> None:
        self._recording = recording
        self._meter = meter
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
            outcome = session.send(steps[start].prompt)
            if outcome.status != "answered":
                return outcome.error.message if outcome.error else f"the turn ended as {outcome.status}"
            if self._meter.read().steps != end:
                return f"the agent's turn did not end at step {end}, as the recorded one did"
        return f"the agent never ran the call {next(iter(self._unused))}" if self._unused else None

    def _run(self, _arguments: dict[str, Any], call: lw.Call) -> Any:
        result = self._unused.pop(call.id, None) or self._last.get(call.id, {"content": "(no recorded result)"})
        if remarks := self._remarks.get(call.id):
            self._session.steer(remarks)
        content = result["content"]
        if result.get("is_error"):
            text = content if isinstance(content, str) else "\n".join(b["text"] for b in of_type("text", content))
            raise lw.ToolError(text)
        return content
