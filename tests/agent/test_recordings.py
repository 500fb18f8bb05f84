"""Every response that the real API gave in the recordings goes through an agent."""

import gzip
import json

import pytest
from support import make_agent, run

import longwatch as lw
from longwatch.testing import FakeClock, Fault, Reply, Simulator


@pytest.fixture(scope="module")
def exchanges(shared_data):
    with gzip.open(shared_data / "exchanges.jsonl.gz") as lines:
        return [exchange for line in lines if (exchange := json.loads(line))["endpoint"] == "/v1/messages"]


def test_every_reply_is_digested_and_can_be_sent_back(exchanges):
    problems, played = [], [exchange for exchange in exchanges if exchange["status"] == 200]
    with Simulator(lambda request: "Done.", clock=FakeClock(), trust_signatures=True) as sim:
        plain = make_agent(sim, "claude-sonnet-4-6")
        compacting = make_agent(sim, "claude-sonnet-4-6", context=lw.Context(compact_at_tokens=50_000))
        for exchange in played:
            streamed = "sse" in exchange
            reply = Reply.recorded_stream(exchange["sse"]) if streamed else Reply.recorded(exchange["response"])
            sim.add(reply)
            asked_to_compact = "compact_20260112" in json.dumps(exchange["request"].get("context_management"))
            session = (compacting if asked_to_compact else plain).session()
            outcome = run(session, "stream" if streamed else "send", "Go")[-1]
            stored = next(event for _, _, event in session.events() if hasattr(event, "stop_reason"))
            refused = reply.stop_reason == "refusal"
            checks = {
                "outcome": outcome.status == ("failed" if refused else "answered"),
                "stop": stored.stop_reason == reply.stop_reason,
                "blocks": all(block in stored.content for block in reply.content if block["type"] != "text"),
                "next": session.send("More").text == "Done.",
            }
            if not all(checks.values()) or sim.rejected:
                problems.append((exchange["path"], checks, sim.rejected[:1]))
                sim.rejected.clear()
    assert len(played) > 300 and problems == []


def test_every_error_is_named(exchanges):
    reasons = {400: "invalid_request", 404: "not_found", 429: "rate_limited"}
    failed = [exchange for exchange in exchanges if exchange["status"] != 200]
    assert failed
    with Simulator(clock=FakeClock()) as sim:
        for exchange in failed:
            error = exchange["response"]["error"]
            fault = Fault.status(exchange["status"], error["type"], error["message"])
            sim.script = lambda request, fault=fault: fault
            assert make_agent(sim).session().send("Go").error.reason == reasons[exchange["status"]]
