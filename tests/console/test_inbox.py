import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

import longwatch as lw
from longwatch.clock import SystemClock
from longwatch.engine.log import Log
from longwatch.journal.events import Opened

MARKUP = "<img src=x onerror=alert(1)><b>{{7*7}}</b>\"'"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_an_approval_is_edited_under_the_name_given(page, desk, token):
    item = desk.hold()
    page.context.clear_cookies()
    page.goto(f"/?token={token}")
    assert token not in page.url
    page.get_by_label("recorded under the name").fill("Zoë K; QA")
    press(page, "Use this name")
    expect(page.locator("#who")).to_have_text("Zoë K; QA")
    page.get_by_text("Approve refund?").click()
    expect(page.locator("#ask-name")).to_be_hidden()
    page.get_by_text("Change the arguments").click()
    for amount, answer in [("lots", "amount takes a value like 900"), ("450.5", "Approved.")]:
        page.get_by_label("amount").fill(amount)
        press(page, "Approve with changes")
        expect(page.locator("#toast")).to_contain_text(answer)
    desk.told()
    assert desk.paid == [("17", 450.5)]
    assert desk.agent.inbox.get(item).decided_by == "Zoë K; QA"


def test_a_handoff_is_answered_and_handed_back_with_text_kept_as_text(page, desk):
    item = desk.hand_off(f"I want to speak to a human. {MARKUP}")
    desk.agent.session("case-1").send(f"Hello? {MARKUP}")
    page.goto(f"/inbox/{item}")
    page.get_by_label("What you did").fill("Refunded by hand.")
    press(page, "Claim")
    expect(page.locator("#actions")).to_contain_text("Claimed by you")
    page.get_by_label("Reply to the customer").fill("On it.")
    press(page, "Record reply")
    expect(page.locator(".message .text")).to_have_text(
        [f"I want to speak to a human. {MARKUP}", f"Hello? {MARKUP}", "On it."]
    )
    page.get_by_label("Follow this").check()
    press(page, "Hand back to the agent")
    expect(page.locator("#actions")).to_contain_text("Marked as a precedent")
    told = desk.told()
    assert "On it." in told and "Refunded by hand." in told
    page.reload()
    expect(page.locator(".message")).to_have_count(3)
    expect(page.locator("main img, main b")).to_have_count(0)


def test_the_second_person_is_told_who_was_first(page, desk):
    item = desk.hold()
    page.goto(f"/inbox/{item}")
    desk.agent.inbox.claim(item, by="Mina")
    press(page, "Approve")
    expect(page.locator("#toast")).to_contain_text("claimed by Mina")
    press(page, "Release their claim")
    expect(page.locator("#actions")).to_contain_text("Nobody has claimed")
    desk.agent.inbox.deny(item, by="Mina")
    press(page, "Approve")
    expect(page.locator("#toast")).to_contain_text("denied, by Mina")
    expect(page.locator("#actions h2")).to_have_text("Denied")


@pytest.mark.parametrize(("button", "news"), [("It took effect", "did take effect"), ("It did not", "did not take")])
def test_an_unknown_outcome_is_settled(page, desk, button, news):
    page.goto(f"/inbox/{desk.hold('slow', 10)}")
    press(page, button)
    expect(page.locator("#toast")).to_have_text("Settled.")
    assert news in desk.told()


def test_items_are_ordered_paged_filtered_and_dismissed(page, store):
    log, now = Log(store, "alerts", SystemClock()), time.time()
    assert log.try_acquire()
    for n in range(52):
        urgency, queue = ("high", MARKUP) if n == 0 else ("normal", "default")
        log.add(Opened(lw.Item(f"a{n}", "alert", "alerts", f"Alert {n}", now, now + 9_000 - n, urgency, queue)))
    log.commit()
    log.release()
    rows = page.locator(".items strong")
    page.goto("/")
    assert rows.all_text_contents()[:2] == ["Alert 0", "Alert 51"]
    page.get_by_role("link", name="Next").click()
    expect(rows).to_have_text(["Alert 2", "Alert 1"])
    page.get_by_label("Queue").select_option(MARKUP)
    expect(rows).to_have_text(["Alert 0"])
    rows.click()
    press(page, "Dismiss")
    expect(page.locator("#actions h2")).to_have_text("Dismissed")
    page.goto("/?closed=true")
    expect(rows).to_have_text(["Alert 0"])
    page.get_by_role("link", name="Handoffs").click()
    expect(page.locator(".empty")).to_contain_text("Nothing matches")


def test_of_many_people_one_decides(api, desk):
    item = desk.hold()
    with ThreadPoolExecutor(6) as pool:
        names = [{"X-Longwatch-User": name} for name in "abcdef"]
        replies = list(pool.map(lambda name: api.post(f"/api/inbox/{item}/approve", json={}, headers=name), names))
    assert sorted(reply.status_code for reply in replies) == [200, *[409] * 5]


def test_bad_input_leaves_the_item_open(api, desk):
    item = desk.hold()
    bodies = ['{"argumnets": {}}', '{"arguments": {"amont": 1}}', '{"arguments": {"amount": NaN}}', "{", "[]"]
    for body in [*bodies, '{"typed": {"amount": "true"}}']:
        reply = api.post(f"/api/inbox/{item}/approve", content=body, headers={"Content-Type": "application/json"})
        assert reply.status_code == 422 and isinstance(reply.json()["detail"], str), body
    assert api.post(f"/api/inbox/{item}/dismiss", json={}).status_code == 409
    assert api.get("/api/inbox/nothing").status_code == 404
    assert api.get(f"/api/inbox?offset={10**30}").status_code == 422
    listed = api.get("/api/inbox").json()
    assert (listed["items"][0]["state"], listed["open_by_kind"]) == ("open", {"approval": 1})


def test_an_erased_item_leaves_the_screen(page, desk, store):
    page.goto(f"/inbox/{desk.hand_off()}")
    store.delete(["case-1"])
    press(page, "Claim")
    expect(page.locator("main")).to_contain_text("The inbox has no item")
    expect(page.locator("main")).not_to_contain_text("speak to a human")


def test_text_cannot_be_drawn_backwards(page, desk):
    item = desk.hand_off("I want to speak to a human. I paid \u202e001")
    for path in (f"/inbox/{item}", "/session?id=case-1"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text("I paid \ufffd001")
