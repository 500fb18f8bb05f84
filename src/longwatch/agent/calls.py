"""Give each open call exactly one result."""

import copy
import functools
import hashlib
import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from longwatch.agent.outcome import ToolCalled, ToolReturned
from longwatch.context.settings import Context, Limits
from longwatch.context.state import OpenCall
from longwatch.context.trim import CUT_TAG, cap_text
from longwatch.engine.effects import Flow, Job, RunJobs, Show
from longwatch.engine.log import Log
from longwatch.errors import StoreError
from longwatch.journal.events import Block, Pinned, Told, ToolFinished, ToolStarted
from longwatch.text import inert, leaves, shorten, to_json
from longwatch.tools.errors import ToolError, as_tool_error, error_result
from longwatch.tools.results import Space, read_result
from longwatch.tools.tool import Call, Tool

logger = logging.getLogger("longwatch")

Builtin = Callable[[Log, dict[str, Any], Space], str | list[Block]]

_UNKNOWN = "It may or may not have taken effect. Do not repeat it: check first, or tell the user."


@dataclass(frozen=True)
class Toolbox:
    tools: dict[str, Tool]
    builtins: dict[str, Builtin]
    context: Context


@dataclass
class Calls:
    """The open calls of one step."""

    log: Log
    box: Toolbox
    limits: Limits
    deps: Any
    live: bool

    def run(self) -> Flow[None]:
        """In the model's order. Neighbouring read-only calls run together; one with effects runs alone."""
        self._count = len(self.log.state.calls)
        waiting = [call for call in self.log.state.calls if not call.result]
        for together, group in itertools.groupby(waiting, self._is_read_only):
            for batch in [list(group)] if together else [[call] for call in group]:
                yield from self._run_batch(batch)

    def _is_read_only(self, call: OpenCall) -> bool:
        return call.name in self.box.tools and self.box.tools[call.name].read_only

    def _run_batch(self, batch: list[OpenCall]) -> Flow[None]:
        for call in batch:
            yield from self._show(ToolCalled(call.id, call.name, call.arguments))
        started = [(call, job) for call in batch if (job := self._start(call))]
        if started:
            self.log.commit()
            yield RunJobs([job for _, job in started])
        for call, job in started:
            self._finish(call, job)
        for call in batch:
            yield from self._show(ToolReturned(call.id, call.name, call.failed))

    def _show(self, event: object) -> Flow[None]:
        if self.live:
            self.log.commit()
            yield Show(event)

    def _space(self, tool: Tool | None = None) -> Space:
        limits, count = self.limits, self._count
        chars = limits.result_chars(self.box.context, count)
        if tool and tool.result_chars:
            chars = max(200, min(tool.result_chars, (limits.budget - limits.prefix_tokens) // (2 * count)))
        return Space(chars, limits.budget // (2 * count), limits.max_media // count)

    def _start(self, call: OpenCall) -> Job | None:
        """The job to run, or None if the call has been answered without one."""
        if call.started:
            self._fail(call, "outcome_unknown", f"The process stopped while this call was running. {_UNKNOWN}")
            return None
        try:
            if not isinstance(call.arguments, dict):
                raise ToolError("The arguments must be a JSON object.", "validation")
            if builtin := self.box.builtins.get(call.name):
                self.log.add(ToolFinished(call.id, call.name, builtin(self.log, call.arguments, self._space())))
                return None
            if not (tool := self.box.tools.get(call.name)):
                raise ToolError(f"There is no tool {call.name!r}. The tools are {list(self.box.tools)}.", "not_found")
            if not tool.read_only and any(CUT_TAG in text for text in leaves(call.arguments)):
                message = "Not run: the arguments hold a marker for text that was cut. Recall the real text first."
                raise ToolError(message, "validation")
            arguments = tool.check_arguments(copy.deepcopy(call.arguments))
        except StoreError:
            raise
        except Exception as raised:  # a validator is the user's code too
            error = as_tool_error(raised)
            self._fail(call, error.category, str(error), error.retryable)
            return None
        if not tool.read_only:
            self.log.add(ToolStarted(call.id))
        key = hashlib.sha256(f"{self.log.life} {call.seq} {call.id}".encode()).hexdigest()[:32]
        run = functools.partial(tool.run, arguments, Call(call.id, key, self.log.session_id, self.deps))
        return Job(run, tool.is_async, tool.timeout_seconds)

    def _finish(self, call: OpenCall, job: Job) -> None:
        tool, log = self.box.tools[call.name], self.log
        if job.error is not None:
            error = as_tool_error(job.error)
            logger.info("Session %s: tool %s raised %s", log.session_id, call.name, type(job.error).__name__)
            if tool.read_only or isinstance(job.error, ToolError):
                self._fail(call, error.category, str(error), error.retryable, job.seconds)
            else:  # a timeout or an exception can follow a payment
                self._fail(call, "outcome_unknown", f"{error} ({error.category}). {_UNKNOWN}", False, job.seconds)
            return
        finished = ToolFinished(call.id, call.name, "", priority=tool.priority, seconds=round(job.seconds, 3))
        finished.effect = None if tool.read_only else "done"
        try:
            result = read_result(
                tool, call.arguments, job.result, self._space(tool), log.state.seq + 1, log.clock.now()
            )
        except Exception as error:  # a lazy result runs the user's code as it is read
            if tool.read_only:
                self._fail(call, "internal", str(error), False, job.seconds)
            else:  # it did run, so this must not look like a failure that invites another try
                finished.content = inert(f"The tool ran, but its result cannot be shown. {error}")
                log.add(finished)
            return
        finished.content, finished.original = result.content, result.original
        log.add(finished)
        if result.facts:
            log.add(Pinned(result.facts))
        if result.problems:
            logger.warning("Session %s: a fact from %s could not be pinned", log.session_id, call.name)
            problem = inert(shorten(" ".join(result.problems), 400))
            log.add(
                Told("pin_failed", f"<longwatch:note>Not all of {call.name} was pinned. {problem}</longwatch:note>")
            )

    def _fail(self, call: OpenCall, category: str, message: str, retryable: bool = False, seconds: float = 0.0) -> None:
        seq, whole = self.log.state.seq + 1, inert(message)
        shown = cap_text(whole, self._space().chars, seq)
        content, original = (to_json(error_result(category, text, retryable)) for text in (shown, whole))
        event = ToolFinished(call.id, call.name, content, None if shown == whole else original, category)
        event.effect, event.seconds = "unknown" if category == "outcome_unknown" else None, round(seconds, 3)
        self.log.add(event)
