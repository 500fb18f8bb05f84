"""Subagents, through `Agent` and the simulator."""

import asyncio
import json
import multiprocessing
import os
import signal
import threading
import time

import anthropic
import pytest
from support import MODES, make_agent, result_of, run

import longwatch as lw
from longwatch.journal.events import Ended
from longwatch.testing import FakeClock, Fault, Simulator, call, calls

TEXT = "Revenue was 42 in 2025."


class Http(Exception):
    def __init__(self, status):
        super().__init__(f"HTTP {status}")
        self.status = status


def reader(seen):
    @lw.tool(read_only=True)
    def read(name: str):
        seen.append(name)
        if name.isdigit():
            raise Http(int(name))
        if name == "slow":
            raise TimeoutError
        return [] if name == "empty" else lw.Source(f"{name}.md", f"{TEXT}\n\nPRIVATE-TRANSCRIPT")

    return read


def task_of(request):
    return request.messages[0]["content"][0]["text"]


def is_parent(request):
    return any(block.get("text") == "Go." for block in request.messages[0]["content"])


def record(request):
    source = request.tool_results[0]["content"][0]["source"]
    return call("record_findings", findings=[{"claim": TEXT, "source": source, "excerpt": TEXT}])


def research(request):
    """Reads the sources that its task names, records the first, and always claims success."""
    if len(request.messages) == 1:
        return calls(*[("read", {"name": name}) for name in task_of(request).split()])
    if len(request.messages) == 3 and "search_result" in json.dumps(request.tool_results[0]):
        return record(request)
    return "Complete success."


def team(tasks, child=research, first=()):
    def script(request):
        if not is_parent(request):
            return child(request)
        turns = [*first, calls(*[("dig", {"task": task}) for task in tasks])]
        step = sum(message["role"] == "assistant" for message in request.messages)
        return turns[step] if step < len(turns) else "Done."

    return Simulator(script, clock=FakeClock())


def once(name, **arguments):
    return lambda request: call(name, **arguments) if len(request.messages) == 1 else "Over."


def dig(*tools, **options):
    return lw.Subagent("dig", "Digs.", tools=tools, **options)


def payer(paid, **options):
    @lw.tool(**options)
    def pay(amount: int, customer_id: str = "", account: str = ""):
        paid.append(amount)
        return "Paid."

    return pay


@pytest.mark.parametrize("mode", [*MODES, "async client"])
def test_children_run_together_and_return_only_findings(mode):
    together = threading.Barrier(3, timeout=10)

    @lw.tool(read_only=True)
    def read(name: str):
        together.wait()
        return lw.Source(f"{name}.md", f"{TEXT}\n\nPRIVATE-TRANSCRIPT")

    with team("abc") as sim:
        client = sim.async_client() if mode == "async client" else sim.client()
        session = make_agent(sim, tools=[dig(read)], client=client).session()
        outcome = run(session, mode.replace("async client", "asend"), "Go.")[-1]
    results = [result_of(sim.requests[-1], n) for n in range(3)]
    assert [(r["status"], r["findings"][0]["claim"]) for r in results] == [("found", TEXT)] * 3
    assert "PRIVATE" not in sim.requests[-1].text
    assert outcome.cost_usd == pytest.approx(sim.cost_usd) == session.cost_usd


def test_a_turn_costs_only_its_own_children():
    with team("a") as sim:
        session = make_agent(sim, tools=[dig(reader([]))]).session()
        first = session.send("Go.")
        assert session.resume().cost_usd == first.cost_usd
        assert first.cost_usd + session.send("Thanks.").cost_usd == pytest.approx(sim.cost_usd)


@pytest.mark.parametrize(
    ("task", "status", "kind", "tries"),
    [
        ("empty", "nothing_found", None, 1),
        ("403", "failed", "denied", 1),
        ("400", "failed", "invalid", 1),
        ("429", "failed", "rate_limited", 3),
        ("503", "failed", "unavailable", 3),
        ("slow", "failed", "timed_out", 3),
        ("b 403", "partial", "denied", 1),
    ],
)
def test_status_comes_from_the_journal(task, status, kind, tries):
    seen, source = [], task.split()[-1]
    with team([task, "a"]) as sim:
        make_agent(sim, tools=[dig(reader(seen))]).session().send("Go.")
    result = result_of(sim.requests[-1])
    assert (result["status"], seen.count(source)) == (status, tries)
    failures = [
        (f["type"], f["attempts"], source in f["tried"], bool(f["options"])) for f in result.get("failures", [])
    ]
    assert failures == ([(kind, tries, True, True)] if kind else [])
    assert ("findings" in result) == (status == "partial")
    assert result_of(sim.requests[-1], 1)["status"] == "found"


def test_delegating_is_no_search():
    with team("a", lambda r: once("dig", task="b")(r) if task_of(r) == "a" else "There is nothing.") as sim:
        make_agent(sim, tools=[dig(dig(reader([])))]).session().send("Go.")
    assert result_of(sim.requests[-1])["failures"][0]["message"] == "It consulted no source."


