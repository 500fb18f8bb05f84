import asyncio
import os
import random
import sqlite3
import subprocess
import sys
import threading
import time
from decimal import Decimal

import pytest
from support import make_agent, result_of

import longwatch as lw
from longwatch.journal.migrations import MIGRATIONS
from longwatch.testing import call


def until(condition):
    for _ in range(2_000):
        if condition():
            return
        time.sleep(0.005)
    raise AssertionError("It never happened.")


def test_a_business_key_spans_sessions_and_refuses_other_arguments(shop, both_modes):
    agent = shop.agent(key=["order"])
    assert shop.ask(agent.session()) == {"receipt": "R-1"}
    repeat = shop.ask(agent.session(), 100.0, " A")
    assert "Already done" in repeat and "R-1" in repeat
    assert "other arguments" in shop.ask(agent.session(), 90)["message"]
    assert shop.paid == [("A", 100)]


def test_erasure_keeps_keys_and_totals_but_no_content(shop, tmp_path):
    agent = shop.agent(key=["order"], limit=lw.Limit("amount", total=500, per="all"))
    shop.ask(agent.session("old"), 400, "ORDER-7731")
    agent.store.erase("old")
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("*.db*") if path.is_file())
    assert b"ORDER-7731" not in stored and b"receipt" not in stored
    assert "Already done" in shop.ask(agent.session(), 400, "ORDER-7731")
    assert "awaiting approval" in shop.ask(agent.session(), 399)["status"]


@pytest.mark.parametrize("key", [[], ["order"]])
def test_an_unknown_outcome_stays_reserved_and_its_repeat_needs_approval(shop, both_modes, key):
    session = shop.agent(key=key, limit=lw.Limit("amount", total=500)).session()
    shop.after = [ConnectionError()]
    assert shop.ask(session, 200)["error"] == "outcome_unknown"
    assert "may already" in shop.ask(session, 200)["reason"]
    assert "total to 501" in shop.ask(session, 301, "B")["reason"]
    assert len(shop.paid) == 1


@pytest.mark.parametrize("happened", [True, False])
def test_a_person_settles_an_unknown_outcome(shop, happened):
    session = shop.agent(key=["order"], limit=lw.Limit("amount", total=100)).session()
    (shop.after if happened else shop.before).append(ConnectionError())
    shop.ask(session)
    with pytest.raises(lw.DecisionError, match="True or False"):
        session.settle(session.pending[0].id, happened=None)
    session.settle(session.pending[0].id, happened=happened, by="ann")
    assert ("did take effect" if happened else "did not take effect") in shop.resume(session)
    shop.ask(session)
    assert shop.paid == [("A", 100)] and not session.pending


def test_a_person_cannot_give_a_number_that_json_would_turn_into_null(shop):
    session = shop.agent().session()
    shop.after.append(ConnectionError())
    shop.ask(session)
    shop.ask(session)
    items = {item.kind: item.id for item in session.pending}
    for number in (float("nan"), float("-inf"), Decimal("NaN")):
        for result in (number, {"paid": [number]}):
            with pytest.raises(lw.DecisionError, match="not a finite number"):
                session.settle(items["unknown_effect"], happened=True, result=result)
        with pytest.raises(lw.DecisionError, match="not a finite number"):
            session.inbox.approve(items["approval"], by="ann", arguments={"amount": number})
    session.settle(items["unknown_effect"], happened=True, result={"paid": Decimal("247.80"), "note": "NaN"})
    assert '{"paid":247.80,"note":"NaN"}' in shop.resume(session)


@pytest.mark.parametrize(
    ("category", "tries"), [("transient", 3), ("permission", 1), ("validation", 1), ("business", 1)]
)
def test_only_transient_errors_are_retried_and_a_tool_error_frees_key_and_amount(shop, category, tries):
    session = shop.agent(key=["order"], limit=lw.Limit("amount", total=100)).session()
    shop.before = [lw.ToolError("No.", category)] * tries
    assert shop.ask(session)["error"] == category and len(shop.keys) == tries
    assert shop.ask(session, 99) == {"receipt": "R-1"}


