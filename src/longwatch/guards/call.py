"""One call of a guarded tool by someone else's loop. It takes the same gates and the same ledger as an agent's."""

import contextlib
import dataclasses
import json
import uuid
from typing import Any

from longwatch.actions import decisions
from longwatch.actions.calls import Calls
from longwatch.actions.record import Recorder
from longwatch.context.settings import Limits
from longwatch.context.state import OpenCall
from longwatch.engine.effects import Flow, Job, RunJobs, Show
from longwatch.engine.log import Log
from longwatch.escalation.handoff import Watch
from longwatch.escalation.settings import Escalation
from longwatch.guards.errors import ApprovalNeeded, HandedOff, OutcomeUnknown
from longwatch.guards.session import OpenSession
from longwatch.journal import events as ev
from longwatch.model.table import Spec
from longwatch.tools.errors import DeadlinePassed, ToolError
from longwatch.tools.keys import canonical
from longwatch.tools.results import as_content
from longwatch.tools.tool import Tool

REPEAT_KEY = "longwatch"
_REPEAT = "Already done earlier, so not run again. This is the recorded result."
# The window is the caller's, and only the middleware can offer `recall`, so results are not capped here.
_NO_LIMITS = Limits(0, 10**12, 10**12, 10**12, 10**9)


@dataclasses.dataclass
class _Capture(Recorder):
    returned: Any = None

    def space(self, tool: Tool | None = None) -> Any:
        return dataclasses.replace(super().space(tool), chars=10**12)

    def succeed(self, call: OpenCall, tool: Tool, returned: Any, seconds: float = 0.0, repeat: bool = False) -> Any:
        self.returned = returned
        return super().succeed(call, tool, returned, seconds, repeat)


def guarded_call(session: OpenSession, tool: Tool, arguments: dict[str, Any]) -> Flow[None]:
    """Shows the value to return, in a tuple, or the exception to raise."""
    session.box.tools[tool.name] = tool
    with session.log() as log:
        record = _Capture(log, dataclasses.replace(session.box), _NO_LIMITS)
        try:
            yield from log.acquire()
            log.refresh()
            yield from _catch_up(session, record, tool)
            if (holder := log.state.oversight.holder) and not tool.read_only:
                answer: Any = HandedOff(holder)
            else:
                answer = yield from _run(session, record, tool, arguments)
            log.commit()
        finally:
            log.release()
    yield from session.notices.deliver(session.id)
    yield Show(answer)


def _catch_up(session: OpenSession, record: Recorder, tool: Tool) -> Flow[None]:
    log, calls = record.log, Calls(record, session.deps)
    # A call with effects keeps the lease while it runs, so one that is still open has lost its process.
    for call in [call for call in (*log.state.outside, *log.state.deferred) if call.outside and call.effect]:
        if call.name == tool.name:
            yield from calls.run([call])
        else:
            calls.abandon([call], "")
    yield from decisions.catch_up(record, session.deps)
    for mail in log.mail():
        if not isinstance(mail.event, ev.Received):
            decisions.take(record, mail)


def _run(session: OpenSession, record: _Capture, tool: Tool, arguments: dict[str, Any]) -> Flow[Any]:
    log, wanted = record.log, canonical(arguments)
    approved = (
        call.id
        for call in log.state.deferred
        if call.approval and call.name == tool.name
        if wanted in (canonical(call.arguments), canonical(call.approval.arguments))
    )
    call_id = next(approved, None) or f"call_{uuid.uuid4().hex[:20]}"
    log.add(ev.Called(call_id, tool.name, arguments, session.actor))
    call = log.state.call(call_id)
    events: list[ev.Event] = []
    jobs: list[Job] = []
    with log.watching(events.append):
        yield from _unleased_while_reading(log, tool, call, jobs, Calls(record, session.deps).run([call]))
        watch = Watch(record, None, Spec(), Escalation(), False, session.notices.channel_for("handoff"))
        if (yield from watch.as_asked()) and (holder := log.state.oversight.holder):
            return HandedOff(holder)
    return _answer(record, call, events, jobs[-1].error if jobs else None)


def _unleased_while_reading(log: Log, tool: Tool, call: OpenCall, jobs: list[Job], flow: Flow[None]) -> Flow[None]:
    """Read-only calls of one session can then run side by side."""
    with contextlib.closing(flow):
        for effect in flow:
            own = (
                [job for job in effect.jobs if getattr(job.run, "func", None) is tool.run]
                if isinstance(effect, RunJobs)
                else []
            )
            jobs += own
            if not own or call.effect:
                yield effect
                continue
            log.release()
            yield effect
            yield from log.acquire()
            log.refresh()


def _answer(record: _Capture, call: OpenCall, events: list[ev.Event], raised: Exception | None) -> Any:
    verdict = next((e.verdict for e in events if isinstance(e, ev.Gated) and e.call_id == call.id), None)
    finished = next(e for e in events if isinstance(e, ev.ToolFinished) and e.call_id == call.id)
    items = [item for item in record.log.state.oversight.pending.values() if item.tool == call.name]
    if verdict == "held":
        same = (item for item in items if canonical(item.arguments) == canonical(call.arguments))
        return ApprovalNeeded(next(item for item in same if item.kind == "approval"))
    if finished.error:
        # Frameworks give some exceptions a meaning of their own, so the tool's is the one that they get.
        if raised is not None and not (isinstance(raised, DeadlinePassed) and finished.effect):
            return raised
        if finished.effect:
            return OutcomeUnknown(items[-1])
        said = json.loads(str(finished.content))
        return ToolError(said["message"], said["error"], retryable=said["retryable"])
    return (_value(finished.content, record.returned, verdict == "repeat"),)


def _value(content: str | list[ev.Block], returned: Any, repeat: bool) -> Any:
    """The tool's own object, unless `keep`, redaction or the look-up gate has changed it."""
    if repeat and isinstance(content, str):
        recorded = _parsed(content.partition("\n")[2])  # after the note that an agent's model would get
        if isinstance(recorded, str):
            return f"[{_REPEAT}]\n{recorded}"
        return (
            recorded | {REPEAT_KEY: _REPEAT}
            if isinstance(recorded, dict)
            else {REPEAT_KEY: _REPEAT, "result": recorded}
        )
    with contextlib.suppress(ValueError):
        if content == as_content(returned, str):
            return returned
    return _parsed(content) if isinstance(content, str) and not isinstance(returned, str) else content


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
