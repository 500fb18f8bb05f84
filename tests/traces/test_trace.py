import json
from contextlib import closing

import msgspec
import pytest
from support import MODES, make_agent, run

import longwatch as lw
from longwatch.journal import events as ev
from longwatch.testing import FakeClock, Fault, Simulator, call, say
from longwatch.traces import layers
from longwatch.traces.entries import Reader
from longwatch.traces.outline import Outline
from longwatch.traces.trace import Trace
from longwatch.traces.wording import describe

MAIN, SPARE = "claude-sonnet-5-6", "claude-haiku-4-5-20251001"
SMALL = {"ceiling_tokens": 9_000, "keep_steps": 2, "keep_tokens": 500, "index_tokens": 0, "words_tokens": 0}


@pytest.fixture
def sim():
    with Simulator(lambda request: "Done.", clock=FakeClock(), thinking=True) as simulator:
        yield simulator
    assert not simulator.rejected


@pytest.fixture
def store():
    with closing(lw.Store()) as opened:
        yield opened


@lw.tool(read_only=True, keep=["order_id", "note", "lines"], pin=["order_id"])
def lookup(order_id: str) -> dict:
    """Look up one order."""
    return {"order_id": order_id, "note": f'"größe" in C:\\{order_id}\n😀.', "lines": "word " * 900, "bin": "BIN-77"}


@lw.tool(key=["order_id"], limit=lw.Limit("amount", total=500))
def refund(order_id: str, amount: float) -> dict:
    """Refund an order."""
    return {"refunded": amount}


def long_session(sim, mode="send", steps=16, **context):
    sim.add(*(call("lookup", order_id=f"A-{n}") for n in range(1, steps)))
    agent = make_agent(sim, system="Be brief. " * 50, tools=[lookup], context=lw.Context(**SMALL | context))
    assert run(agent.session("case"), mode, "Check every order.")[-1].status == "answered"


def sent(sim):
    return [request for request in sim.requests if request.kind == "turn"]


def assert_exact(trace, requests):
    rebuilt = [trace.request(step) for step in range(1, len(requests) + 1)]
    assert rebuilt == [(request.raw, request.betas) for request in requests]


def of_kind(trace, kind):
    return [entry for entry in trace.entries() if entry.kind == kind]


@pytest.mark.parametrize(("mode", "summary"), [*((mode, "auto") for mode in MODES), ("send", "own")])
def test_requests_are_exact_across_folds(sim, store, mode, summary):
    if mode.startswith("a"):
        sim.client = sim.async_client
    long_session(sim, mode, summary=summary)
    trace = Trace(store, "case")
    assert len(of_kind(trace, "folded")) > 1 and len(sent(sim)) == 16
    assert_exact(trace, sent(sim))


def test_retries_fallback_and_a_discarded_reply(sim, store):
    session = make_agent(sim, fallback=[SPARE], prompt_version="v7", effort="low").session("case")
    sim.add(say("Half an ans", "max_tokens"), "Whole.")
    sim.inject(Fault.overloaded())
    session.send("Hello")
    sim.outage(MAIN)
    session.send("Still there?")
    trace = Trace(store, "case")
    assert_exact(trace, sent(sim))
    cut, whole, spare = (entry.data for entry in of_kind(trace, "replied"))
    assert (cut["attempt"], cut["stop_reason"], cut["fate"]) == (2, "max_tokens", "discarded")
    assert (whole["attempt"], whole["prompt_version"], whole["moved_from"]) == (1, "v7", None)
    assert whole["parameters"]["output_config"] == {"effort": "low"}
    assert (spare["model"], spare["moved_from"]) == (SPARE, MAIN) and "output_config" not in spare["parameters"]
    assert "overloaded" in of_kind(trace, "attempt_failed")[0].title
    assert trace.usd == pytest.approx(sim.cost_usd)


def test_requests_stay_exact_when_a_deploy_only_reorders_keys(sim, store):
    for names in ("ab", "ba"):
        schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
        tool = lw.Tool(name="t", description="A tool.", input_schema=schema, run=lambda *_: "", read_only=True)
        make_agent(sim, tools=[tool]).session("case").send("Hello")
    assert_exact(Trace(store, "case"), sent(sim))


