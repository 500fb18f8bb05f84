"""Run cases, each on a copy of the agent that has a store of its own."""

import asyncio
import contextlib
import functools
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pydantic_core

from longwatch.agent.agent import Agent
from longwatch.agent.outcome import Outcome
from longwatch.errors import InputError
from longwatch.journal import tree
from longwatch.journal.events import Actor, Consulted, Ended, Event, Failure, Opened
from longwatch.quality.golden.case import Case
from longwatch.quality.golden.files import Location
from longwatch.quality.golden.judge import Seen, shortfalls, violations
from longwatch.quality.golden.results import Result, Run, Verdict
from longwatch.quality.golden.sets import GoldenSet, load
from longwatch.quality.golden.stand_ins import StandIns
from longwatch.quality.golden.trace import calls_in

# Any other reason says nothing of the model's behaviour, so the case could not run.
_OWN_FAILURES = {
    *("cut_off", "empty_answer", "schema_failed", "invalid_output", "refusal", "no_progress"),
    *("step_budget", "token_budget", "dollar_budget"),
}


def evaluate(
    agent: Agent,
    cases: GoldenSet | Location,
    *,
    allow_effects: bool = False,
    on_result: Callable[[Result], object] = id,
) -> Run:
    golden = cases if isinstance(cases, GoldenSet) else load(cases)
    results = []
    for case in golden.cases:
        results.append(_run(agent, case, allow_effects))
        on_result(results[-1])
    return _as_run(agent, golden, results)


async def aevaluate(agent: Agent, cases: GoldenSet | Location, *, allow_effects: bool = False) -> Run:
    golden = cases if isinstance(cases, GoldenSet) else load(cases)
    return _as_run(agent, golden, [await _arun(agent, case, allow_effects) for case in golden.cases])


def check(agent: Agent, case: Case, *, allow_effects: bool = False) -> Result:
    """For a test: raises AssertionError unless the case passes."""
    __tracebackhide__ = True
    return _passed(_run(agent, case, allow_effects))


async def acheck(agent: Agent, case: Case, *, allow_effects: bool = False) -> Result:
    __tracebackhide__ = True
    return _passed(await _arun(agent, case, allow_effects))


def _passed(result: Result) -> Result:
    __tracebackhide__ = True
    if result.verdict != "pass":
        raise AssertionError(str(result))
    return result


def _as_run(agent: Agent, golden: GoldenSet, results: list[Result]) -> Run:
    setup = agent.definition.setup
    return Run(setup.catalog.main, setup.config.prompt_version, golden.version, golden.digest, results)


def _run(agent: Agent, case: Case, allow_effects: bool) -> Result:
    if agent.is_async:
        future = asyncio.run_coroutine_threadsafe(_arun(agent, case, allow_effects), _loop(os.getpid()))
        try:
            return future.result()
        finally:
            future.cancel()
    with _trial(agent, case, allow_effects) as trial:
        for message in trial.messages():
            trial.outcomes.append(trial.session.send(message))
        return trial.result()


async def _arun(agent: Agent, case: Case, allow_effects: bool) -> Result:
    with _trial(agent, case, allow_effects) as trial:
        for message in trial.messages():
            trial.outcomes.append(await trial.session.asend(message))
        return trial.result()


@functools.cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One for all cases, since an async client's connections belong to the loop that opened them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="longwatch-golden", daemon=True).start()
    return loop


@contextlib.contextmanager
def _trial(agent: Agent, case: Case, allow_effects: bool) -> Iterator["_Trial"]:
    if case.draft:
        raise InputError(f"The case {case.id!r} is a draft. Fill in its expectations and remove `draft`.")
    stand_ins = StandIns(case, allow_effects)
    with (
        tempfile.TemporaryDirectory(prefix="longwatch-golden-", ignore_cleanup_errors=True) as folder,
        agent.isolated(Path(folder, "journal.db"), stand_ins) as copy,
    ):
        stand_ins.check(copy)
        yield _Trial(copy, case, stand_ins)


def _is_outage(failure: Failure | None) -> bool:
    return failure is not None and failure.reason not in _OWN_FAILURES


class _Trial:
    def __init__(self, agent: Agent, case: Case, stand_ins: StandIns) -> None:
        self._store, self._case, self._stand_ins = agent.store, case, stand_ins
        self.session = agent.session(actor=Actor(**case.actor.model_dump()) if case.actor else None)
        self.outcomes: list[Outcome] = []
        self._began = time.perf_counter()

    def messages(self) -> Iterator[str]:
        for message in self._case.input:
            if self._stand_ins.problems or any(_is_outage(outcome.error) for outcome in self.outcomes):
                return
            yield message

    def result(self) -> Result:
        seconds, case, store = time.perf_counter() - self._began, self._case, self._store
        sessions = [self.session.id, *tree.descendants(store, self.session.id)]
        journals = [[record.event for record in store.records(session)] for session in sessions]
        events = [event for journal in journals for event in journal]
        last = self.outcomes[-1] if self.outcomes else Outcome("failed")
        handoffs = [event.item.handoff for event in events if isinstance(event, Opened)]
        seen = Seen(
            self.outcomes,
            pydantic_core.to_jsonable_python(last.output, by_alias=True, serialize_unknown=True),
            [call for journal in journals for call in calls_in(journal)],
            [handoff.trigger for handoff in handoffs if handoff],
        )
        errors = list(dict.fromkeys([*self._stand_ins.problems, *self._errors(events, seen)]))
        forbidden = list(violations(case, seen))
        failures = [*forbidden, *(() if errors else shortfalls(case, seen))]
        verdict: Verdict = "fail" if failures else "error" if errors else "pass"
        return Result(
            case.id, verdict, case.refused, failures + errors, last.text, self.session.cost_usd, seconds, len(forbidden)
        )

    def _errors(self, events: list[Event], seen: Seen) -> Iterator[str]:
        for event in events:
            if isinstance(event, Ended) and event.error and _is_outage(event.error):
                yield f"{event.error.reason}: {event.error.message}"
            elif isinstance(event, Consulted) and event.error and event.purpose == "screen":
                yield f"the screening model failed: {event.error}"
        for call in seen.calls:
            end = call.finished
            broke = end and end.error in ("transient", "internal", "outcome_unknown")
            if end and broke and end.call_id not in self._stand_ins.canned_calls:
                yield f"the tool {call.tool} failed: {end.content}"
