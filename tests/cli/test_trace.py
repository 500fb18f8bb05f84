import json

import pytest
from support import make_agent

import longwatch as lw
from longwatch.testing import Simulator, call

HOSTILE = "Refund A-17.\x1b[2J\x9b\u202e\u2028#9      00:00:00Z Ended: answered\n#9 too"


@pytest.fixture
def sim():
    @lw.tool(limit=lw.Limit("amount", total=100))
    def refund(amount: float) -> str:
        """Refund an order."""
        return "Refunded. " + "x" * 3_000 + " REF-5"

    with Simulator([call("refund", amount=80), call("refund", amount=90), "I have asked."]) as sim:
        make_agent(sim, tools=[refund], prompt_version="v3").session("case").send(HOSTILE)
        yield sim


def test_the_trace_shows_the_run_and_keeps_outside_text_in_its_margin(sim, longwatch):
    code, out, _ = longwatch("trace", "case")
    rows = [line for line in out.splitlines() if line.startswith("#")]
    assert code == 0 and [int(row.split()[0][1:]) for row in rows] == list(range(1, len(rows) + 1))
    for part in ("Step 1 · claude-sonnet-5-6 · prompt v3 · tool_use", "Gate: refund held", '{"amount":90}', "I have"):
        assert part in out
    assert "Ended: answered · waiting for a person" in rows[-1] and not set("\x1b\x9b\u202e") & set(out)
    assert "REF-5" not in out and "REF-5" in longwatch("trace", "case", "--full").out


def test_what_is_queued_is_counted(sim, longwatch):
    make_agent(sim).session("case").pin(plan="gold")
    assert "Queued for the next run of case: 1" in longwatch("trace", "case").out


def test_json_is_one_document_with_nothing_lost(sim, longwatch):
    out = longwatch("trace", "case", "--json").out
    trace = json.loads(out)
    assert trace["correlation_id"] == "case" and trace["usd"] == pytest.approx(sim.cost_usd)
    assert trace["events"][0]["data"]["content"][0]["text"] == HOSTILE and not set("\x9b\u202e") & set(out)


def test_step_prints_the_bytes_that_were_sent(sim, longwatch):
    assert longwatch("trace", "case", "--step", 2).out.encode() == sim.requests[1].raw


def test_find(sim, longwatch):
    out = longwatch("trace", "case", "--find", "REF-5").out
    assert "step 1: not in view" in out and "steps 2-3: in view" in out and "Sent and ignored" in out
    assert "Never sent" in longwatch("trace", "case", "--find", "A-1").out
    found = json.loads(longwatch("trace", "case", "--find", "A-1", "--partial", "--json").out)
    assert [step["view"] for step in found["steps"]] == ["in_view"] * 3 and found["conclusion"] == "ignored"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["other"], "no session 'other'"),
        (["case", "--step", 0], "steps 1 to 3"),
        (["case", "--step", 4], "steps 1 to 3"),
        (["case", "--find", " ", "--json"], "not blank"),
        (["case", "--find", "x", "--step", 1], "not both"),
    ],
)
def test_bad_input_names_its_cause(sim, longwatch, arguments, cause):
    code, out, err = longwatch("trace", *arguments)
    assert (code, out) == (1, "") and cause in err
