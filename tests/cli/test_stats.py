import json
import time

import pytest
from support import make_agent

import longwatch as lw
from longwatch.journal.events import Gated
from longwatch.testing import FakeClock, Fault, Simulator, call


@lw.tool(limit=lw.Limit("amount", per_call=100))
def refund(amount: float) -> str:
    """Refund."""


@pytest.fixture
def agent():
    with Simulator(["Hi.", Fault.status(403), call("refund", amount=500), "Wait.", "Hi."]) as sim:
        make_agent(sim, clock=FakeClock(time.time() - 40 * 86_400)).session("old").send("Hello")
        agent = make_agent(sim, tools=[refund], prompt_version="[bold]v2\x1b[2J")
        for name in ("failed", "held", "fine"):
            agent.session(name).send("Hello")
    return agent


def test_stats(longwatch, agent):
    gate = next(seq for seq, _, event in agent.session("held").events() if isinstance(event, Gated))
    assert longwatch("verdict", "held", gate, "false-alarm").code == 0
    out = " ".join(longwatch("stats").out.split())
    for part in ("[bold]v2[2J", "Runs 3", "Success rate 33.3%", "error: permission 1", "false alarms 1 of 1 reviewed"):
        assert part in out
    assert json.loads(longwatch("stats", "--since", "6 Weeks", "--json").out)["total"]["runs"] == 4
    day = time.strftime("%Y-%m-%d", time.gmtime(next(agent.session("old").events()).at))
    assert json.loads(longwatch("stats", "--since", day, "--until", day, "--json").out)["total"]["runs"] == 1
    assert json.loads(longwatch("stats", "--until", day, "--json").out)["total"]["runs"] == 1
    assert "Nothing ran" in longwatch("stats", "--model", "other").out


def test_a_passed_threshold_sets_the_exit_code(longwatch, agent):
    assert longwatch("stats", "--alert", "success_rate<0.3").code == 0
    ran = longwatch("stats", "--alert", "success_rate < 90%")
    assert ran.code == 1 and "success_rate is 0.3333 over 3 runs, below 0.9" in ran.err
    assert "was not checked" in longwatch("stats", "--model", "typo", "--alert", "success_rate<0.9").err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["stats", "--since", "01/02/2027"], "A time is like"),
        (["stats", "--since", "1d", "--until", "3d"], "start before it ends"),
        (["stats", "--alert", "joy<1"], "metric is one of"),
        (["verdict", "absent", "1", "right"], "no session"),
        (["sessions", "prune", "--older-than", "6m", "--yes"], "A period is like"),
    ],
)
def test_bad_input_names_its_cause(longwatch, agent, arguments, cause):
    ran = longwatch(*arguments)
    assert ran.code == 1 and cause in ran.err


def test_prune_asks_first(longwatch, agent):
    assert "Erase 1 sessions" in longwatch("sessions", "prune", "--older-than", "30d", stdin="n\n").err
    assert len(list(agent.store.sessions())) == 4
    assert "Erased 1 sessions" in longwatch("sessions", "prune", "--older-than", "30d", "--yes").out
    assert [row.id for row in agent.store.sessions(limit=2, offset=1)] == ["held", "failed"]


def test_claim_and_release(longwatch, agent):
    [item] = agent.inbox.items()
    assert longwatch("inbox", "claim", item.id, "--by", "first").code == 0
    assert "claimed by first" in longwatch("inbox", "approve", item.id, "--by", "second").err
    assert longwatch("inbox", "release", item.id, "--by", "second", "--force").code == 0
    assert longwatch("inbox", "approve", item.id, "--by", "second").code == 0
