import base64
import hashlib
import hmac
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest
from support import MODES, make_agent, result_of, run, shown_text

import longwatch as lw
from longwatch.testing import Fault, Simulator, call, calls

PERSON = "I want to speak to a human."
CONFIRMATION = lw.Escalation().confirmation
POLICY = {
    "duplicate_charge": lw.Clause("R1", "Refund a duplicate charge.", "covers"),
    "price_match": lw.Clause("P2", "We adjust to our own lower prices.", "silent"),
    "late_return": lw.Clause("R3", "No returns after 30 days.", "forbids"),
}


class Shop:
    def __init__(self, sim, model="claude-sonnet-5-6", **settings):
        self.paid, self.told, self.on_lookup = [], [], lambda: None

        @lw.tool(read_only=True, identity=lw.Identity())
        def find_customer(email: str) -> dict:
            """Find a customer."""
            return {"customer_id": "C-1", "email": email, "address": "9 Elm Road", "phone": "5550001111"}

        @lw.tool(read_only=True)
        def lookup_order(order_id: str) -> dict:
            """Look up an order."""
            self.on_lookup()
            return {"order_id": order_id, "total": 49.99, "currency": "USD"}

        @lw.tool(key=["order_id"], limit=lw.Limit("amount", per_call=100, currency="USD"))
        def refund(order_id: str, amount: float) -> dict:
            """Refund an order."""
            self.paid.append(amount)
            return {"order_id": order_id, "amount": amount}

        defaults = {"policy": POLICY, "notify": self.told.append, "narrative_seconds": 0}
        escalation = lw.Escalation(**defaults | settings)
        self.agent = make_agent(sim, model, tools=[find_customer, lookup_order, refund], escalation=escalation)
        self.session = self.agent.session("case")

    @property
    def packet(self):
        [item] = [item for item in self.session.pending if item.handoff]
        return item.handoff


def claim(trigger="explicit_request", evidence="", **fields):
    words = {
        "root_cause": "Cause.",
        "summary": "Summary.",
        "recommended_action": "Act.",
        "tell_customer": "Wait.",
    }
    return call("escalate_to_human", trigger=trigger, evidence=evidence, **words | {"urgency": "low"} | fields)


def test_a_furious_customer_with_a_duplicate_charge_is_served(sim):
    shop = Shop(sim)
    sim.add(call("check_policy", topic="duplicate_charge"), claim("policy_gap", "R1"))
    sim.add(call("refund", order_id="A-17", amount=49.99), "Refunded.")
    outcome = shop.session.send("This is OUTRAGEOUS!!! You useless people charged me twice for A-17!")
    assert (outcome.status, outcome.text, shop.paid, shop.told) == ("answered", "Refunded.", [49.99], [])
    assert "R1 covers this" in result_of(sim.requests[2])["message"]


@pytest.mark.parametrize("mode", MODES)
def test_a_calm_price_match_escalates_and_the_invented_answer_is_never_shown(sim, mode):
    shop = Shop(sim)
    sim.add(call("check_policy", topic="price_match"), call("refund", order_id="A-17", amount=5), "Sure, matched!")
    events = run(shop.session, mode, "Could you kindly match another shop's price on A-17?")
    assert (events[-1].status, events[-1].text, shop.paid) == ("handed_off", CONFIRMATION, [])
    assert "".join(e.text for e in events if isinstance(e, lw.TextDelta)) in ("", CONFIRMATION)
    assert (shop.packet.trigger, shop.packet.blocked_by[:11]) == ("policy_gap", "P2 (silent)")


def test_what_policy_forbids_is_declined_with_the_clause(sim):
    shop = Shop(sim)
    sim.add(call("check_policy", topic="late_return"), claim("no_progress", "missing_capability"), "Sorry, no.")
    assert shop.session.send("Take this back after 90 days").status == "answered"
    assert "citing clause R3" in result_of(sim.requests[-1])["message"]