def test_an_idempotent_tool_is_rerun_under_the_same_key(shop, both_modes):
    shop.before = [ConnectionError()]
    assert shop.ask(shop.agent(idempotent=True).session()) == {"receipt": "R-1"}
    assert shop.keys == [shop.keys[0]] * 2


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("crash", [False, True])
def test_reconcile_settles_an_exception_or_an_interrupt(shop, when, crash):
    session = shop.agent(reconcile=lambda arguments, call: shop.paid and {"receipt": "R-1"}).session()
    getattr(shop, when).append(KeyboardInterrupt() if crash else ConnectionError())
    if crash:
        with pytest.raises(KeyboardInterrupt):
            shop.ask(session)
        session.resume()
    else:
        shop.ask(session)
    assert result_of(shop.sim.requests[-1]) == {"receipt": "R-1"} and len(shop.paid) == 1 and not session.pending


def test_a_late_result_is_recorded_and_nothing_reruns_meanwhile(shop, both_modes):
    session, release = shop.agent(timeout_seconds=0.05, reconcile=lambda *_: None).session(), threading.Event()
    shop.before = [release.wait]
    assert shop.ask(session)["error"] == "outcome_unknown"
    with pytest.raises(lw.DecisionError, match="still running"):
        session.settle(session.pending[0].id, happened=False)
    release.set()
    until(lambda: not session.pending)
    assert "R-1" in shop.resume(session) and len(shop.keys) == 1


def test_a_retry_written_before_the_model_heard_of_a_late_result_does_not_run(shop, sim):
    session, release = shop.agent(timeout_seconds=0.05).session(), threading.Event()
    shop.before = [release.wait]

    def retry(request):
        release.set()
        until(lambda: not session.pending)
        return call("refund", order="A", amount=100)

    sim.add(call("refund", order="A", amount=100), retry, "Done.")
    session.send("Go")
    assert len(shop.paid) == 1 and "Already done" in result_of(sim.requests[-1])


def test_a_cancelled_call_that_ends_after_the_resume_cannot_be_settled_as_not_done(shop, sim):
    agent, release = shop.agent(key=["order"]), threading.Event()
    session, shop.before = agent.session(), [release.wait]

    async def cancel():
        task = asyncio.ensure_future(session.asend("Go"))
        await asyncio.to_thread(until, lambda: shop.keys)
        task.cancel()
        await asyncio.wait([task])

    sim.add(call("refund", order="A", amount=100), "Checking.")
    asyncio.run(cancel())
    [item] = session.resume().pending
    release.set()
    until(lambda: not session.pending)
    with pytest.raises(lw.DecisionError, match="closed: done"):
        session.settle(item.id, happened=False)
    assert "R-1" in shop.resume(session) and not session.pending and len(shop.paid) == 1


WORKER = """
import sys, time, anthropic, longwatch as lw
url, log, order, amount = sys.argv[1:]

@lw.tool(key=["order"], limit=lw.Limit("amount", total=500, per="customer"))
def refund(order: str, amount: int):
    with open(log, "a") as file:
        print(amount, file=file)
    time.sleep(0.1)
    return "paid"

agent = lw.Agent("claude-sonnet-5-6", tools=[refund], client=anthropic.Anthropic(base_url=url, api_key="dummy"))
for round in (order, "SAME"):
    session = agent.session(actor=lw.Actor("web", customer="C1" if round == order else "C2"))
    print(flush=True)
    input()
    print(session.send(f"{round} {amount if round == order else 7}").status)
"""


