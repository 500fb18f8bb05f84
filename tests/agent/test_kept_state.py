"""The state that a process keeps between openings of a session is only ever what the journal says."""

import sqlite3
from contextlib import closing

import pytest
from support import make_agent, refund_tool

import longwatch as lw
from longwatch.testing import call


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
        one.backup(other)


@pytest.mark.parametrize("turns_since", [0, 1, 2])
def test_a_backup_restored_under_a_running_process_is_followed(sim, tmp_path, turns_since):
    live, backup = tmp_path / "live.db", tmp_path / "backup.db"
    here, there = (make_agent(sim, store=live) for _ in range(2))
    sim.add(*["Yes."] * 5)
    here.session("s").send("Before the backup")
    copy_database(live, backup)
    here.session("s").send("Rolled back")
    copy_database(backup, live)
    for _ in range(turns_since):
        sim.clock.sleep(1)
        there.session("s").send("From another process")
    assert here.session("s").send("Afterwards").status == "answered"
    sent = sim.requests[-1].text
    assert "Before the backup" in sent and "Rolled back" not in sent
    assert sent.count("From another process") == turns_since
    here.store.check()


def test_a_backup_restored_within_a_turn_stops_it_and_leaves_no_gap(sim, tmp_path):
    live, backup = tmp_path / "live.db", tmp_path / "backup.db"

    @lw.tool(read_only=True)
    def copy(source: str, target: str):
        copy_database(source, target)

    agent = make_agent(sim, store=live, tools=[copy])
    sim.add(call("copy", source=str(live), target=str(backup)), call("copy", source=str(backup), target=str(live)))
    sim.add("Done.")
    with pytest.raises(lw.WriterReplaced):
        agent.session("s").send("Go")
    agent.store.check()


def test_changing_what_a_session_gave_out_does_not_change_the_session(sim):
    agent = make_agent(sim, tools=[refund_tool(paid := [])])
    sim.add(call("refund", order="A", amount=600), "It waits for approval.", "Paid.")
    for event in agent.session("s").stream("Refund A"):
        if isinstance(event, lw.ToolCalled):
            event.arguments["order"] = "masked"
    [item] = event.pending
    item.arguments["amount"] = 9_000
    agent.session("s").usage.output = -1
    assert agent.session("s").usage.output > 0
    agent.session("s").approve(item.id)
    agent.session("s").resume()
    assert paid == [("A", 600)]


def test_changing_a_guards_held_item_does_not_change_what_is_approved():
    paid = []

    @lw.tool(repeatable=True, limit=lw.Limit("amount", per_call=100))
    def pay(amount: int):
        paid.append(amount)

    with lw.open_session("case") as session:
        with pytest.raises(lw.ApprovalNeeded) as held:
            pay(200)
        held.value.item.arguments["amount"] = 9_000
        session.approve(held.value.item.id)
    with lw.open_session("case"):
        with pytest.raises(lw.ApprovalNeeded):
            pay(9_000)
        pay(200)
    assert paid == [200]


def test_agents_that_share_a_store_each_send_their_own_prompt_and_tools(sim, tmp_path):
    store = lw.Store(tmp_path / "shared.db")
    billing = make_agent(sim, store=store, system="You do billing.", tools=[refund_tool([])])
    sales = make_agent(sim, store=store, system="You do sales.")
    sim.add(*["Yes."] * 4)
    for agent in (billing, sales) * 2:
        agent.session("s").send("Hello")
        body = sim.requests[-1].body
        tools = [tool["name"] for tool in body.get("tools", ())]
        assert ("billing" in str(body["system"])) == ("refund" in tools) == (agent is billing)


@pytest.mark.parametrize(("limit", "value"), [("MOST_SESSIONS", 2), ("MOST_BYTES", 50_000)])
def test_only_the_newest_states_are_kept_and_the_others_are_read_again(sim, monkeypatch, limit, value):
    monkeypatch.setattr(f"longwatch.journal.resting.{limit}", value)
    agent = make_agent(sim)
    sim.add(*["Yes."] * 4)
    for name in "abc":
        agent.session(name).send(f"Case {name}. " + "words " * 1_700)
    assert [bool(agent.store.resting.place(name)) for name in "abc"] == [False, True, True]
    agent.session("a").send("Again")
    assert "Case a." in sim.requests[-1].text
