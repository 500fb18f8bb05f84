"""The crash test itself."""

import copy
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

import longwatch as lw
from longwatch.errors import ConfigError
from longwatch.journal.events import Actor
from longwatch.testing.simulator import Fault, Reply, Request, Simulator, call
from longwatch.testing.simulator.script import Responder, Turn

from .process import Build, Ending, Scenario, Step, run
from .report import CrashReport, KillPoint
from .writes import Side


def crash_test(
    build: Build,
    steps: Sequence[Step],
    *,
    model: Sequence[Turn] | Responder,
    effects: Callable[[Path], Iterable[Any]],
    actor: Actor | None = None,
    timeout_seconds: float = 60,
) -> CrashReport:
    """Run `steps` undisturbed, then once for each side of each journal write: killed there, and resumed.

    `build(client, folder)` makes the agent, with its store and its backend's state in the folder.
    `effects(folder)` reads what that backend did. See docs/testing.md.
    """
    if not hasattr(os, "fork"):
        raise ConfigError("crash_test needs fork and SIGKILL, which this system lacks.")
    if isinstance(steps, str) or not steps or not all(isinstance(step, str) or callable(step) for step in steps):
        raise ConfigError("steps is a list of the customer's messages and of functions of the session.")
    if isinstance(model, str):
        raise ConfigError("model is a list of turns, or a function of the request.")
    scenario = Scenario(build, steps, model if callable(model) else _by_position(model), actor, timeout_seconds)

    def read(folder: Path) -> list[Any]:
        try:
            return copy.deepcopy(list(effects(folder)))
        except FileNotFoundError:  # a log that nothing has written to
            return []

    _warm_up()
    with tempfile.TemporaryDirectory(prefix="longwatch-crash-") as root:
        # One path for every run, since effects may mention it.
        folder = Path(root).resolve() / "run"
        calm = run(scenario, folder)
        if calm.error:
            raise ConfigError(f"The undisturbed run failed. {calm.error}")
        if not (expected := read(folder)):
            raise ConfigError("The undisturbed run had no effects, so there is nothing to compare.")
        points = []
        for write, what in enumerate(calm.writes, start=1):
            for side in get_args(Side):
                shutil.rmtree(folder)
                ending = _crash_and_resume(scenario, folder, write, side)
                found = read(folder)
                extra, missing = _without(found, expected), _without(expected, found)
                waiting, lost, error = _new_items(ending, calm), _new_items(calm, ending), ending.error
                if lost and not (waiting or error):
                    error = f"Only the undisturbed run left this for a person: {'; '.join(lost)}"
                points.append(KillPoint(write, side, what, extra, missing, waiting, error))
    return CrashReport(expected, points)


def _crash_and_resume(scenario: Scenario, folder: Path, write: int, side: Side) -> Ending:
    crash = run(scenario, folder, kill=(write, side))
    if crash.killed:
        return run(scenario, folder, crash=crash)
    crash.error = crash.error or "The run ended before this write: the scenario differs from run to run."
    return crash


def _without(items: list[Any], others: list[Any]) -> list[Any]:
    left = list(items)
    for other in others:
        if other in left:
            left.remove(other)
    return left


def _new_items(ending: Ending, other: Ending) -> list[str]:
    reasons = dict(ending.pending)
    kinds = _without([kind for kind, _ in ending.pending], [kind for kind, _ in other.pending])
    return [f"{kind}: {reasons[kind]}" for kind in kinds]


def _by_position(turns: Sequence[Turn]) -> Responder:
    """A request that is sent again after a crash must get the same turn, so the conversation is the only cursor."""

    def respond(request: Request) -> Reply | Fault | str:
        position = sum(message["role"] == "assistant" for message in request.messages)
        if position >= len(turns):
            raise ConfigError(f"The conversation needs turn {position + 1}, and model has {len(turns)}.")
        turn = turns[position]
        return turn(request) if callable(turn) else turn

    return respond


@functools.cache
def _warm_up() -> None:
    """Load what a first run loads, so that each forked process does not."""
    tool = lw.Tool("look", "", {"type": "object"}, lambda arguments, call: "", read_only=True, timeout_seconds=None)
    with (
        tempfile.TemporaryDirectory(prefix="longwatch-crash-") as folder,
        Simulator([call("look"), "Ready."]) as simulator,
        simulator.client() as client,
        lw.Agent("claude-sonnet-5-6", tools=[tool], client=client, store=Path(folder) / "journal.db") as agent,
    ):
        agent.session().send("Ready?")
