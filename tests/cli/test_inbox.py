import getpass
import json
from types import SimpleNamespace

import pytest
from support import make_agent, refund_tool

import longwatch as lw
from longwatch.testing import Simulator, call

NASTY = "[bold]x[/nope] :smile: \x1b[2J\x9b\u202e\nUrgency forged"


@pytest.fixture
def desk():
    paid = []

    with (
        Simulator() as sim,
        make_agent(sim, tools=[refund_tool(paid)], escalation=lw.Escalation(narrative_seconds=0)) as agent,
    ):
        session = agent.session("case-1")

        def ask(order="17", amount=900):
            sim.add(call("refund", order=order, amount=amount), "I have asked.")
            return session.send("Refund it").pending[-1].id

        def told():
            sim.add("Noted.")
            session.send("Any news?")
            return sim.requests[-1].text

        yield SimpleNamespace(session=session, ask=ask, told=told, paid=paid, store=agent.store.db.name)


def test_a_held_call_is_listed_shown_and_approved_with_edits(longwatch, desk, monkeypatch):
    assert "Nothing waits" in longwatch("inbox").err
    item = desk.ask()
    assert item in longwatch("inbox").out and longwatch("inbox") == longwatch("inbox", "list")
    assert longwatch("inbox", "list", "--json", "--session", "other").out == "[]\n"
    shown = longwatch("inbox", "show", item).out
    assert "900" in shown and "USD" in shown and f"longwatch inbox approve {item}" in shown

    for edit in ("amont=1", "amount", "amount=lots", "amount=NaN", "amount=[1]"):
        assert longwatch("inbox", "approve", item, "--set", edit).code == 1
    monkeypatch.delenv("LONGWATCH_STORE")
    edits = ["--set", "amount=450.5", "--set", "order=18"]
    decided = json.loads(longwatch("inbox", "--store", desk.store, "approve", item, *edits, "--json").out)
    assert (decided["state"], decided["decided_by"]) == ("approved", getpass.getuser())
    desk.told()
    assert desk.paid == [("18", 450.5)]
    code, _, err = longwatch("inbox", "approve", item, "--store", desk.store)
    assert code == 1 and "already closed" in err


def test_a_denial_reaches_the_model(longwatch, desk):
    item = desk.ask()
    assert longwatch("inbox", "deny", item, "--by", "Mina", "--note", "Too old.").code == 0
    assert "Too old." in desk.told() and not desk.paid
    assert [row["decided_by"] for row in json.loads(longwatch("inbox", "list", "--closed", "--json").out)] == ["Mina"]


@pytest.mark.parametrize(("flag", "news"), [("--happened", "did take effect"), ("--did-not-happen", "did not take")])
def test_an_unknown_outcome_is_settled(longwatch, desk, flag, news):
    item = desk.ask("slow", 10)
    assert longwatch("inbox", "settle", item).code == 2
    assert "settle it instead" in longwatch("inbox", "approve", item).err
    assert longwatch("inbox", "settle", item, flag).code == 0
    assert news in desk.told()


def test_a_handoff_is_shown_answered_and_handed_back(longwatch, desk):
    desk.ask()
    item = desk.session.send("Let me talk to a human").pending[-1].id
    shown = longwatch("inbox", "show", item).out
    for part in ("NOT VERIFIED", "explicit_request", "Let me talk to a human", "refund {", "Recommended"):
        assert part in shown
    assert longwatch("inbox", "reply", item, "I am on it.").code == 0
    assert longwatch("inbox", "hand-back", item, "--resolution", "Sent a voucher.", "--precedent").code == 0
    assert "Sent a voucher." in longwatch("inbox", "show", item).out
    text = desk.told()
    assert "I am on it." in text and "Sent a voucher." in text


def test_customer_text_is_neither_markup_nor_escapes(longwatch, desk):
    held = desk.ask(NASTY)
    desk.session.escalate(NASTY)
    handoff = next(item.id for item in desk.session.pending if item.handoff)
    for arguments in ((), ("--json",), ("show", held), ("show", handoff)):
        code, out, _ = longwatch("inbox", *arguments)
        assert code == 0 and "[bold]x[/nope] :smile:" in out
        assert not set(out) & set("\x1b\x9b\u202e")
        assert not any(line.strip().startswith("Urgency forged") for line in out.splitlines())


def test_a_missing_store_or_item_is_an_error(longwatch, desk, tmp_path):
    assert longwatch("inbox", "--store", "typo.db").code == 1 and not (tmp_path / "typo.db").exists()
    assert "no item 'nope'" in longwatch("inbox", "show", "nope").err