@pytest.mark.parametrize("streaming", [False, True])
def test_a_middleware_conversation_inside_a_guard_session(sim, store, streaming):
    client = sim.client(middleware=[lw.Middleware(context=lw.Context(**SMALL))])
    messages = []

    def ask(text):
        messages.append({"role": "user", "content": text})
        options = {"model": MAIN, "max_tokens": 500, "messages": messages}
        if streaming:
            with client.messages.stream(**options) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(**options)
        messages.append({"role": "assistant", "content": reply.content})

    with lw.open_session("case"):
        for n in range(10):
            ask(f"Größe {n} 😀 " + "word " * 900)
        refund(order_id="A-1", amount=300)
        with pytest.raises(lw.ApprovalNeeded):
            refund(order_id="A-2", amount=300)
        trace = Trace(store, "case")
        assert of_kind(trace, "folded")
        assert_exact(trace, sent(sim))
        assert of_kind(trace, "gated")[0].data["arguments"] == {"order_id": "A-2", "amount": 300}
        del messages[-2:]
        ask("Let me put that another way.")

    trace = Trace(store, "case")
    assert [entry.step for entry in of_kind(trace, "replied")] == [*range(1, 11), 10]  # a branch's copy is not repeated
    assert trace.usd == pytest.approx(sim.cost_usd)
    with pytest.raises(lw.InputError, match="2 conversations"):
        trace.request(1)
    branch = Trace(store, of_kind(trace, "branched")[0].session)
    assert branch.correlation_id == "case" and branch.request(10).body == sent(sim)[-1].raw


def test_requests_are_exact_after_a_pause_and_on_a_server_held_thread(sim, store):
    sim.add(say("Searching.", "pause_turn"), "Found.")
    make_agent(sim).session("paused").send("Look it up.")
    assert_exact(Trace(store, "paused"), sent(sim))

    client, thread = sim.client(middleware=[lw.Middleware()]), {"type": "create"}
    with lw.open_session("threaded"):
        for text in ("Order A-17.", "Thanks."):
            messages = [{"role": "user", "content": text}]
            reply = client.beta.messages.create(
                model=MAIN, max_tokens=500, messages=messages, thread=thread, betas=["message-threads-2026-08-12"]
            )
            thread = {"type": "continue", "previous_message_id": reply.id}
    trace = Trace(store, "threaded")
    assert [trace.request(step).body for step in (1, 2)] == [request.raw for request in sent(sim)[2:]]
    assert b"A-17" not in trace.request(2).body and [each.view for each in trace.find("A-17")] == ["in_view"] * 2


def test_subagents_share_the_correlation_id(sim, store):
    sim.add(call("dig", task="Find the revenue."), "It was 42.", "Revenue was 42.")
    make_agent(sim, tools=[lw.Subagent("dig", "Research one question.")]).session("case").send("Revenue?")
    trace = Trace(store, "case")
    parent, child = trace.sessions
    assert child.is_subagent and child.owner == parent.id
    assert {(entry.correlation_id, entry.session) for entry in trace.entries()} == {
        ("case", "case"),
        ("case", child.id),
    }
    assert Trace(store, child.id).request(1).body == sent(sim)[1].raw
    assert trace.usd == pytest.approx(sim.cost_usd)


def test_a_page_from_anywhere_equals_the_whole_trace(sim, store):
    sim.add(call("refund", order_id="A-1", amount=300), call("refund", order_id="A-2", amount=300), "Asked.")
    session = make_agent(sim, tools=[refund], prompt_version="v1").session("case")
    sim.inject(Fault.overloaded(), Fault.overloaded())
    session.approve(session.send("Refund both.").pending[0].id)
    session.resume()
    whole = list(Trace(store, "case").entries())
    results = [entry for entry in whole if entry.kind == "tool_finished"]
    assert [entry.data["arguments"]["order_id"] for entry in results] == ["A-1", "A-2", "A-2"]
    outline = Outline(store, "case")
    for after in range(len(whole)):
        assert Reader(outline, "case").page(after, 2) == whole[after : after + 2]
    assert Reader(outline, "case").page(0, 2, ["tool_finished"], before=10**6) == results[-2:]


