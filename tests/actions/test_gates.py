import pytest
from support import make_agent, result_of

import longwatch as lw
from longwatch.testing import call, calls

LIMIT = lw.Limit("amount", total=500)


def refunds(*amounts):
    return calls(*[("refund", {"order": f"O{n}", "amount": amount}) for n, amount in enumerate(amounts)])


def test_a_held_call_runs_once_when_approved_and_its_sibling_is_not_rerun(shop, sim):
    session = shop.agent(limit=LIMIT).session()
    sim.add(refunds(400, 399), "One is held.", "Still waiting.")
    [item] = session.send("Go").pending
    outcome = session.send("Any news?")
    assert (outcome.status, outcome.text, len(shop.paid)) == ("waiting", "Still waiting.", 1)
    assert lw.Inbox(clock=sim.clock).approve(item.id, by="ann").decided_by == "ann"
    with pytest.raises(lw.DecisionError, match="already closed"):
        session.approve(item.id)
    assert "R-2" in shop.resume(shop.agent(limit=LIMIT).session(session.id))
    assert "awaiting" in shop.ask(session, 399, "O1")["status"]
    assert shop.paid == [("O0", 400), ("O1", 399)]


def test_totals_are_exact(shop, sim):
    sim.add(refunds(0.1, 0.2, 0.01), "Done.")
    shop.agent(limit=lw.Limit("amount", total="0.3")).session().send("Go")
    assert len(shop.paid) == 2


@pytest.mark.parametrize("arguments", [{}, *({"amount": bad} for bad in (-1, "NaN", "inf", None, True, [], "1e999"))])
def test_a_bad_amount_never_passes(shop, sim, arguments):
    pay = lw.Tool("pay", "", {"type": "object"}, lambda given, call: shop.paid.append(given), limit=LIMIT)
    assert shop.use(make_agent(sim, tools=[pay]).session(), "pay", **arguments)["error"] == "validation"
    assert not shop.paid


def test_a_bulk_call_and_an_irreversible_one_show_their_scope(shop, sim):
    @lw.tool(limit=lw.Limit.count("orders", per_call=20))
    def cancel(orders: list[int]):
        shop.paid.append(orders)

    session = shop.agent(cancel, irreversible=True).session()
    shop.use(session, "cancel", orders=list(range(847)))
    shop.ask(session, 5)
    shown = {(amount.name, amount.value) for item in session.pending for amount in item.amounts}
    assert shown == {("number of orders", "847"), ("amount", "5")} and not shop.paid


def test_a_limit_can_deny_or_hand_off(shop, sim):
    assert "error" in shop.ask(shop.agent(limit=lw.Limit("amount", per_call=5, over="deny")).session())
    sim.script = lambda request: "Sorry." if len(request.messages) > 1 else refunds(100)
    session = shop.agent(limit=lw.Limit("amount", per_call=5, over="handoff")).session()
    assert session.send("Go").status == "handed_off" and not shop.paid


def test_two_computed_limits_cannot_share_a_total_by_accident(shop):
    with pytest.raises(lw.ConfigError, match="share the total"):
        shop.agent(limit=[lw.Limit(lambda *_: 400, total=500), lw.Limit(lambda *_: 1, total=5)])


def test_approving_large_calls_does_not_waive_the_total(shop, sim):
    session = shop.agent(limit=lw.Limit("amount", per_call=100, total=500)).session()
    sim.add(refunds(400, 399), "Held.")
    for item in session.send("Go").pending:
        session.approve(item.id)
    shop.resume(session)
    assert shop.paid == [("O0", 400)] and "total to 799" in session.pending[0].reason


def test_a_computed_amount_that_grew_after_approval_asks_again(shop):
    prices = [6000, 6000, 600]
    session = shop.agent(limit=lw.Limit(lambda *_: prices.pop(), per_call=500)).session()
    shop.ask(session)
    for paid in (0, 1):
        session.approve(session.pending[0].id)
        shop.resume(session)
        assert len(shop.paid) == paid


def test_a_call_that_awaits_approval_does_not_also_run_when_its_gate_opens(shop):
    answers = [None, None, lw.Ask("Unusual.")]
    session = shop.agent(before=lambda *_: answers.pop()).session()
    shop.ask(session)
    shop.ask(session)
    [item] = session.pending
    session.approve(item.id)
    shop.resume(session)
    assert len(shop.paid) == 1


def test_a_retry_that_crosses_with_the_approval_opens_no_second_item(shop, sim):
    session = shop.agent(irreversible=True).session()

    def retry(request):
        session.approve(session.pending[0].id)
        return refunds(100)

    sim.add(refunds(100), retry, "Done.")
    assert session.send("Go").status == "answered" and len(shop.paid) == 1


