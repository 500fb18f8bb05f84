import asyncio
import json
import logging
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from support import MODES, make_agent, run

import longwatch as lw
from longwatch.testing import FakeClock, Fault, Simulator, call, calls
from longwatch.traces import otel

MODEL, SPARE, PRIVATE = "claude-sonnet-5-6", "claude-haiku-5-5", "zq-private"
CHAT = f"chat {MODEL}"


def plain(pairs):
    def value(found):
        inner = getattr(found, found.WhichOneof("value"))
        return list(map(value, inner.values)) if found.HasField("array_value") else inner

    return {pair.key: value(pair.value) for pair in pairs}


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append((self.path, self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Application:
    """Its own providers, which export to a receiver on loopback."""

    def __init__(self, server):
        self.bodies, url = server.bodies, f"http://127.0.0.1:{server.server_port}/v1"
        self.tracers = TracerProvider()
        self.tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/traces")))
        self.meters = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter(f"{url}/metrics"))])
        self.span = self.tracers.get_tracer("shop").start_as_current_span
        self.configure()

    def configure(self, **options):
        otel.configure(tracer_provider=self.tracers, meter_provider=self.meters, **options)

    def spans(self, name=""):
        self.tracers.force_flush()
        sent = [ExportTraceServiceRequest.FromString(body) for path, body in self.bodies if path == "/v1/traces"]
        found = [s for one in sent for r in one.resource_spans for scope in r.scope_spans for s in scope.spans]
        names = {span.span_id: span.name for span in found}
        return [
            SimpleNamespace(
                name=span.name,
                parent=names.get(span.parent_span_id),
                trace=span.trace_id,
                failed=span.status.code == 2,
                attributes=plain(span.attributes),
                events={event.name: plain(event.attributes) for event in span.events},
            )
            for span in sorted(found, key=lambda span: span.start_time_unix_nano)
            if span.name.startswith(name)
        ]

    def points(self, name):
        self.meters.force_flush()
        last = ExportMetricsServiceRequest.FromString([body for path, body in self.bodies if path == "/v1/metrics"][-1])
        [metric] = [m for r in last.resource_metrics for s in r.scope_metrics for m in s.metrics if m.name == name]
        return getattr(metric, metric.WhichOneof("data")).data_points

    def tokens(self):
        """As the spans have them, and as the metric does."""
        names = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")
        spans = sum(span.attributes.get(name, 0) for span in self.spans() for name in names)
        return spans, sum(point.sum for point in self.points("gen_ai.client.token.usage"))


@pytest.fixture
def app(monkeypatch):
    monkeypatch.delenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        application = Application(server)
        yield application
        otel.configure()
        application.tracers.shutdown()
        application.meters.shutdown()
        server.shutdown()


@lw.tool(key=["order_id"], limit=lw.Limit("amount", total=500))
def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    return f"refunded {order_id}"


@pytest.mark.parametrize("mode", MODES)
def test_a_run_nests_under_the_caller_and_tools_nest_under_it(app, mode):
    @lw.tool(read_only=True)
    def look() -> str:
        """Look."""
        with app.span("query"):
            return "found"

    @lw.tool(read_only=True)
    async def peek() -> str:
        """Peek."""
        await asyncio.sleep(0)
        with app.span("fetch"):
            return "found"

    with Simulator([calls(("look", {}), ("peek", {})), "Done."]) as sim, app.span("request"):
        session = make_agent(sim, tools=[look, peek], name="shop", prompt_version="v7").session("case-1")
        assert run(session, mode, "Hello")[-1].text == "Done."
    assert sorted((span.name, span.parent) for span in app.spans() if span.parent) == [
        (CHAT, "invoke_agent shop"),
        (CHAT, "invoke_agent shop"),
        ("execute_tool look", "invoke_agent shop"),
        ("execute_tool peek", "invoke_agent shop"),
        ("fetch", "execute_tool peek"),
        ("invoke_agent shop", "request"),
        ("query", "execute_tool look"),
    ]
    [turn] = app.spans("invoke_agent")
    assert (turn.attributes["longwatch.status"], turn.attributes["longwatch.prompt.version"]) == ("answered", "v7")
    assert [s.attributes["gen_ai.response.finish_reasons"] for s in app.spans("chat")] == [["tool_use"], ["end_turn"]]
    assert app.tokens() == (session.usage.tokens,) * 2
    assert sum(point.as_double for point in app.points("longwatch.cost")) == pytest.approx(sim.cost_usd)
    assert sum(point.count for point in app.points("gen_ai.client.operation.duration")) == 5
    assert not any(span.failed or "longwatch.interrupted" in span.attributes for span in app.spans())