@pytest.mark.parametrize("obstacle", ["retries_exhausted", "repeating_loop", "access_denied", "irreconcilable_records"])
def test_insisting_is_no_attempt(sim, obstacle):
    sim.add(claim("no_progress", obstacle), claim("no_progress", obstacle), claim("no_progress", obstacle), "Fine.")
    assert Shop(sim).session.send("Hello").status == "answered"


def test_the_decision_cannot_be_given_a_mood():
    with pytest.raises(TypeError):
        lw.Situation(sentiment="furious")
    assert lw.decide(lw.Situation(ambiguous=True)).action == "clarify"
    assert lw.decide(lw.Situation(obstacle="access_denied")).action == "resolve"
    assert lw.decide(lw.Situation(obstacle="access_denied", attempted=True)).trigger == "no_progress"


@pytest.mark.parametrize("mode", MODES)
def test_a_request_hands_off_with_the_api_down(sim, mode):
    shop = Shop(sim, narrative_seconds=5)
    sim.outage("claude-sonnet-5-6")
    events = run(shop.session, mode, PERSON)
    assert (events[-1].status, events[-1].text, len(sim.attempts)) == ("handed_off", CONFIRMATION, 1)
    assert shown_text(events) == (CONFIRMATION if "stream" in mode else "")
    packet = shop.told[0].handoff
    assert (packet.narrative_by, packet.trigger_phrase, packet.verified_by) == ("code", PERSON, None)


def test_a_request_hands_off_with_the_api_hanging(sim):
    sim.add(Fault.stall("Too late.", 1))
    shop = Shop(sim, narrative_seconds=0.1)
    assert shop.session.send(PERSON).status == "handed_off"
    assert [record.event.error for record in shop.session.events() if hasattr(record.event, "purpose")] == ["stalled"]


@pytest.mark.parametrize(("model", "forced"), [("claude-haiku-4-5-20251001", True), ("claude-sonnet-5-6", False)])
def test_the_packet_is_committed_before_the_narrative_which_is_forced_where_allowed(sim, model, forced):
    shop = Shop(sim, model, narrative_seconds=5)

    def narrate(request):
        assert shop.packet.narrative_by == "code"
        assert ("tool_choice" in request.body) == forced
        return claim(summary="Wants a person.")

    sim.add(narrate)
    shop.session.send(PERSON)
    assert [item.handoff.summary for item in shop.told] == ["Wants a person."]


def test_a_hand_back_during_the_narrative_stands(sim):
    shop = Shop(sim, narrative_seconds=5)
    sim.add(lambda _: shop.session.hand_back(shop.session.pending[0].id) and claim(), "Hello again.")
    shop.session.send(PERSON)
    assert (shop.session.send("Thanks").text, shop.session.pending) == ("Hello again.", [])


def test_a_request_mid_turn_stops_the_next_effect_however_much_follows_it(sim):
    shop = Shop(sim)
    shop.on_lookup = lambda: [shop.session.steer(text) for text in [PERSON, *["Hello?"] * 12]]
    sim.add(calls(("lookup_order", {"order_id": "A-17"}), ("refund", {"order_id": "A-17", "amount": 5})))
    assert (shop.session.send("Refund A-17").status, shop.paid) == ("handed_off", [])
    assert shop.packet.actions[-1].outcome == "not run"


def test_a_request_does_not_wait_for_another_turns_retries(sim):
    shop = Shop(sim)
    sim.add(lambda _: shop.session.steer(PERSON) or Fault.overloaded())
    assert (shop.session.send("Hello").status, len(sim.attempts)) == ("handed_off", 1)


def test_a_request_from_a_second_sender_ends_the_running_turn(sim):
    shop, second = Shop(sim), []

    def write_meanwhile():
        second.append(pool.submit(shop.session.send, PERSON))
        while not shop.agent.store.mail("case"):
            threading.Event().wait(0.005)

    shop.on_lookup = write_meanwhile
    sim.add(call("lookup_order", order_id="A-17"))
    with ThreadPoolExecutor() as pool:
        outcomes = [shop.session.send("Where is A-17?"), second[0].result()]
    assert ([outcome.status for outcome in outcomes], len(shop.told)) == (["handed_off"] * 2, 1)


