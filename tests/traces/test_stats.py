"""Metrics, verdicts, alerts, claims and retention."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from support import make_agent

import longwatch as lw
from longwatch.journal.events import Gated, ToolFinished
from longwatch.testing import FakeClock, Fault, Simulator, call, say

HOUR, DAY = 3_600, 86_400


@lw.tool(limit=lw.Limit("amount", per_call=100))
def refund(amount: float) -> str:
    """Refund."""
    return "Paid to swordfish."


@pytest.fixture
def sim():
    """The user's message says what the model does: "refund 5", "policy gifts", "slow 3", "fail" or anything else."""

    def script(request):
        if request.tool_results:
            return "Done."
        verb, _, rest = request.messages[-1]["content"][-1]["text"].partition(" ")
        if verb == "slow":
            sim.clock.advance(float(rest))
        return {
            "refund": lambda: call("refund", amount=int(rest)),
            "policy": lambda: call("check_policy", topic=rest),
            "dig": lambda: call("dig", task="slow 2"),
            "fail": lambda: Fault.status(403),
            "refuse": lambda: say("No.", "refusal"),
        }.get(verb, lambda: "Hello.")()

    with Simulator(script, clock=FakeClock()) as sim:
        yield sim


def desk(sim, notify=None, **options):
    escalation = lw.Escalation(policy=lambda topic: None, narrative_seconds=0, notify=notify)
    return make_agent(sim, tools=[refund], escalation=escalation, **options)


def measured(sim, store, **options):
    return lw.stats(store, sim.clock.now() - 400 * DAY, sim.clock.now() + 1, **options)


def test_each_metric(sim):
    agent = desk(sim, system="Be kind. " * 2_000)
    for text in ("hello", "refund 5", "refund 500", "fail", "policy gifts", "policy gifts", "policy pets"):
        agent.session().send(text)
    held = agent.session()
    held.send("I want to speak to a human.")
    held.send("Anyone there?")  # for the person, so no run of the agent's
    found = measured(sim, agent.store)
    total = found.total
    assert total.outcomes == {"answered": 2, "waiting": 1, "failed": 1, "handed_off": 4}
    assert (total.runs, total.success_rate, total.failures) == (8, 0.25, {"permission": 1})
    assert total.escalation_rates == {"explicit_request": 1 / 8, "policy_gap": 3 / 8, "no_progress": 0}
    assert (total.calls, total.blocked, total.gate_block_rate) == (5, 1, 0.2)
    assert total.cost_per_run_usd == pytest.approx(sim.cost_usd / 8)
    assert total.prompt_tokens + total.output_tokens == sum(sim.billed.values())
    assert total.cache_hit_rate == sim.billed["cache_read"] / total.prompt_tokens > 0.8
    assert [(clause.id, clause.count) for clause in found.silent_clauses] == [("none:gifts", 2), ("none:pets", 1)]


def test_an_empty_period_has_no_rates():
    total = lw.stats(lw.Store()).total
    assert (total.runs, total.success_rate, total.p95_seconds, total.cost_per_run_usd) == (0, None, None, None)


