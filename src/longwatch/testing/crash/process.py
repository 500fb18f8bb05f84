"""One process's share of a scenario: from the start or from a crash, to the end or to its own death."""

import multiprocessing
import os
import pickle
import signal
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from longwatch.errors import ConfigError
from longwatch.journal.events import Actor, Received
from longwatch.journal.sqlite import Sqlite
from longwatch.testing.simulator import Simulator
from longwatch.testing.simulator.script import Responder

from .writes import Side, watch_writes

if TYPE_CHECKING:
    from longwatch import Agent, Outcome, Session

Build = Callable[[Any, Path], "Agent"]
Step = str | Callable[["Session"], object]


@dataclass(frozen=True)
class Scenario:
    build: Build
    steps: Sequence[Step]
    model: Responder
    actor: Actor | None
    timeout_seconds: float


@dataclass
class Ending:
    step: int = 0
    acting: bool = False  # inside a step that is a function
    writes: list[str] = field(default_factory=list)
    killed: bool = False
    pending: list[tuple[str, str]] = field(default_factory=list)  # (kind and tool, reason)
    error: str | None = None


def run(scenario: Scenario, folder: Path, kill: tuple[int, Side] | None = None, crash: Ending | None = None) -> Ending:
    """Play the scenario in a forked process, which dies at `kill` or carries on from `crash`."""
    note = folder.with_suffix(".ending")
    note.unlink(missing_ok=True)
    folder.mkdir(exist_ok=True)
    process = multiprocessing.get_context("fork").Process(target=_Player(scenario, folder, note, kill, crash).main)
    process.start()
    try:
        process.join(scenario.timeout_seconds)
        code = process.exitcode
    finally:
        process.kill()
        process.join()
        process.close()
    if note.exists():
        ending: Ending = pickle.loads(note.read_bytes())
        return ending
    if code is None:
        return Ending(error=f"The process had not ended after {scenario.timeout_seconds:g} seconds.")
    return Ending(error=f"The process ended by itself, with exit code {code}.")


class _Player:
    def __init__(
        self, scenario: Scenario, folder: Path, note: Path, kill: tuple[int, Side] | None, crash: Ending | None
    ) -> None:
        self.scenario, self.folder, self.note, self.kill, self.crash = scenario, folder, note, kill, crash
        self.ending = Ending()

    def main(self) -> None:
        os.environ["LONGWATCH_STORE"] = str(self.folder / "journal.db")
        try:
            # The simulator lives here, so that the process that forks has no threads.
            with (
                Simulator(self.scenario.model) as simulator,
                self.scenario.build(simulator.client(), self.folder) as agent,
            ):
                self._play(agent)
        except BaseException:
            self.ending.error = traceback.format_exc()
        self._leave_note()
        os._exit(0)  # a tool's thread may still be running

    def _leave_note(self) -> None:
        self.note.write_bytes(pickle.dumps(self.ending))

    def _on_write(self, side: Side, what: str) -> None:
        if side == "before":
            self.ending.writes.append(what)
        if self.kill == (len(self.ending.writes), side):
            self.ending.killed = True
            self._leave_note()
            os.kill(os.getpid(), signal.SIGKILL)

    def _play(self, agent: "Agent") -> None:
        db = agent.store.db
        if not (isinstance(db, Sqlite) and Path(db.identity).is_relative_to(self.folder)):
            raise ConfigError("The agent's store must be in the folder given to build, so that each run starts empty.")
        watch_writes(db, self._on_write)
        session = agent.session("crash-test", actor=self.scenario.actor)
        steps, crash, ending = self.scenario.steps, self.crash, self.ending

        def advance(message: str | None = None) -> "Outcome":
            return session.resume() if message is None else session.send(message)

        for index in range(crash.step if crash else 0, len(steps)):
            ending.step, step = index, steps[index]
            interrupted = crash is not None and crash.step == ending.step
            if isinstance(step, str):
                sent = sum(isinstance(earlier, str) for earlier in steps[: ending.step])
                outcome = advance(None if interrupted and _messages_stored(agent, session) > sent else step)
            else:
                if not interrupted or (crash and crash.acting):
                    ending.acting = True
                    step(session)
                    ending.acting = False
                outcome = advance()
            if outcome.error and outcome.error.reason != "nothing_to_resume":
                ending.error = f"Step {ending.step + 1} failed: {outcome.error.message} ({outcome.error.reason})"
                return
        ending.pending = [(f"{item.kind} {item.tool or ''}".strip(), item.reason) for item in session.pending]


def _messages_stored(agent: "Agent", session: "Session") -> int:
    events = [*(record.event for record in session.events()), *(mail.event for mail in agent.store.mail(session.id))]
    return sum(isinstance(event, Received) and not event.steering for event in events)