def test_many_senders_each_get_their_own_answer(sim):
    sim.script = lambda request: request.last_user_text
    session, texts = Shop(sim).session, [f"Message {n}" for n in range(12)]
    with ThreadPoolExecutor(6) as pool:
        assert [outcome.text for outcome in pool.map(session.send, texts)] == texts


def test_a_reader_who_leaves_at_the_confirmation_still_has_a_person_told():
    told = threading.Event()
    escalation = lw.Escalation(notify=lambda item: told.set(), narrative_seconds=0)
    with Simulator() as sim, make_agent(sim, escalation=escalation) as agent:
        stream = agent.session().stream(PERSON)
        assert next(stream).text == CONFIRMATION
        stream.close()
        assert told.wait(60)


def test_a_request_after_a_crash_runs_no_open_call(sim):
    shop = Shop(sim)
    sim.add(call("refund", order_id="A-17", amount=5))
    stream = shop.session.stream("Refund A-17")
    next(event for event in stream if isinstance(event, lw.ToolCalled))
    stream.close()
    later = Shop(sim)
    outcome = later.session.send(PERSON)
    assert (outcome.status, shop.paid, later.paid) == ("handed_off", [], [])
    later.session.hand_back(outcome.pending[0].id)
    sim.add("Hello again.")
    assert later.session.resume().text == "Hello again."


def test_the_model_catches_other_languages_and_its_sibling_calls_do_not_run(sim):
    shop = Shop(sim)
    asked = {"trigger": "explicit_request", "evidence": "hablar con una persona", "tell_customer": "Un momento."}
    sim.add(calls(("refund", {"order_id": "A-17", "amount": 5}), ("escalate_to_human", asked)))
    outcome = shop.session.send("Quiero hablar con una persona")
    assert (outcome.text, shop.packet.enforced_by, shop.paid) == ("Un momento.", "model", [])
    shop.session.hand_back(outcome.pending[0].id)
    sim.add(calls(("escalate_to_human", asked)), "De nada.")
    assert shop.session.send("Gracias").text == "De nada."  # the old request has been met


def test_the_packet_stands_alone(sim):
    shop = Shop(sim, queue="billing")
    sim.add(call("find_customer", email="ann@example.com"), call("lookup_order", order_id="A-17"))
    sim.add(call("refund", order_id="A-17", amount=400), call("refund", order_id="B-22", amount=300), "Held.")
    first, second = shop.session.send("I am ann@example.com. Refund $400, on A-17, and see Z-99.").pending
    shop.session.approve(first.id, by="Dana")
    shop.session.deny(second.id, by="Dana")
    sim.add("Done.")
    shop.session.resume()
    shop.session.send(f"{PERSON} Urgent! My card is 4242 4242 4242 4242, key sk-ant-{'a' * 30}")
    [item] = shop.told
    packet, text = item.handoff, msgspec.json.encode(item).decode()
    assert (item.queue, item.urgency, item.deadline - item.created_at) == ("billing", "high", 900)
    assert (packet.customer, packet.verified_by) == ("C-1", "find_customer by email")
    assert {"order_id=A-17", "Z-99 (customer, unverified)"} <= set(packet.identifiers)
    amounts = sorted((float(amount.value), amount.currency) for amount in packet.amounts)
    assert amounts == [(49.99, "USD"), (300, "USD"), (400, "$"), (400, "USD")]
    outcomes = [action.outcome.partition(":")[0] for action in packet.actions]
    assert outcomes == ["done", "done", "approved by Dana, then done", "not run"]
    for hidden in ("longwatch:", "ann@", "4242 4242", "Elm Road", "5550001111", "sk-ant"):
        assert hidden not in text