@pytest.mark.parametrize("mode", ["send", "asend"])
def test_subagents_share_the_trace_and_the_conversation_id(app, mode):
    script = [call("scout", **{name: "Find it" for name, f in lw.Brief.model_fields.items() if f.is_required()})]
    with Simulator([*script, "Nothing.", "Done."]) as sim:
        session = make_agent(sim, tools=[lw.Subagent("scout", "Searches.")]).session("case-1")
        run(session, mode, "Hello")
    [child] = app.spans("invoke_agent scout")
    assert child.parent == "execute_tool scout"
    assert child.attributes["longwatch.session.id"].startswith("case-1/scout-")
    assert len({span.trace for span in app.spans()}) == 1
    assert {span.attributes["gen_ai.conversation.id"] for span in app.spans()} == {"case-1"}
    assert app.tokens() == (session.usage.tokens,) * 2


def test_the_sdks_span_in_a_tool_nests_under_the_tool(app):
    with Simulator([call("ask"), "Inner.", "Done."]) as sim:
        client = sim.client(open_telemetry={"tracer_provider": app.tracers})

        @lw.tool(read_only=True)
        def ask() -> str:
            """Ask."""
            return client.messages.create(model=MODEL, max_tokens=9, messages=[{"role": "user", "content": "?"}]).id

        make_agent(sim, client=client, tools=[ask]).session("case-1").send("Hello")
    assert [span.parent for span in app.spans("anthropic.")] == ["execute_tool ask"]
    assert sum(span.attributes.get("gen_ai.operation.name") == "chat" for span in app.spans()) == 3


@pytest.mark.parametrize("sdk_traces", [True, False])
@pytest.mark.parametrize("stream", [True, False])
def test_the_middleware_counts_tokens_once(app, sdk_traces, stream):
    with Simulator(["Hello."]) as sim, app.span("request"), lw.open_session("case-1"):
        option = {"tracer_provider": app.tracers} if sdk_traces else False
        messages = sim.client(middleware=[lw.Middleware()], open_telemetry=option).messages
        request = {"model": MODEL, "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]}
        if stream:
            with messages.stream(**request) as events:
                usage = events.get_final_message().usage
        else:
            usage = messages.create(**request).usage
    [ours] = app.spans("longwatch.middleware")
    assert ours.parent == ("anthropic.messages.create" if sdk_traces else "request")
    assert (ours.attributes["gen_ai.conversation.id"], ours.attributes["longwatch.status"]) == ("case-1", "answered")
    assert app.tokens() == (usage.input_tokens + usage.output_tokens,) * 2
    assert sum(span.attributes.get("gen_ai.operation.name") == "chat" for span in app.spans()) == 1


def test_guarded_calls_show_the_gates_decisions(app):
    with lw.open_session("case-1"), app.span("request"):
        refund(order_id="A", amount=300)
        refund(order_id="A", amount=300)
        with pytest.raises(lw.ApprovalNeeded):
            refund(order_id="B", amount=300)
    spans = app.spans("execute_tool refund")
    assert [span.attributes.get("longwatch.gate.verdict") for span in spans] == [None, "repeat", "held"]
    assert {(span.parent, span.failed) for span in spans} == {("request", False)}
    assert spans[2].events["longwatch.opened"]["kind"] == "approval"
    assert sum(point.as_int for point in app.points("longwatch.gated")) == 2


def test_retries_and_the_fallback_are_shown(app):
    with Simulator(lambda request: Fault.overloaded() if request.model == MODEL else "Done.", clock=FakeClock()) as sim:
        make_agent(sim, fallback=[SPARE]).session("case-1").send("Hello")
    *failed, last = app.spans("chat")
    assert {(span.name, span.failed, span.attributes["error.type"]) for span in failed} == {(CHAT, True, "overloaded")}
    assert (last.name, last.failed, last.attributes["longwatch.retry"]) == (f"chat {SPARE}", False, len(failed))
    assert app.spans("invoke_agent")[0].events["longwatch.fallback"] == {"from": MODEL, "to": SPARE}


def test_folds_and_cache_misses_are_shown_and_summaries_counted(app):
    with Simulator(lambda request: "Noted.", clock=FakeClock()) as sim:
        session = make_agent(sim, context=lw.Context(ceiling_tokens=50_000)).session("case-1")
        for n in range(22):
            session.send(f"{PRIVATE} {n} " * 1_000)
            sim.clock.sleep(4_000 if n == 2 else 1)
    assert sum("longwatch.folded" in span.events for span in app.spans()) == len(session.folds()) > 0
    assert sum("longwatch.cache_missed" in span.events for span in app.spans("chat")) == len(session.cache_misses()) > 0
    assert "summary" in {span.attributes["longwatch.purpose"] for span in app.spans("chat")}
    assert app.tokens() == (session.usage.tokens,) * 2
    assert not any(PRIVATE.encode() in body for _, body in app.bodies)


def private_run():
    @lw.tool
    def breaks(note: str) -> str:
        """Break."""
        raise RuntimeError(note)

    wanted = [
        ("refund", {"order_id": PRIVATE, "amount": 1}),
        ("refund", {"order_id": f"{PRIVATE}2", "amount": 900}),
        ("breaks", {"note": PRIVATE}),
        (PRIVATE, {}),
    ]
    with Simulator([calls(*wanted), Fault.status(400, message=PRIVATE)]) as sim:
        assert make_agent(sim, system=PRIVATE, tools=[refund, breaks]).session("case-1").send(PRIVATE).error


def test_content_stays_out_of_spans_metrics_and_logs(app, caplog):
    caplog.set_level(logging.DEBUG, "longwatch")
    private_run()
    assert [span.failed for span in app.spans("execute_tool")] == [False, False, True, True]
    assert app.spans("invoke_agent")[0].attributes["error.type"] == "invalid_request"
    assert [plain(point.attributes)["longwatch.status"] for point in app.points("longwatch.runs")] == ["failed"]
    assert not any(PRIVATE.encode() in body for _, body in app.bodies)
    assert "case-1" in caplog.text
    assert PRIVATE not in caplog.text


def test_content_is_sent_when_asked_for(app):
    app.configure(content=True)
    private_run()
    [said] = json.loads(app.spans("invoke_agent")[0].attributes["gen_ai.input.messages"])
    assert said == {"role": "user", "parts": [{"type": "text", "content": PRIVATE}]}
    assert PRIVATE in app.spans("chat")[0].attributes["gen_ai.output.messages"]
    tool = app.spans("execute_tool")[0].attributes
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"order_id": PRIVATE, "amount": 1}
    assert tool["gen_ai.tool.call.result"] == f"refunded {PRIVATE}"
    with pytest.raises(lw.ConfigError, match="True or False"):
        otel.configure(content="false")