@pytest.mark.parametrize("kind", ev.all_kinds())
def test_every_kind_of_event_has_its_own_words(kind):
    def least(info):
        if isinstance(info, msgspec.inspect.StructType):
            return info.cls(**{field.name: least(field.type) for field in info.fields if field.required})
        if isinstance(info, msgspec.inspect.UnionType):
            return least(info.types[0])
        samples = {"StrType": "x", "IntType": 1, "FloatType": 1.0, "ListType": [], "DictType": {}, "TupleType": (1, 1)}
        return getattr(info, "values", [samples.get(type(info).__name__)])[0]

    known = {"step": 1, "attempt": 1, "prompt_version": None, "moved_from": None}
    words = describe(least(msgspec.inspect.type_info(kind)), 1, known)
    assert words.title and '"kind"' not in words.text


@pytest.mark.parametrize("summary", ["auto", "own"])
def test_find_agrees_with_what_the_model_could_read(sim, store, summary):
    long_session(sim, summary=summary)
    trace = Trace(store, "case")
    for value in ('"größe" in C:\\A-2\n😀', "Be brief.", "Check every order.", "Look up one order"):
        escaped = json.dumps(value, ensure_ascii=False)[1:-1]
        assert [each.view == "in_view" for each in trace.find(value)] == [escaped in each.text for each in sent(sim)]
    search = trace.find('"größe" in C:\\A-2\n😀')
    sightings = list(search)
    assert list(dict.fromkeys(each.view for each in sightings)) == ["absent", "in_view", "left"]
    assert sightings[2].places[0].layer == "tool_results" and search.conclusion == "ignored"


@pytest.mark.parametrize(
    ("value", "views", "conclusion"),
    [
        ("A-170", ["in_view", "in_view"], "used"),
        ("A-17", ["absent", "absent"], "unknown"),
        ("170", ["in_view", "in_view"], "used"),
        ("70", ["absent", "absent"], "unknown"),
        ("BIN-77", ["absent", "trimmed"], "never_sent"),
        ("<longwatch:x>", ["in_view", "in_view"], "ignored"),
        ("é/😀", ["in_view", "in_view"], "ignored"),
        ("Z-9", ["absent", "absent"], "unprompted"),
        ("tool_use", ["absent", "absent"], "unknown"),
    ],
)
def test_find_tells_never_sent_from_ignored(sim, store, value, views, conclusion):
    sim.add(call("lookup", order_id="A-170"), "It is in bin Z-9.")
    make_agent(sim, tools=[lookup]).session("case").send(r'Find A-170. <longwatch:x> "\\u00E9\\/\\ud83d\\ude00"')
    search = Trace(store, "case").find(value)
    assert [each.view for each in search] == views and search.conclusion == conclusion


def test_find_says_when_the_server_may_have_cleared_a_value(sim, store):
    long_session(sim, steps=2, clear_tool_results={})
    trace = Trace(store, "case")
    assert [each.server_may_clear for each in trace.find("größe")] == [False, True]
    assert not any(each.server_may_clear for each in trace.find("Check every"))


@pytest.mark.parametrize("summary", ["auto", "own"])
def test_layers_add_up_and_do_not_depend_on_where_reading_starts(sim, store, summary):
    long_session(sim, summary=summary)
    outline = Outline(store, "case")
    points = list(layers.points(outline, 1, 16))
    assert [point.tokens for point in points] == [request.tokens for request in sent(sim)]
    assert layers.sizes(outline) == [(point.step, point.tokens) for point in points]
    assert all(abs(sum(point.layers.values()) - point.tokens) < 6 for point in points)
    folded = next(n for n, point in enumerate(points) if "fold" in dict(point.marks))
    before, after = points[folded - 1].layers, points[folded].layers
    assert before["carry_over"] == 0 < after["carry_over"] and after["tool_results"] < before["tool_results"]
    for point in points:
        assert list(layers.points(outline, point.step, point.step)) == [point]


def test_facts_keep_their_history(sim, store):
    session = make_agent(sim).session("case")
    for plan in ("basic", "basic", "gold"):
        session.pin(plan=plan)
    session.unpin("plan")
    session.send("Hello")
    [fact] = Trace(store, "case").facts()
    assert [change.json for change in fact.changes] == ['"basic"', '"gold"', None]