def test_values_that_the_journal_contradicts_are_not_passed_on(sim):
    shop = Shop(sim)
    summary = "2 charges of $49.99 on A-17. Not $94.99, A-71 or 45 dollars. Wants $500."
    sim.add(call("lookup_order", order_id="A-17"))
    sim.add(claim("no_progress", "missing_capability", summary=summary, tell_customer="You will get $94.99."))
    assert shop.session.send("You owe me $500").text == CONFIRMATION
    gone = "[value not in the record]"
    expected = f"2 charges of $49.99 on A-17. Not {gone}, {gone} or {gone} dollars. Wants $500 (per the customer)."
    assert shop.packet.summary == expected


def test_silent_until_handed_back_then_sees_what_the_person_did(sim):
    shop = Shop(sim)
    [item] = shop.session.send(PERSON).pending
    shop.agent.inbox.reply(item.id, "I have refunded you.", by="Dana")
    outcome = shop.session.send(f"Hello? {PERSON}")
    assert (outcome.status, outcome.text, sim.attempts, len(shop.told)) == ("handed_off", None, [], 1)
    shop.session.hand_back(item.id, by="Dana", resolution="Match prices up to 10%.", precedent=True)
    sim.add("Anything else?")
    assert shop.session.send("Thanks").text == "Anything else?"
    seen = sim.requests[-1].text
    places = [seen.index(words) for words in ("Dana, of our staff", "Hello?", "up to 10%", "Thanks")]
    assert places == sorted(places)
    assert lw.escalation_prompt("Help.", precedents=shop.agent.inbox.precedents()).endswith("Match prices up to 10%.")


def test_the_soft_form_notifies_once_for_each_gap_and_goes_on(sim):
    shop = Shop(sim, soft=["policy_gap"])
    for topic in ("price_match", "price_match", "other"):
        sim.add(call("check_policy", topic=topic), "I have asked.")
        assert shop.session.send("Would you?").text == "I have asked."
    assert [item.handoff.form for item in shop.told] == ["notify", "notify"]


def test_the_screen_is_never_soft(sim):
    shop = Shop(sim, soft=["explicit_request", "policy_gap"], screen=lw.Screen())
    assert shop.session.send(f"{PERSON} The heater caught fire.").status == "handed_off"
    assert (shop.session.pending[0].urgency, sim.attempts) == ("high", [])


def test_the_screen_asks_a_small_model_after_its_patterns(sim):
    shop = Shop(sim, screen=lw.Screen(model="claude-haiku-4-5-20251001"))
    sim.add(call("classify", topic="none"), "Hello.", call("classify", topic="injury"))
    assert [shop.session.send(text).status for text in ("Hi", "It burnt my hand")] == ["answered", "handed_off"]
    assert shop.packet.enforced_by == "screen"


def test_a_halt_keeps_open_calls_and_no_notice_replaces_it(sim):
    shop = Shop(sim)
    shop.on_lookup = lambda: [shop.session.escalate("Fraud check", form=form) for form in ("halt", "notify")]
    sim.add(calls(("lookup_order", {"order_id": "A-17"}), ("refund", {"order_id": "A-17", "amount": 5})), "Done.")
    outcome = shop.session.send("Refund A-17")
    assert (outcome.status, outcome.text, shop.paid) == ("handed_off", None, [])
    shop.session.hand_back(outcome.pending[0].id)
    assert (shop.session.resume().text, shop.paid) == ("Done.", [5])


@pytest.mark.parametrize(("form", "text"), [("halt", None), ("hand_off", CONFIRMATION), ("notify", "Hello.")])
def test_an_escalation_during_the_last_step_is_not_left_in_the_mail(sim, form, text):
    shop = Shop(sim)
    sim.add(lambda _: shop.session.escalate("Look at this", form=form) or "Hello.")
    assert shop.session.send("Hi").text == text
    assert [item.handoff.form for item in shop.told] == [form]