def test_a_suspended_stream_leaves_the_readers_context_alone(app):
    async def read(session):
        return {trace.get_current_span() async for _ in session.astream("Hello")}

    with Simulator(lambda request: "One two three four five six.") as sim, app.span("request") as request:
        session = make_agent(sim).session("case-1")
        assert asyncio.run(read(session)) == {request}
        stream = session.stream("Again")
        next(stream)
        assert trace.get_current_span() is request
        stream.close()
    assert [span.attributes.get("longwatch.interrupted") for span in app.spans("invoke_agent")] == [None, True]
    assert [span.attributes.get("error.type") for span in app.spans("chat")] == [None, "interrupted"]


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_failing_pipeline_never_breaks_a_run(app, hook):
    def broken(self, span, *arguments, **options):
        if hook == "on_end" or not span.name.startswith("invoke_agent"):
            raise OSError("The collector is gone.")

    app.tracers.add_span_processor(type("Broken", (SpanProcessor,), {hook: broken})())
    with Simulator([call("refund", order_id="A", amount=1), "Done."]) as sim:
        assert make_agent(sim, tools=[refund]).session("case-1").send("Hello").text == "Done."


def test_nothing_is_loaded_until_the_application_sets_a_provider():
    code = """
import sys
import longwatch as lw
from longwatch.testing import Simulator
with Simulator(lambda request: "Hello.") as sim:
    session = lw.Agent("claude-sonnet-5-6", client=sim.client()).session("case-1")
    session.send("Hi")
    print([name for name in sys.modules if name.startswith(("opentelemetry.sdk", "opentelemetry.metrics"))
           or ".otel_" in name])
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider, export
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(export.SimpleSpanProcessor(kept := InMemorySpanExporter()))
    session.send("Hi")
    print([span.name for span in kept.get_finished_spans()])
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert ran.stdout.splitlines() == ["[]", str([CHAT, "invoke_agent default"])]