def test_two_processes_share_one_total_and_one_key(sim, tmp_path):
    together = threading.Barrier(2)

    def model(request):
        if request.tool_results:
            return "Done."
        order, amount = request.last_user_text.split()[-2:]
        return call("refund", order=order, amount=int(amount))

    sim.script, log = model, tmp_path / "paid"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    statuses = []

    def drive(*job):
        with subprocess.Popen([sys.executable, "-c", WORKER, sim.url, log, *job], **pipes) as process:
            for _ in range(2):
                process.stdout.readline()
                together.wait(60)
                print(file=process.stdin, flush=True)
                statuses.append(process.stdout.readline().strip())

    threads = [threading.Thread(target=drive, args=job) for job in (("A", "400"), ("B", "399"))]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert log.read_text().split() in (["400", "7"], ["399", "7"])
    assert sorted(statuses) == ["answered"] * 3 + ["waiting"]


@pytest.mark.parametrize("seed", range(8))
def test_no_sequence_repeats_a_keyed_effect_or_passes_a_limit_unapproved(shop, sim, seed):
    rng, approved = random.Random(seed), set()
    agent = shop.agent(key=["order"], limit=lw.Limit("amount", per_call=200, total=500, per="all"))
    sessions = [agent.session() for _ in range(3)]
    wanted = []
    sim.script = lambda request: wanted.pop() if wanted else "Done."
    faults = [None, None, ConnectionError(), KeyboardInterrupt()]
    for _ in range(40):
        shop.before = [rng.choice([None, None, lw.ToolError("No."), *faults])]
        shop.after = [rng.choice(faults)]
        items = agent.inbox.items()
        if items and rng.random() < 0.5:
            item = rng.choice(sorted(items, key=lambda item: (item.kind, str(item.arguments))))
            action = (item.arguments["order"], item.arguments["amount"])
            if item.kind == "unknown_effect":
                agent.inbox.settle(item.id, happened=action in shop.paid, by="ann")
            elif "repeat" in item.gates or rng.random() < 0.3:
                agent.inbox.deny(item.id, by="ann")
            else:
                agent.inbox.approve(item.id, by="ann")
                approved |= {(*action, "call" if "one call" in gate else "total") for gate in item.gates}
        sim.clock.advance(rng.choice([0, 0, 0, 50_000]))
        wanted[:] = [call("refund", order=rng.choice("ABCDEFGH"), amount=rng.choice([90, 90, 180, 260]))]
        try:
            rng.choice(sessions).send("Go")
        except KeyboardInterrupt:
            continue
    assert shop.paid and len({order for order, _ in shop.paid}) == len(shop.paid)
    total = 0
    for order, amount in shop.paid:
        total += amount
        assert amount <= 200 or (order, amount, "call") in approved
        assert total <= 500 or (order, amount, "total") in approved


@pytest.mark.sqlite
def test_an_old_store_migrates_and_its_unfinished_effect_is_unknown(shop, sim, tmp_path):
    version = 2
    agent, shop.after = shop.agent(), [KeyboardInterrupt()]
    with pytest.raises(KeyboardInterrupt):
        shop.ask(agent.session("old"))
    agent.close()
    db = sqlite3.connect(tmp_path / "old.db", isolation_level=None)
    db.execute("ATTACH ? AS new", (os.environ["LONGWATCH_STORE"],))
    for step in MIGRATIONS[:version]:
        db.executescript(";".join(step))
    for (table,) in db.execute("SELECT name FROM main.sqlite_master WHERE type = 'table'").fetchall():
        columns = ", ".join(row[1] for row in db.execute(f"PRAGMA main.table_info({table})"))
        db.execute(f"INSERT INTO main.{table} SELECT {columns} FROM new.{table}")
    [(application,)] = db.execute("PRAGMA new.application_id")
    db.executescript(f"PRAGMA main.user_version = {version}; PRAGMA main.application_id = {application}")
    db.close()

    agent = make_agent(sim, tools=[lw.tool(shop.refund)], store=tmp_path / "old.db")
    [item] = agent.session("old").resume().pending
    assert item.kind == "unknown_effect" and len(shop.paid) == 1
    agent.inbox.settle(item.id, happened=True, by="ann")
    assert "did take effect" in shop.resume(agent.session("old")) and agent.store.check()