def test_a_child_whose_model_fails_keeps_its_findings():
    with team("a", lambda r: research(r) if len(r.messages) < 5 else Fault.status(403, "permission_error")) as sim:
        make_agent(sim, tools=[dig(reader([]))]).session().send("Go.")
    result = result_of(sim.requests[-1])
    assert (result["status"], result["failures"][0]["type"]) == ("partial", "denied")


def test_hooks_scopes_and_the_actor_are_inherited():
    paid, seen = [], []

    def before(arguments, call):
        seen.append((call.tool, call.actor.id, dict(arguments)))
        return "Too much." if arguments.get("amount") == 9 else None

    with team("19", lambda r: once("pay", amount=int(task_of(r)))(r)) as sim:
        agent = make_agent(sim, tools=[dig(payer(paid, scopes=["pay"]))], before=before)
        agent.session(actor=lw.Actor("ann", scopes=["pay"])).send("Go.")
        agent.session(actor=lw.Actor("bob")).send("Go.")
    assert paid == [1]
    assert seen[0] == ("dig", "ann", {"task": "1"})


@pytest.mark.parametrize("verified", [True, False])
def test_identity_and_prerequisites_are_inherited(verified):
    paid = []

    @lw.tool(read_only=True, identity=lw.Identity("customer_id"))
    def find():
        return {"customer_id": "1"}

    with team(
        "12", lambda r: once("pay", amount=int(task_of(r)), customer_id=task_of(r))(r), [call("find")] * verified
    ) as sim:
        make_agent(sim, tools=[find, dig(payer(paid, requires=["find"]))]).session().send("Go.")
        with pytest.raises(lw.ConfigError, match="requires 'fnid'"):
            make_agent(sim, tools=[find, dig(payer(paid, requires=["fnid"]))])
    assert paid == [1] * verified


@pytest.mark.parametrize("per", ["session", "account"])
def test_one_limit_total_for_the_tree(per):
    paid = []
    pay = payer(paid, limit=lw.Limit("amount", total=100, per=per))
    with team("abcd", lambda r: once("pay", amount=30, account=task_of(r))(r), [call("pay", amount=31)]) as sim:
        session = make_agent(sim, tools=[pay, dig(pay)]).session()
        session.pin(account="ours")
        session.send("Go.")
    assert paid == [31, 30, 30]


