"""Give each open call exactly one result."""

import functools
import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from longwatch.actions import conclude
from longwatch.actions.admit import Admitted, admit, prepare
from longwatch.actions.record import Recorder
from longwatch.actions.refuse import hold_again
from longwatch.context.state import OpenCall
from longwatch.engine.effects import Flow, Job, RunJobs, Sleep
from longwatch.engine.log import Log
from longwatch.errors import StoreError
from longwatch.journal import ledger
from longwatch.journal.events import Recovered, ToolFinished
from longwatch.journal.store import Lease
from longwatch.tools.errors import ToolError

_FIRST_WAIT_SECONDS = 0.25
_MOST_DOUBLINGS = 5


@dataclass(frozen=True)
class ToolCalled:
    id: str
    name: str
    arguments: Any


@dataclass(frozen=True)
class ToolReturned:
    id: str
    name: str
    is_error: bool


@dataclass
class Calls:
    record: Recorder
    deps: Any = None
    live: bool = False

    def run(self, calls: list[OpenCall], interrupted: Callable[[], bool] = bool) -> Flow[None]:
        """In order. Neighbouring read-only calls run together; one with effects runs alone, unless interrupted."""
        self.record.count = max(1, len(calls))
        for together, group in itertools.groupby([call for call in calls if not call.finished], self._runs_with_others):
            for batch in [list(group)] if together else [[call] for call in group]:
                if not together and interrupted():
                    return
                for call in batch:
                    yield from self._show(ToolCalled(call.id, call.name, call.arguments))
                yield from self._run_batch(batch)
                for call in batch:
                    yield from self._show(ToolReturned(call.id, call.name, call.failed))

    def abandon(self, calls: list[OpenCall], reason: str) -> None:
        """Answer calls without running anything."""
        for call in [call for call in calls if not call.finished]:
            if not call.effect:
                self.record.fail(call, "business", f"Not run. {reason}")
            elif not self._ended_unobserved(call):
                conclude.unknown(self.record, call, str(conclude.STOPPED))

    def _runs_with_others(self, call: OpenCall) -> bool:
        tool = self.record.box.tools.get(call.name)
        return bool(tool and tool.read_only and not tool.identity)  # later calls depend on what a look-up finds

    def _show(self, event: object) -> Flow[None]:
        return self.record.log.show(event, self.live)

    def _run_batch(self, batch: list[OpenCall]) -> Flow[None]:
        running: list[Admitted] = []
        try:
            for call in batch:
                if admitted := (yield from self._recover(call) if call.effect else self._start(call)):
                    running.append(admitted)
            for attempt in itertools.count():
                if not (due := [admitted for admitted in running if not admitted.call.finished]):
                    break
                jobs = list(map(self._new_job, due))
                self.record.log.commit()
                if attempt:
                    yield Sleep(min(8.0, _FIRST_WAIT_SECONDS * 2**attempt) * random.uniform(0.5, 1))
                yield RunJobs(jobs)
                for admitted, job in zip(due, jobs, strict=True):
                    yield from conclude.conclude(self.record, admitted, job)
        except GeneratorExit:  # cancelled or interrupted, while the tool's thread goes on
            for admitted in running:
                if not admitted.call.finished:
                    conclude.watch(self.record, admitted, None)
            raise
        except StoreError:  # such as being replaced: the ledger must still learn how the attempt ended
            for admitted in running:
                conclude.watch(self.record, admitted, None)
            raise

    def _start(self, call: OpenCall) -> Flow[Admitted | None]:
        record, box = self.record, self.record.box
        try:
            if not isinstance(call.arguments, dict):
                raise ToolError("The arguments must be a JSON object.", "validation")
            if builtin := box.builtins.get(call.name):
                record.finish(
                    call, ToolFinished(call.id, call.name, builtin(record.log, call.arguments, record.space()))
                )
                return None
            if call.name not in box.tools and call.approval:
                hold_again(record, call, f"This version of the agent has no tool {call.name}.")
                return None
            if call.name not in box.tools:
                raise ToolError(f"There is no tool {call.name!r}. The tools are {list(box.tools)}.", "not_found")
        except ToolError as error:
            record.fail(call, error.category, str(error))
            return None
        seen = record.log.state.oversight
        if (pause := box.tools[call.name].poll_seconds) and (repeats := seen.repeats()) > 1:
            record.log.commit()
            yield Sleep(pause * 2 ** min(repeats - 2, _MOST_DOUBLINGS))
        return (yield from admit(record, call, box.tools[call.name], self.deps))

    def _recover(self, call: OpenCall) -> Flow[Admitted | None]:
        """The intent is on record, and the outcome is not."""
        self.record.log.add(Recovered(call.id))
        if self._ended_unobserved(call):
            return None
        try:
            admitted = prepare(self.record, call, self.record.box.tools[call.name], self.deps)
        except StoreError:
            raise
        except Exception:  # a deploy has removed the tool or changed its arguments
            conclude.unknown(self.record, call, str(conclude.STOPPED))
            return None
        admitted.recovered = True
        if admitted.tool.read_only or (yield from conclude.doubt(self.record, admitted, conclude.STOPPED)):
            return admitted
        return None

    def _ended_unobserved(self, call: OpenCall) -> bool:
        """Answer a call whose end reached the ledger after its run had been cancelled."""
        assert call.effect
        record, tool = self.record, self.record.box.tools.get(call.name)
        effect = ledger.find(record.log.store, *call.effect)
        if effect is None:
            record.fail(call, "transient", conclude.DID_NOTHING, retryable=True)
        elif effect.state == "done" and tool:
            record.succeed(call, tool, effect.result or "It was done. Its result was not kept.")
        return call.finished

    def _new_job(self, admitted: Admitted) -> Job:
        tool = admitted.tool
        job = Job(functools.partial(tool.run, admitted.arguments, admitted.info), tool.is_async, tool.timeout_seconds)
        if not tool.read_only:
            job.runs_on = True  # cancelling a payment half-way would leave its outcome unknown for good
            job.check = functools.partial(_require_writer, self.record.log, self.record.log.lease)
        admitted.jobs.append(job)
        return job


def _require_writer(log: Log, lease: Lease | None) -> None:
    if not (lease and log.still_holds(lease)):
        raise ToolError("Another worker had taken the session, so the tool was not started.", "transient")
