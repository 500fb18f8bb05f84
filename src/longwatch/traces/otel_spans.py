"""The spans of one driven flow. Its effects give their times, and its committed events all else."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import SpanKind, StatusCode

from longwatch.engine.effects import Effect, Job, RunJobs
from longwatch.engine.log import Log, commits
from longwatch.journal import events as ev
from longwatch.model.transport import MESSAGES, Http
from longwatch.text import to_json
from longwatch.tools.tool import Call
from longwatch.traces import otel_attributes as describe
from longwatch.traces.otel import Kind, report_failure
from longwatch.traces.otel_attributes import Attributes, present
from longwatch.traces.otel_metrics import instruments

_OPERATION, _MODEL, _TOOL = "gen_ai.operation.name", "gen_ai.request.model", "gen_ai.tool.name"
_PROVIDER = {"gen_ai.provider.name": "anthropic"}
_SDK_SCOPE = "com.anthropic.sdk.python"
_IN_CHAT = context.create_key("longwatch.chat")


@dataclass
class _Open:
    span: trace.Span
    context: context.Context
    labels: Attributes  # what its metrics are recorded under
    started: int = field(default_factory=time.time_ns)
    ended: int | None = None  # when the work did, which is before its event is committed


@contextlib.contextmanager
def _harmless() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        report_failure(error)


@contextlib.contextmanager
def _current(inside: context.Context) -> Iterator[None]:
    token = context.attach(inside)
    try:
        yield
    finally:
        context.detach(token)


class Spans:
    def __init__(
        self,
        tracers: Any,
        meters: Any,
        content: bool,
        kind: Kind,
        name: str,
        conversation: str | None,
        expected: tuple[type[Exception], ...],
    ) -> None:
        self._tracer = tracers.get_tracer("longwatch") if tracers else trace.NoOpTracer()
        self._traces = bool(tracers)
        # An agent whose client has the middleware has measured this call already.
        in_own_chat = kind == "middleware" and bool(context.get_value(_IN_CHAT))
        self._meters = instruments(meters) if meters and not in_own_chat else None
        # The SDK's span lies around its middleware, and has the call's usage.
        scope = getattr(trace.get_current_span(), "instrumentation_scope", None)
        self._is_counted = in_own_chat or (kind == "middleware" and bool(scope and scope.name.startswith(_SDK_SCOPE)))
        self._content, self._kind, self._expected, self._conversation = content, kind, expected, conversation
        self._shared: Attributes = present({"gen_ai.conversation.id": conversation})
        self._chat: _Open | None = None
        self._tools: dict[str, _Open] = {}
        self._arguments: dict[str, Any] = {}
        self._inputs: list[dict[str, Any]] = []
        self._working: dict[int, _Open] = {}
        self._failed_model: str | None = None
        self._retries, self._has_ended = 0, False
        title, labels = {
            "agent": (f"invoke_agent {name}", {_OPERATION: "invoke_agent", "gen_ai.agent.name": name, **_PROVIDER}),
            "guard": (f"execute_tool {name}", {_OPERATION: "execute_tool", _TOOL: name}),
            "middleware": ("longwatch.middleware", {}),
        }[kind]
        self._run = self._start(title, context.get_current(), labels)

    def _start(
        self,
        title: str,
        parent: context.Context,
        labels: Attributes,
        more: Attributes | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> _Open:
        span = self._tracer.start_span(title, parent, kind, self._shared | labels | (more or {}))
        return _Open(span, trace.set_span_in_context(span, parent) if self._traces else parent, labels)

    def _end(self, opened: _Open) -> None:
        ended = opened.ended or time.time_ns()
        with _harmless():
            if self._meters and _OPERATION in opened.labels:
                self._meters.duration.record(max(0, ended - opened.started) / 1e9, opened.labels, opened.context)
        with _harmless():
            opened.span.set_attributes(self._shared)
            opened.span.end(ended)

    def _fail(self, opened: _Open, reason: str, message: str | None = None) -> None:
        opened.labels["error.type"] = reason
        opened.span.set_attribute("error.type", reason)
        opened.span.set_status(StatusCode.ERROR, describe.as_text(message) if message and self._content else None)

    def advance(self, step: Callable[[], Effect | None]) -> Effect | None:
        if self._chat and not self._chat.ended:
            self._chat.ended = time.time_ns()
        made: list[tuple[Log, list[ev.Record]]] = []
        token = commits.set(made)
        try:
            with _current(self._run.context):
                effect = step()
        finally:
            commits.reset(token)
            # Not at the commit itself, where a slow exporter would hold the store's write lock.
            for log, records in made:
                self._take(log, records)
        with _harmless():
            self._begin(effect)
        return effect

    @contextlib.contextmanager
    def within(self, work: Http | Job) -> Iterator[None]:
        opened = self._working.get(id(work), self._run)
        try:
            with _current(opened.context):
                yield
        finally:
            if isinstance(work, Job) and opened is not self._run:
                opened.ended = time.time_ns()

    def close(self, error: BaseException | None) -> None:
        unfinished = [opened for opened in (self._chat, *self._tools.values()) if opened and opened is not self._run]
        left = error is not None and not isinstance(error, Exception)  # closed, cancelled or interrupted
        with _harmless():
            for opened in unfinished:
                self._fail(opened, "interrupted")
            if left and (unfinished or (self._kind != "middleware" and not self._has_ended)):
                self._run.span.set_attribute("longwatch.interrupted", True)
            elif error and not left and not isinstance(error, self._expected) and "error.type" not in self._run.labels:
                self._fail(self._run, type(error).__name__, str(error))
        for opened in (*unfinished, self._run):
            self._end(opened)

    def _begin(self, effect: Effect | None) -> None:
        self._working = {}
        if isinstance(effect, Http) and effect.path == MESSAGES and effect.body:
            self._working[id(effect)] = self._begin_chat(effect.body)
        elif isinstance(effect, RunJobs):
            for job in effect.jobs:  # a tool, its hooks and its `reconcile` are each given the call
                given = job.run.args if isinstance(job.run, functools.partial) else ()
                if call := next((item for item in given if isinstance(item, Call)), None):
                    opened = self._working[id(job)] = self._tool(call.id, call.tool)
                    opened.ended = None

    def _begin_chat(self, body: bytes) -> _Open:
        if self._chat:
            self._end(self._chat)
        more = describe.of_request(body)
        model = more.get(_MODEL, "unknown")
        if self._retries:
            more["longwatch.retry"] = self._retries
        if self._failed_model not in (None, model):
            self._run.span.add_event("longwatch.fallback", {"from": self._failed_model or "", "to": model})
        self._failed_model = None
        labels = {_OPERATION: "chat", _MODEL: model, **_PROVIDER}
        if self._is_counted:  # a second `chat` span would be a second call, to whoever counts them
            self._chat = self._start(f"longwatch.attempt {model}", self._run.context, {}, more, SpanKind.CLIENT)
            self._chat.labels = labels
        else:
            self._chat = self._start(f"chat {model}", self._run.context, labels, more, SpanKind.CLIENT)
        self._chat.context = context.set_value(_IN_CHAT, True, self._chat.context)
        return self._chat

    def _tool(self, call_id: str, name: str) -> _Open:
        if call_id not in self._tools:
            labels = {_OPERATION: "execute_tool", _TOOL: name}
            self._tools[call_id] = self._start(f"execute_tool {name}", self._run.context, labels)
        return self._tools[call_id]

    def _take(self, log: Log, records: list[ev.Record]) -> None:
        with _harmless():
            root = log.state.oversight.root or self._conversation or log.session_id
            version = log.state.prefix.config.prompt_version if log.state.prefix else None
            ids = {"gen_ai.conversation.id": root, "longwatch.session.id": log.session_id}
            self._shared = present(ids | {"longwatch.prompt.version": version})
        # What comes before a branch is a copy of another session's events.
        copied = max((n for n, record in enumerate(records) if isinstance(record.event, ev.Branched)), default=0)
        for record in records[copied:]:
            with _harmless():
                self._note(record.event)
                self._apply(record)

    def _note(self, event: ev.Event) -> None:
        if not (found := describe.span_event(event, self._content)):
            return
        owner: _Open | None = None
        if isinstance(event, ev.Gated):
            owner = self._tool(event.call_id, event.name)
        elif isinstance(event, ev.ToolRetried):
            owner = self._tools.get(event.call_id)
        elif isinstance(event, ev.CacheMissed | ev.AttemptFailed):
            owner = self._chat
        owner = owner or self._run
        owner.span.add_event(*found, owner.ended)

    def _apply(self, record: ev.Record) -> None:
        meters = self._meters
        match event := record.event:
            case ev.Received() if self._content:
                self._inputs.append(describe.message("user", event.content))
                self._run.span.set_attribute("gen_ai.input.messages", to_json(self._inputs))
            case ev.Replied():
                self._replied(record.seq, event)
            case ev.AttemptFailed():
                self._failed_model, self._retries = event.model, self._retries + 1
                self._end_chat("reply", event.spend, event.reason, event.message)
            case ev.Consulted():
                self._end_chat(event.purpose, event.spend, event.error)
            case ev.SummaryFailed():
                self._end_chat("summary", event.spend, "summary_failed", event.message)
            case ev.Folded():
                self._end_chat("summary", event.spend)
                if meters:
                    meters.folds.add(1, {"longwatch.fold.method": event.method})
            case ev.CacheMissed() if meters:
                meters.cache_misses.add(1, {"longwatch.cache_miss.cause": event.cause})
            case ev.Called():
                self._tools[event.call_id], self._arguments[event.call_id] = self._run, event.arguments
            case ev.Gated():
                verdict = {"longwatch.gate.verdict": event.verdict}
                self._tool(event.call_id, event.name).span.set_attributes(verdict | {"longwatch.gates": event.gates})
                self._tools[event.call_id].labels |= verdict
                if meters:
                    meters.gated.add(1, verdict | {_TOOL: event.name})
            case ev.ToolFinished() if self._kind != "middleware":  # there the caller ran it, at a time unknown to us
                self._tool_finished(event)
            case ev.Ended():
                self._ended(event)

    def _replied(self, seq: int, event: ev.Replied) -> None:
        if not (chat := self._chat):
            return
        self._retries = 0
        chat.labels["gen_ai.response.model"] = event.model
        chat.span.set_attributes(
            {
                "gen_ai.response.id": event.message_id,
                "gen_ai.response.model": event.model,
                "gen_ai.response.finish_reasons": [event.stop_reason],
                "longwatch.reply.fate": event.fate,
                "longwatch.event.seq": seq,
            }
        )
        if self._content:
            said = describe.message("assistant", event.content, finish_reason=event.stop_reason)
            chat.span.set_attribute("gen_ai.output.messages", to_json([said]))
            self._arguments |= {b["id"]: b.get("input") for b in event.content if b["type"] == "tool_use"}
        self._end_chat("reply", event.spend)

    def _end_chat(
        self, purpose: str, spend: ev.Spend | None, error: str | None = None, message: str | None = None
    ) -> None:
        chat, self._chat = self._chat, None
        if not chat:
            return
        with _harmless():
            chat.span.set_attribute("longwatch.purpose", purpose)
            if spend:
                chat.span.set_attributes(describe.of_spend(spend, "longwatch" if self._is_counted else "gen_ai"))
            if spend and self._meters:
                for kind, count in (("input", spend.prompt_tokens), ("output", spend.output)):
                    self._meters.tokens.record(count, chat.labels | {"gen_ai.token.type": kind}, chat.context)
                if spend.usd:
                    self._meters.cost.add(spend.usd, dict(chat.labels))
            if error:
                self._fail(chat, error, message)
        self._end(chat)

    def _tool_finished(self, event: ev.ToolFinished) -> None:
        # The name of a tool that does not exist is the model's own text.
        tool = self._tool(event.call_id, "unknown" if event.error == "not_found" else event.name)
        del self._tools[event.call_id]
        found = {"gen_ai.tool.call.id": event.call_id, "gen_ai.tool.type": "function", "longwatch.effect": event.effect}
        arguments = self._arguments.pop(event.call_id, None)
        if self._content:
            found["gen_ai.tool.call.arguments"] = None if arguments is None else describe.as_text(arguments)
            found["gen_ai.tool.call.result"] = describe.as_text(event.content)
        tool.span.set_attributes(present(found))
        if event.error and "longwatch.gate.verdict" not in tool.labels:  # a gate that holds a call is working
            self._fail(tool, event.error)
        if tool is self._run:
            self._has_ended = True
        else:
            self._end(tool)

    def _ended(self, event: ev.Ended) -> None:
        self._has_ended = True
        found = {"longwatch.status": event.status, "longwatch.degraded": True if event.degraded_text else None}
        found = present(found)
        self._run.span.set_attributes(found)
        if event.error:
            self._fail(self._run, event.error.reason, event.error.message)
        if self._meters:
            self._meters.runs.add(1, self._run.labels | found)
