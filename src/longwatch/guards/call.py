"""One call of a guarded tool by someone else's loop. It takes the same gates and the same ledger as an agent's."""

import contextlib
import dataclasses
import json
import uuid
from typing import Any

from longwatch.actions import decisions
from longwatch.actions.calls import Calls
from longwatch.actions.record import Recorder
from longwatch.actions.refuse import awaiting
from longwatch.context.settings import Limits
from longwatch.context.state import OpenCall
from longwatch.context.window import text_block
from longwatch.engine.effects import Effect, Flow, Job, RunJobs, Show, relay
from longwatch.engine.log import Log
from longwatch.errors import InputError
from longwatch.escalation.handoff import Watch
from longwatch.escalation.settings import Escalation
from longwatch.guards.arguments import as_json, running_with
from longwatch.guards.errors import ApprovalNeeded, HandedOff, OutcomeUnknown
from longwatch.guards.session import OpenSession
from longwatch.journal import events as ev
from longwatch.model.table import Spec
from longwatch.text import to_json
from longwatch.tools.errors import ToolError
from longwatch.tools.keys import canonical
from longwatch.tools.results import as_content
from longwatch.tools.tool import Tool

_NOTE_KEY = "longwatch"
_REPEAT = "Already done earlier, so not run again. This is the recorded result."
# The window is the caller's, and only the middleware can offer `recall`, so results are not capped here.
_NO_LIMITS = Limits(0, 10**12, 10**12, 10**12, 10**9)


@dataclasses.dataclass
class _Capture(Recorder):
    returned: Any = None
    returns_text: bool = False

    def space(self, tool: Tool | None = None) -> Any:
        return dataclasses.replace(super().space(tool), chars=10**12)

    def succeed(self, call: OpenCall, tool: Tool, returned: Any, seconds: float = 0.0, repeat: bool = False) -> Any:
        self.returned = returned
        return super().succeed(call, tool, returned, seconds, repeat)


def guarded_call(session: OpenSession, tool: Tool, given: dict[str, Any], returns_text: bool) -> Flow[None]:
    """Shows the value to return, in a tuple, or the exception to raise."""
    session.box.tools[tool.name] = tool
    arguments = as_json(given)
    tool = running_with(tool, given, arguments)
    # A copy, since another thread may be calling the same method of another object.
    box = dataclasses.replace(session.box, tools=session.box.tools | {tool.name: tool})
    box.check(complete=False)
    with session.log() as log:
        record = _Capture(log, box, _NO_LIMITS, returns_text=returns_text)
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
            yield from _escalate_if_asked(session, record)  # first, since the state holds one request at a time
            decisions.take(record, mail)
    yield from _escalate_if_asked(session, record)


def _escalate_if_asked(session: OpenSession, record: Recorder) -> Flow[bool]:
    watch = Watch(record, None, Spec(), Escalation(), False, session.notices.channel_for("handoff"))
    return (yield from watch.as_asked())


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
        if (yield from _escalate_if_asked(session, record)) and (holder := log.state.oversight.holder):
            return HandedOff(holder)
    return _answer(record, call, events, jobs[-1].error if jobs else None)


def _unleased_while_reading(log: Log, tool: Tool, call: OpenCall, jobs: list[Job], flow: Flow[None]) -> Flow[None]:
    """Read-only calls of one session can then run side by side."""

    def carry_out(effect: Effect) -> Flow[bool]:
        asked = effect.jobs if isinstance(effect, RunJobs) else []
        own = [job for job in asked if getattr(job.run, "func", None) is tool.run]
        jobs.extend(own)
        if not own or call.effect or call.approval:
            yield effect
            return True
        log.release()
        yield effect
        yield from log.acquire()
        log.refresh()
        return True

    return relay(flow, carry_out)


def _answer(record: _Capture, call: OpenCall, events: list[ev.Event], raised: Exception | None) -> Any:
    verdict = next((e.verdict for e in events if isinstance(e, ev.Gated) and e.call_id == call.id), None)
    finished = next(e for e in events if isinstance(e, ev.ToolFinished) and e.call_id == call.id)
    opened = next((e.item for e in events if isinstance(e, ev.Opened)), None)
    if verdict == "held":
        item = opened or awaiting(record, call)
        assert item
        return ApprovalNeeded(item)
    if finished.effect == "unknown":
        assert opened
        return _caused(record, OutcomeUnknown(opened), raised)
    if finished.error:
        # Frameworks give some exceptions a meaning of their own, so the tool's is the one that they get.
        if raised is not None and _is_safe(record, raised):
            return raised
        said = json.loads(str(finished.content))
        return ToolError(said["message"], said["error"], retryable=said["retryable"])
    content, notes = finished.content, []
    if verdict == "repeat":
        content, notes = str(content).partition("\n")[2], [_REPEAT]  # after the note that an agent's model would get
    if call.approval and call.arguments != call.approval.arguments:
        notes.append(f"A person changed the arguments to {to_json(call.arguments)}. Do not retry the original.")
    if notes:
        return (_noted(content, " ".join(notes), record.returns_text),)
    return (_value(content, record.returned),)


def _is_safe(record: Recorder, error: Exception) -> bool:
    """Frameworks show an exception to the model, some by its text and some by its repr."""
    text = f"{error} {error!r}"
    return record.box.secrets.redact(text) == text


def _caused(record: Recorder, error: Exception, cause: Exception | None) -> Exception:
    error.__cause__ = cause if cause and _is_safe(record, cause) else None
    return error


def _value(content: str | list[ev.Block], returned: Any) -> Any:
    """The tool's own object, unless `keep`, redaction or the look-up gate has changed it."""
    with contextlib.suppress(InputError):
        if content == as_content(returned, str):
            return returned
    return _parsed(content) if isinstance(content, str) and not isinstance(returned, str) else content


def _noted(content: str | list[ev.Block], note: str, as_text: bool) -> Any:
    if not isinstance(content, str):
        return [text_block(f"[{note}]"), *content]
    value = content if as_text else _parsed(content)
    if isinstance(value, str):
        return f"[{note}]\n{value}"
    return value | {_NOTE_KEY: note} if isinstance(value, dict) else {_NOTE_KEY: note, "result": value}


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