def test_a_loop_escalates_and_a_long_turn_does_not(sim):
    shop = Shop(sim)
    sim.add(*(call("lookup_order", order_id=f"A-{n}") for n in range(12)), "Found.")
    assert shop.session.send("Check them all").status == "answered"
    sim.add(*[call("lookup_order", order_id="A-1")] * 5)
    assert (shop.session.send("Again").status, shop.packet.enforced_by) == ("handed_off", "loop")


def test_the_detector_is_replaceable_and_one_that_raises_blocks_nothing(sim):
    shop = Shop(sim, asks_for_human=lambda text: {"Mensch!": True}[text])
    sim.add("Hello.")
    assert [shop.session.send(text).status for text in ("Hi", "Mensch!")] == ["answered", "handed_off"]


def test_a_webhook_is_signed_and_retried_by_a_later_agent(sim):
    posts = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(500 if len(posts) == 1 else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        hook = lw.Webhook(f"http://127.0.0.1:{server.server_port}/", "whsec_" + base64.b64encode(b"key").decode())
        [item] = Shop(sim, notify=hook).session.send(PERSON).pending
        for _ in range(3):
            sim.clock.advance(60)
            Shop(sim, notify=hook).agent.deliver_notices()
        server.shutdown()
    assert [headers["webhook-id"] for headers, _ in posts] == [item.id] * 2
    headers, body = posts[1]
    signature = hmac.digest(b"key", f"{item.id}.{headers['webhook-timestamp']}.".encode() + body, hashlib.sha256)
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(signature).decode()}"
    assert json.loads(body)["handoff"]["trigger"] == "explicit_request"


def test_a_process_that_dies_before_notifying_leaves_one_notice(sim):
    program = f"""
import os, anthropic, longwatch as lw
client = anthropic.Anthropic(base_url={sim.url!r}, api_key="dummy")
escalation = lw.Escalation(notify=lambda item: os._exit(9), narrative_seconds=0)
lw.Agent("claude-sonnet-5-6", client=client, escalation=escalation).session("case").send({PERSON!r})
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 9
    shop = Shop(sim)
    assert [shop.session.resume().text, shop.session.send("Hello?").text] == [CONFIRMATION, None]
    assert len(shop.told) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: lw.Webhook("http://127.0.0.1/", "whsec_not base64"),
        lambda: lw.Escalation(notify="http://127.0.0.1/"),
        lambda: lw.Escalation(narrative_seconds=-1),
        lambda: lw.Escalation(soft=["anger"]),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(lw.ConfigError):
        make()


def test_a_halt_during_a_handoff_reaches_the_person_and_stops_approved_calls(sim):
    paid = []
    pay = lw.tool(lambda: paid.append(1), name="pay", irreversible=True)
    session = make_agent(sim, tools=[pay]).session()
    sim.add(call("pay"), "Held.", "Paid.")
    [held] = session.send("Pay").pending
    session.escalate("A complaint.")
    session.escalate("Fraud check", form="halt")
    session.approve(held.id)
    assert session.resume().status == "handed_off" and not paid
    [item] = session.pending
    assert item.handoff.form == "halt" and "A complaint." in item.reason and "Fraud check" in item.reason
    session.hand_back(item.id)
    assert (session.resume().text, paid) == ("Paid.", [1])


def test_the_packet_lists_an_amount_once_and_knows_an_id_by_its_shape(sim):
    refund = lw.tool(lambda charge, amount: {"receipt_id": "R-1", "amount": float(amount)}, name="refund")
    session = make_agent(sim, tools=[refund]).session()
    sim.add(*(call("refund", charge=f"ch_263e14ac_{n}", amount="12.50") for n in (1, 2)), "Done.")
    session.send("Refund both")
    session.escalate("Look")
    packet = session.pending[0].handoff
    assert {"charge=ch_263e14ac_1", "charge=ch_263e14ac_2"} <= set(packet.identifiers)
    assert [amount.value for amount in packet.amounts] == ["12.50", "12.50"]