@pytest.mark.parametrize("how", ["denied", "expired"])
def test_denial_and_expiry_run_nothing(shop, sim, how):
    session = shop.agent(irreversible=True, approval_seconds=60).session()
    shop.ask(session)
    [item] = session.pending
    session.deny(item.id) if how == "denied" else sim.clock.advance(60)
    with pytest.raises(lw.DecisionError, match=how):
        session.approve(item.id)
    assert "It was not run" in shop.resume(session) and not shop.paid


@pytest.mark.parametrize(("amount", "paid"), [(550, [("A", 550)]), (5000, [])])
def test_edited_arguments_pass_the_gates_again(shop, amount, paid):
    agent = shop.agent(limit=[LIMIT, lw.Limit("amount", per_call=1000, over="deny")])
    shop.ask(session := agent.session(), 600)
    agent.inbox.approve(session.pending[0].id, by="ann", arguments={"amount": amount})
    assert "arguments changed" in shop.resume(session) and shop.paid == paid


@pytest.mark.parametrize("amount", ["lots", -5])
def test_an_invalid_edit_is_held_again_with_the_reason(shop, amount):
    agent = shop.agent(limit=LIMIT)
    shop.ask(session := agent.session(), 600)
    agent.inbox.approve(session.pending[0].id, by="ann", arguments={"amount": amount})
    assert "awaiting approval" in shop.resume(session) and not shop.paid
    [item] = session.pending
    assert str(amount) in item.reason and "was refused" in item.reason and item.arguments["amount"] == 600
    agent.inbox.approve(item.id, by="ann", arguments={"amount": 550})
    shop.resume(session)
    assert shop.paid == [("A", 550)]


def in_cents(order: str, amount: float, cents: bool = True):
    return "paid by the new version"


@pytest.mark.parametrize("new", [lw.tool(lambda invoice: None, name="refund"), in_cents], ids=["changed", "removed"])
def test_an_approved_call_that_a_deploy_breaks_survives_until_the_rollback(shop, sim, new):
    shop.ask(old := shop.agent(irreversible=True).session())
    old.approve(old.pending[0].id)
    assert "awaiting approval" in shop.resume(make_agent(sim, tools=[new]).session(old.id))
    old.approve(old.pending[0].id)
    shop.resume(old)
    assert shop.paid == [("A", 100)]


def test_a_changed_schema_asks_again_even_if_the_arguments_still_fit(shop, sim):
    shop.ask(old := shop.agent(irreversible=True).session())
    new = make_agent(sim, tools=[lw.tool(in_cents, name="refund", irreversible=True)]).session(old.id)
    for told in ("has changed", "paid by the new version"):
        new.approve(new.pending[0].id)
        assert told in shop.resume(new)


def test_an_approved_repeat_does_not_cover_an_attempt_made_since(shop):
    agent, shop.after = shop.agent(key=["order"]), [ConnectionError(), ConnectionError()]
    sessions = [agent.session() for _ in range(3)]
    for session in sessions:
        shop.ask(session)
    for session in sessions[1:]:
        session.approve(session.pending[0].id)
        told = shop.resume(session)
    assert "2 such attempts" in told and len(shop.paid) == 2


def test_an_approval_does_not_run_for_the_next_customer_to_sign_in(shop, sim):
    agent = shop.agent(irreversible=True)
    shop.ask(first := agent.session("kiosk", actor=lw.Actor("ann", customer="C1")))
    sim.add("Hello.")
    (second := agent.session("kiosk", actor=lw.Actor("bob", customer="C2"))).send("Hi")
    first.approve(first.pending[0].id)
    assert "another customer" in shop.resume(second) and not shop.paid


def test_prerequisites_and_scopes(shop):
    verify = lw.tool(lambda code: code == 7, name="verify", read_only=True)
    agent = shop.agent(verify, requires=["verify"], scopes=["refunds"])
    assert "scope" in shop.ask(agent.session(actor=lw.Actor("ann", ["refunds:read"])))["message"]
    session = agent.session(actor=lw.Actor("ann", ["refunds"]))
    for code, paid in ((1, 0), (7, 1)):
        shop.use(session, "verify", code=code)
        shop.ask(session)
        assert len(shop.paid) == paid


async def broken(value, call):
    raise KeyError("oops")


@pytest.mark.parametrize("hook", [broken, lambda *_: False, lambda *_: "Not today.", lambda: None])
def test_a_hook_that_raises_or_objects_denies(shop, both_modes, hook):
    assert shop.ask(shop.agent(before=hook).session())["error"] == "permission" and not shop.paid


def test_an_after_hook_replaces_or_withholds_but_the_effect_stays_done(shop, sim):
    assert shop.ask(shop.agent(after=lambda *_: "hidden").session()) == "hidden"
    session = shop.agent(after=broken, key=["order"]).session()
    assert "cannot be shown" in shop.ask(session)
    sim.add(call("refund", order="A", amount=100), "Done.")
    session.send("Again")
    assert "Already done" in result_of(sim.requests[-1]) and len(shop.paid) == 2
