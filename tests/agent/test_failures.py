import pytest
from support import MODES, make_agent, run, shown_text

import longwatch as lw
from longwatch.testing import Fault, Reply, call, say

MAIN, SPARE = "claude-sonnet-5-6", "claude-haiku-4-5-20251001"


@pytest.mark.parametrize("mode", ["send", "astream"])
@pytest.mark.parametrize(
    ("stop", "reason", "requests"),
    [
        ("max_tokens", "cut_off", 3),
        ("model_context_window_exceeded", "context_overflow", None),
        ("schema_enforcement_failed", "schema_failed", 3),
        ("server_timeout", "server_timeout", 3),
        ("refusal", "refusal", 1),
        ("brand_new", "unknown_stop_reason", 1),
    ],
)
def test_an_unfinished_reply_is_never_an_answer_and_its_calls_never_run(sim, mode, stop, reason, requests):
    ran = []
    content = [*say("I will pay").content, *call("pay", amount=2400).content]
    sim.script = lambda request: Reply(content, stop)
    session = make_agent(sim, tools=[lw.tool(lambda amount: ran.append(amount), name="pay")]).session()
    *events, outcome = run(session, mode, "Pay")
    assert (outcome.status, outcome.text, outcome.error.reason) == ("failed", None, reason)
    assert not ran and not shown_text(events) and requests in (None, len(sim.requests))
    sim.script = ["Fine."]
    assert session.send("Try again").text == "Fine."


def test_a_cut_off_reply_is_asked_for_again_with_more_room(sim):
    sim.add(say("Half", "max_tokens"), "Whole.")
    assert make_agent(sim).session().send("Write").text == "Whole."
    first, second = sim.requests
    assert second.body["max_tokens"] > first.body["max_tokens"] and "output limit" in second.last_user_text


def test_a_cut_off_reply_is_resumed_with_its_token(sim):
    sim.add(say("Half", "max_tokens"), " and half.")
    assert make_agent(sim, options={"resumption": {"type": "enabled"}}).session().send("Write").status == "answered"
    assert sim.requests[1].body["resumption"]["token"]


def test_empty_answers_are_prompted_and_then_fail(sim):
    sim.add("", "Here.", "", " ", "")
    session = make_agent(sim).session()
    assert session.send("One").text == "Here."
    assert session.send("Two").error.reason == "empty_answer"


def test_a_paused_turn_is_sent_back_unchanged(sim):
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    sim.add(Reply([use], "pause_turn"), Reply([found, *say("Found.").content]), "Bye.")
    session = make_agent(sim, tools=[{"type": "web_search_20250305", "name": "web_search"}]).session()
    assert session.send("Search").text == "Found."
    assert sim.requests[1].messages[-1] == {"role": "assistant", "content": [use]}
    assert session.send("Thanks").text == "Bye."


def test_a_stop_sequence_is_an_answer(sim):
    sim.add(say("One", "stop_sequence"))
    assert make_agent(sim, options={"stop_sequences": ["END"]}).session().send("Go").text == "One"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (Fault.status(400), "invalid_request"),
        (Fault.status(400, message="Your credit balance is too low"), "spend_cap"),
        (Fault.status(401), "authentication"),
        (Fault.status(402), "billing"),
        (Fault.status(403), "permission"),
        (Fault.status(404), "not_found"),
        (Fault.status(413), "context_overflow"),
        (Fault.status(500, headers={"x-should-retry": "false"}), "server_error"),
        (Fault.spend_cap(), "spend_cap"),
    ],
)
def test_what_waiting_cannot_cure_is_tried_once(sim, fault, reason):
    sim.script = lambda request: fault
    session = make_agent(sim, fallback=[SPARE]).session()
    assert session.send("Hello").error.reason == reason
    assert len(sim.attempts) == 1
    sim.script = ["Hi."]
    assert session.resume().text == "Hi."