@pytest.mark.parametrize("seed", range(3))
def test_groups_periods_and_percentiles_agree_with_a_plain_count(sim, seed):
    rng, runs = random.Random(seed), []
    models = ("claude-sonnet-5-6", "claude-haiku-5-5")
    agents = {(model, v): make_agent(sim, model, prompt_version=v) for model in models for v in ("v1", "v2")}
    for _ in range(80):
        sim.clock.advance(rng.expovariate(1 / 900))
        key, seconds = rng.choice(list(agents)), round(rng.lognormvariate(1, 1.5) + 0.01, 2)
        outcome = agents[key].session(f"s{rng.randrange(20)}").send(f"slow {seconds}")
        runs.append((sim.clock.now(), key, seconds, outcome.cost_usd))
    found = lw.stats(agents[key].store, runs[20][0], runs[60][0])
    inside = [run for run in runs if found.since <= run[0] < found.until]
    assert found.total.runs == sum(point.metrics.runs for point in found.series) == len(inside)
    for group in found.groups:
        own = [run for run in inside if run[1] == (group.model, group.prompt_version)]
        seconds = sorted(run[2] for run in own)
        assert group.metrics.cost_usd == pytest.approx(sum(run[3] for run in own))
        assert group.metrics.p50_seconds == pytest.approx(seconds[(len(own) - 1) // 2], rel=0.021)
        assert group.metrics.p95_seconds == pytest.approx(seconds[-(-len(own) * 95 // 100) - 1], rel=0.021)
    only = measured(sim, agents[key].store, prompt_version="v2", model=models[1]).total
    assert only.runs == sum(run[1] == (models[1], "v2") for run in runs)


def test_a_subagent_is_cost_and_no_run(sim):
    agent = make_agent(sim, tools=[lw.Subagent("dig", "Dig.")], prompt_version="v7")
    agent.session().send("dig")
    [group] = measured(sim, agent.store).groups
    assert (group.prompt_version, group.metrics.runs, group.metrics.steps) == ("v7", 1, 3)
    assert group.metrics.cost_usd == pytest.approx(sim.cost_usd)


def test_a_branch_is_not_counted_twice(sim):
    layer = lw.Middleware(clock=sim.clock)
    client, history = sim.client(middleware=[layer]), [{"role": "user", "content": "hello"}]
    history.append({"role": "assistant", "content": "Hello."})
    for messages in ([history[0]], *([*history, {"role": "user", "content": text}] for text in "abc")):
        client.messages.create(model="claude-sonnet-5-6", max_tokens=100, messages=messages)
    total = measured(sim, layer.store).total
    assert (total.runs, total.steps, total.cost_usd) == (4, 4, pytest.approx(sim.cost_usd))


def test_a_run_under_way_is_counted_once(sim):
    agent = desk(sim)
    with closing(agent.session("s").stream("refund 5")) as events:
        next(event for event in events if isinstance(event, lw.ToolReturned))
        total = measured(sim, agent.store).total
        assert (total.runs, total.steps) == (0, 1)
    agent.session("s").resume()
    total = measured(sim, agent.store).total
    assert (total.runs, total.steps, total.calls) == (1, 2, 1)


def test_verdicts(sim):
    agent = desk(sim)
    session = agent.session("s")
    session.send("refund 5"), session.send("refund 500")
    ran, gate, held = (seq for seq, _, event in session.events() if isinstance(event, Gated | ToolFinished))
    for seq, verdict in ((gate, "right"), (gate, "false_alarm"), (gate, "false_alarm"), (ran, "missed")):
        lw.give_verdict(agent.store, "s", seq, verdict, by="reviewer")
    for seq, verdict in ((gate, "missed"), (ran, "false_alarm"), (held, "missed"), (1, "right"), (999, "right")):
        with pytest.raises(lw.DecisionError):
            lw.give_verdict(agent.store, "s", seq, verdict, by="reviewer")
    [group] = measured(sim, agent.store).groups
    m = group.metrics
    assert (m.blocks_reviewed, m.false_alarms, m.calls_reviewed, m.missed_cases) == (1, 1, 1, 1)


def test_an_alert_is_told_once_through_the_handoff_notifier(sim):
    told = []
    agent = desk(sim, told.append, alerts=[lw.Alert("success_rate", below=0.7, min_runs=4)])
    for n, text in enumerate(("fail", "fail", "fail", "hello", "fail", "fail")):
        assert len(agent.inbox.items()) == (n >= 4)
        agent.session().send(text)
        sim.clock.advance(61)
    [item] = told
    assert (item.kind, item.reason) == ("alert", "success_rate is 0.25 over 4 runs, below 0.7.")
    agent.inbox.dismiss(item.id, by="on-call")
    assert not agent.check_alerts()
    sim.clock.advance(3 * HOUR)
    for _ in range(4):
        agent.session().send("fail")
    assert agent.check_alerts() == told[1:] != []


def test_drift_is_measured_against_the_week_before(sim):
    old = make_agent(sim, prompt_version="v1")
    for _ in range(3):
        old.session().send("slow 2")
    sim.clock.advance(DAY)
    alerts = [lw.Alert("p50_seconds", rise=rise, min_runs=3, prompt_version="v2") for rise in (0.5, 2)]
    new = make_agent(sim, prompt_version="v2", alerts=alerts)
    for _ in range(3):
        new.session().send("slow 4")
    [item] = new.check_alerts()
    assert "p50_seconds for v2 is 3.9" in item.reason and "up from 2.0" in item.reason


@pytest.mark.parametrize(
    "bad", [{"metric": "joy", "above": 1}, {"metric": "success_rate"}, {"metric": "success_rate", "below": 90}]
)
def test_an_alert_that_cannot_work_is_refused(bad):
    with pytest.raises(lw.ConfigError):
        lw.Alert(**bad)


def test_a_claim_keeps_others_out_but_not_the_deadline(sim):
    agent = desk(sim)
    [item] = agent.session().send("refund 500").pending

    def claim(name):
        with suppress(lw.DecisionError):
            return lw.Inbox(clock=sim.clock).claim(item.id, by=name).claimed_by

    with ThreadPoolExecutor(4) as pool:
        [winner] = filter(None, pool.map(claim, "abcd"))
    for act in (agent.inbox.approve, agent.inbox.release):
        with pytest.raises(lw.DecisionError, match=f"claimed by {winner}"):
            act(item.id, by="other")
    agent.inbox.release(item.id, by="other", force=True)
    assert claim("other") == "other"
    sim.clock.advance(30 * DAY)
    assert agent.inbox.items(closed=True)[0].state == "expired"


def test_retention_erases_the_old_and_keeps_their_metrics(sim):
    agent = desk(sim)
    for name, text in (("done", "refund 5"), ("ran out", "refund 500"), ("back", "hello"), ("pinned", "hello")):
        agent.session(name).send(text)
    agent.session("held").send("I want to speak to a human.")
    make_agent(sim, tools=[lw.Subagent("dig", "Dig.")]).session("tree").send("dig")
    sim.clock.advance(100 * DAY)
    agent.session("back").send("hello")
    agent.session("pinned").pin(order="A-1")
    before = measured(sim, agent.store).total
    assert lw.prune(agent.store, sim.clock.now() - 90 * DAY, dry_run=True).erased == 3
    pruned = lw.prune(agent.store, sim.clock.now() - 90 * DAY)
    assert (pruned.erased, pruned.kept) == (3, ["held"])
    assert {row.id for row in agent.store.sessions()} == {"back", "pinned", "held"}
    assert measured(sim, agent.store).total == before


@pytest.mark.sqlite
def test_erasure_reaches_every_copy(sim, tmp_path):
    agent = desk(sim, notify=lambda item: 1 / 0)
    session = agent.session("swordfish")
    session.pin(word="swordfish")
    session.send("refund 5")
    [approval] = session.send("refund 500").pending
    session.deny(approval.id, note="swordfish")
    handoff = session.send("policy swordfish").pending[-1]
    agent.inbox.reply(handoff.id, "swordfish", by="staff")
    gate = next(seq for seq, _, event in session.events() if isinstance(event, Gated))
    lw.give_verdict(agent.store, session.id, gate, "right", by="swordfish")

    def copies():
        return [file for file in tmp_path.rglob("*") if file.is_file() and b"swordfish" in file.read_bytes()]

    assert copies()
    agent.store.erase(session.id)
    assert not copies()
    assert measured(sim, agent.store).total.runs == 3