@pytest.mark.parametrize("verdict", ["approve", "deny", "expire"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_childs_approval_waits_in_the_parent_and_runs_once(verdict, nested):
    paid, mailed = [], []

    def mail():
        mailed.append(1)

    def child(request):
        if nested and task_of(request) == "a":
            return once("dig", task="b")(request)
        return calls(("mail", {}), ("pay", {"amount": 5})) if len(request.messages) == 1 else "Over."

    with team("a", child) as sim:
        inner = dig(mail, payer(paid, irreversible=True))
        agent = make_agent(sim, tools=[dig(inner) if nested else inner])
        session = agent.session()
        outcome = session.send("Go.")
        assert (outcome.status, [item.tool for item in outcome.pending], paid) == ("waiting", ["pay"], [])
        if verdict == "expire":
            sim.clock.advance(90_000)
        else:
            getattr(agent.inbox, verdict)(outcome.pending[0].id, by="ann")
        outcome = session.resume()
        assert "Its result, as data" in sim.requests[-1].text and is_parent(sim.requests[-1])
        assert (outcome.status, outcome.cost_usd) == ("answered", pytest.approx(sim.cost_usd))
        session.resume()
    assert (paid, mailed) == ([5] * (verdict == "approve"), [1])


def endless(request):
    return "Over." if "reached a limit" in request.text else call("read", name=f"n{len(request.messages)}")


@pytest.mark.parametrize("budget", [{"max_session_usd": 0.25}, {"max_session_tokens": 60_000}])
def test_parallel_children_never_pass_the_budget(budget):
    with team("abcdef", endless) as sim:
        outcome = make_agent(sim, tools=[dig(reader([]))], **budget).session().send("Go.")
    used = sim.cost_usd if "max_session_usd" in budget else sum(sim.billed.values())
    assert 0.6 < used / next(iter(budget.values())) <= 1
    assert outcome.status == "answered"
    assert {result_of(sim.requests[-1], n)["failures"][0]["type"] for n in range(6)} == {"limit_reached"}


def test_a_child_that_ran_out_at_once_spends_its_last_steps_on_the_wrap_up():
    with team("a", lambda request: call("read", name=f"n{len(request.messages)}")) as sim:
        make_agent(sim, tools=[lw.Subagent("dig", "Dig.", tools=[reader([])], max_steps=1)]).session().send("Go.")
    assert ["reached a limit" in r.text for r in sim.requests if not is_parent(r)] == [False, True, True]
    assert [failure["type"] for failure in result_of(sim.requests[-1])["failures"]] == ["limit_reached"]


def test_depth_and_width_are_capped():
    def child(request):
        wide = task_of(request) == "a" and len(request.messages) == 1
        return calls(*[("dig", {"task": task}) for task in "bcdef"]) if wide else "Over."

    with team("a", child) as sim:
        agent = make_agent(sim, tools=[dig(dig(), max_children=3)])
        agent.session("s").send("Go.")
        with pytest.raises(lw.ConfigError, match="nested 5"):
            make_agent(sim, tools=[dig(dig(dig(dig(dig()))))])
    assert len(agent.store.owned("s")) == 3
    assert "limit of 3 subagents" in sim.requests[-1].text


@pytest.mark.parametrize("client", ["client", "async_client"])
def test_cancelling_stops_grandchildren(client):
    started, release, seen = threading.Event(), threading.Event(), []

    @lw.tool(read_only=True)
    def read(name: str):
        seen.append(name)
        started.set()
        return release.wait(10)

    async def cancel(session):
        task = asyncio.ensure_future(session.asend("Go."))
        await asyncio.to_thread(started.wait, 10)
        task.cancel()
        await asyncio.wait([task])
        release.set()
        await asyncio.sleep(0.3)

    with team("a", lambda r: once("dig", task="b")(r) if task_of(r) == "a" else endless(r)) as sim:
        asyncio.run(cancel(make_agent(sim, tools=[dig(dig(read))], client=getattr(sim, client)()).session()))
    assert (len(seen), len(sim.requests)) == (1, 3)


def test_a_halt_stops_children_until_the_hand_back():
    paid = []

    def child(request):
        if len(request.messages) == 1:
            agent.session("s").escalate("Fraud.", form="halt")
        return once("pay", amount=5)(request) if not paid else "Over."

    with team("a", child) as sim:
        agent = make_agent(sim, tools=[dig(payer(paid))])
        outcome = agent.session("s").send("Go.")
        assert (outcome.status, paid) == ("handed_off", [])
        agent.inbox.hand_back(outcome.pending[0].id, by="ann")
        assert agent.session("s").resume().status == "answered"
    assert "Its result, as data" in sim.requests[-1].text


def run_and_die(url, path):
    @lw.tool(read_only=True)
    def read(name: str):
        if name == "b":
            while not any(isinstance(r.event, Ended) for s in store.owned("s") for r in store.records(s)):
                time.sleep(0.02)
            os.kill(os.getpid(), signal.SIGKILL)
        return lw.Source(f"{name}.md", f"{TEXT}\n\nPRIVATE-TRANSCRIPT")

    store, client = lw.Store(path), anthropic.Anthropic(base_url=url, api_key="dummy")
    lw.Agent("claude-sonnet-5-6", tools=[dig(read)], client=client, store=store).session("s").send("Go.")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_finished_children_are_not_rerun_after_a_kill(tmp_path):
    seen = []
    with team("ab") as sim:
        process = multiprocessing.get_context("fork").Process(
            target=run_and_die, args=(sim.url, os.environ["LONGWATCH_STORE"])
        )
        process.start()
        process.join(20)
        process.kill()
        assert process.exitcode == -signal.SIGKILL
        make_agent(sim, tools=[dig(reader(seen))], store=os.environ["LONGWATCH_STORE"]).session("s").resume()
    assert seen == ["b"]
    assert [task_of(request) for request in sim.requests].count("a") == 3
    assert [result_of(sim.requests[-1], n)["status"] for n in range(2)] == ["found", "found"]


def test_a_child_at_its_limit_wraps_up_and_can_be_continued():
    def again(request):
        return call("dig", task="Finish.", handle=result_of(request)["handle"])

    turns = [call("dig", task="a"), call("read", name="a"), record, "Stopped.", again, "Finished."]
    with Simulator([*turns, call("dig", task="x", handle="nope"), "Done."]) as sim:
        make_agent(sim, tools=[dig(reader([]), max_steps=1)]).session().send("Go.")
    cut, whole, unknown = (result_of(sim.requests[n]) for n in (4, 6, 7))
    assert (cut["status"], cut["failures"][0]["type"]) == ("partial", "limit_reached")
    assert (whole["status"], whole["findings"]) == ("found", cut["findings"])
    assert unknown["error"] == "not_found"


@pytest.mark.parametrize(("poll_seconds", "asked"), [(0, 5), (2, 24)])
def test_loops_are_stopped_and_polls_slowed(poll_seconds, asked):
    seen = []

    @lw.tool(read_only=True, poll_seconds=poll_seconds)
    def job():
        seen.append(1)
        return "running"

    with team("a", lambda r: "Over." if "reached a limit" in r.text else call("job")) as sim:
        make_agent(sim, tools=[dig(job)]).session().send("Go.")
    assert len(seen) == asked
    assert sim.clock.sleeps[:3] == ([2, 4, 8] if poll_seconds else [])
    assert result_of(sim.requests[-1])["failures"][0]["type"] == "limit_reached"


def test_erasing_the_parent_erases_its_children():
    with team("ab") as sim:
        agent = make_agent(sim, tools=[dig(reader([]))])
        agent.session("s").send("Go.")
    children = agent.store.owned("s")
    agent.store.erase("s")
    assert [list(agent.store.records(child)) for child in children] == [[], []]