LONG = "A reply that is long enough to come in several pieces, so that it can break half-way."
BRIEF_FAULTS = [
    *(Fault.status(code) for code in (408, 409, 500, 504, 529)),
    Fault.disconnect(),
    Fault.error_event(LONG),
    Fault.early_close(LONG),
    Fault.dropped(LONG),
    Reply.recorded(
        {
            "content": [{"type": "tool_use", "id": "toolu_1", "name": None, "input": {}}],
            "stop_reason": "tool_use",
            "usage": {"output_tokens": 1},
        }
    ),
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fault", BRIEF_FAULTS, ids=lambda fault: getattr(fault, "kind", "malformed"))
def test_a_brief_fault_is_retried_on_the_same_model(sim, mode, fault):
    sim.add(fault, "Hi.")
    client = sim.async_client() if mode.startswith("a") else sim.client()
    events = run(make_agent(sim, fallback=[SPARE], client=client).session(), mode, "Hello")
    assert (events[-1].text, events[-1].model) == ("Hi.", MAIN)
    assert len(sim.attempts) == 2 and len(sim.clock.sleeps) == 1
    assert shown_text(events) == ("Hi." if "stream" in mode else "")


@pytest.mark.parametrize("client", ["bedrock_client", "vertex_client"])
@pytest.mark.parametrize("fault", [Fault.error_event(LONG), Fault.early_close(LONG), Fault.dropped(LONG)])
def test_a_broken_cloud_stream_is_retried(sim, client, fault):
    sim.add(fault, "Hi.")
    assert shown_text(make_agent(sim, client=getattr(sim, client)()).session().stream("Hello")) == "Hi."


@pytest.mark.parametrize("mode", ["stream", "astream"])
def test_silence_ends_a_stream_and_pings_do_not(sim, mode):
    sim.add(Fault.stall("Never."), Fault.stall(LONG, 0.8, pings=True))
    events = run(make_agent(sim, retry=lw.Retry(stall_seconds=0.5)).session(), mode, "Hello")
    assert lw.Discarded("stalled") in events and shown_text(events) == events[-1].text == LONG


def test_retry_after_is_obeyed_with_jitter(sim):
    sim.add(*[Fault.rate_limited(20), "Hi."] * 3)
    for _ in range(3):
        assert make_agent(sim).session().send("Hello").text == "Hi."
    assert len(set(sim.clock.sleeps)) == 3 and all(20 <= wait <= 25 for wait in sim.clock.sleeps)


def test_a_long_wait_parks_every_session_on_the_store(sim):
    sim.add(Fault.rate_limited(3_600), "Hi.")
    first, second = make_agent(sim).session(), make_agent(sim).session()
    errors = [first.send("One").error, second.send("Two").error]
    assert {(error.reason, error.retry_at) for error in errors} == {("rate_limited", sim.clock.now() + 3_600)}
    assert len(sim.attempts) == 1
    sim.clock.advance(3_600)
    assert second.resume().text == "Hi."


def test_lasting_overload_moves_to_a_fallback_that_fits_and_back(sim):
    sim.script = lambda request: "Noted."
    context = lw.Context(fold="when_full")
    agent = make_agent(sim, fallback=[lw.Model(SPARE, window=20_000)], effort="low", max_tokens=1_000, context=context)
    session = agent.session()
    for n in range(6):
        session.send(f"Part {n}: " + "word " * 3_000)
    sim.outage(MAIN)
    assert sim.requests[-1].tokens > 20_000
    assert session.send("And now?").model == SPARE
    assert sum(sim.clock.sleeps) >= 10 and sim.requests[-1].tokens < 20_000
    sent = len(sim.attempts)
    assert agent.session().send("Hello").model == SPARE and len(sim.attempts) == sent + 1
    sim.restore(MAIN)
    sim.clock.advance(120)
    assert session.send("Back?").model == MAIN


def cache_is_down(question):
    raise ConnectionError


@pytest.mark.parametrize(
    ("degraded", "text"),
    [
        (None, None),
        ("Sorry.", "Sorry."),
        (lw.Degraded("Sorry.", {"opening hours": "9 to 5."}), "9 to 5."),
        (lw.Degraded("Sorry.", cache_is_down), "Sorry."),
    ],
)
def test_the_last_rungs_are_marked_and_resumable(sim, degraded, text):
    sim.outage(MAIN)
    sim.outage(SPARE)
    session = make_agent(sim, fallback=[SPARE], degraded=degraded).session()
    outcome = session.send("Opening hours?")
    assert (outcome.status, outcome.text, outcome.degraded) == ("answered" if text else "failed", text, bool(text))
    assert outcome.error.reason == "overloaded" and len(sim.attempts) < 25
    sim.restore(MAIN)
    sim.clock.advance(120)
    sim.add("8 to 6.")
    assert session.resume().text == "8 to 6."
