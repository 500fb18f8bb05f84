import pytest
from support import make_agent

import longwatch as lw
from longwatch.testing import FakeClock, Simulator, call
from longwatch.traces.verdicts import verdicts_of

ID = "case/<i>&1"
HOSTILE = '<img src=x onerror="document.title=1"><b>bold</b> %{y}'


@lw.tool(read_only=True)
def lookup(n: int) -> str:
    """Look something up."""
    return f"{n} " + "word " * (900 if n == 0 else 40)


@lw.tool(limit=lw.Limit("amount", total=500))
def refund(amount: float) -> str:
    """Refund an order."""
    return HOSTILE


@pytest.fixture
def sim():
    with Simulator(lambda request: "Done.", clock=FakeClock()) as simulator:
        yield simulator


@pytest.fixture
def case(sim, store):
    """A subagent, a call that ran, one that was held, and a cache miss whose cause quotes hostile text."""
    tools = [lookup, refund, lw.Subagent("dig", "Research one question.")]
    session = make_agent(sim, system="Be brief. " * 500, tools=tools).session(ID)
    session.pin(plan=HOSTILE)
    sim.add(call("lookup", n=0), call("dig", task="Check."), "Checked.", "Hello.")
    session.send(HOSTILE)
    session = make_agent(sim, system=HOSTILE + "Be brief. " * 500, tools=tools).session(ID)
    session.pin(plan="gold")
    sim.add(call("refund", amount=300), call("refund", amount=400), "Asked.")
    session.send("Refund both.")


def get(api, route="", **query):
    return api.get(f"/api/session{route}", params={"id": ID, **query}).raise_for_status().json()


def test_pages_cover_the_timeline_once_in_both_directions(api, case):
    events = get(api)["session"]["events"]
    forwards, backwards = [get(api, "/timeline", after=0, limit=4)], [get(api, "/timeline", limit=4)]
    while forwards[-1]["has_later"]:
        forwards.append(get(api, "/timeline", after=forwards[-1]["entries"][-1]["seq"], limit=4))
    while backwards[0]["has_earlier"]:
        backwards.insert(0, get(api, "/timeline", before=backwards[0]["entries"][0]["seq"], limit=4))
    one, other = ([entry for page in pages for entry in page["entries"]] for pages in (forwards, backwards))
    assert one == other and [entry["seq"] for entry in one] == list(range(1, events + 1))
    assert get(api, "/timeline", step=2)["entries"][0]["title"].startswith("Step 2 ")
    assert get(api, "/timeline", step=4)["entries"][0]["kind"] == "folded"  # the deploy, which led up to that step


def test_only_gate_decisions_and_calls_that_ran_take_a_verdict(api, case, store):
    *_, ran, gated, refused = get(api, "/timeline", show="calls")["entries"]
    assert [each["verdicts"] for each in (ran, gated, refused)] == [["right", "missed"], ["right", "false_alarm"], []]

    def give(entry, verdict):
        body = {"id": ID, "seq": entry["seq"], "verdict": verdict}
        return api.post("/api/session/verdict", json=body, headers={"X-Longwatch-CSRF": "1"}).status_code

    assert [give(ran, "missed"), give(gated, "missed"), give(refused, "right")] == [200, 409, 409]
    assert get(api, "/event", seq=ran["seq"])["verdict"]["by"] == "dana" and len(verdicts_of(store, ID)) == 1


def test_cost_facts_and_the_exact_request(api, case, sim):
    summary = get(api)
    assert summary["total_usd"] == pytest.approx(sim.cost_usd) and summary["owned"][0]["is_subagent"]
    [plan] = get(api, "/facts", q="BOLD")["facts"]
    assert plan["change_count"] == 2 and plan["changes"][0]["value"] == '"gold"'
    assert api.get("/api/session/request", params={"id": ID, "step": 6}).content == sim.requests[-1].raw


@pytest.mark.parametrize(
    ("route", "query", "status"),
    [
        *((route, {"id": "other"}, 404) for route in ("", "/timeline", "/window", "/sizes", "/facts")),
        ("", {"id": "\0"}, 422),
        ("/request", {"step": 7}, 422),
        ("/window", {"around": 0}, 422),
        ("/event", {"seq": 999}, 422),
        ("/timeline", {"after": 10**30}, 422),
        ("/timeline", {"after": 1, "before": 5}, 422),
    ],
)
def test_bad_input_is_refused(api, case, route, query, status):
    response = api.get(f"/api/session{route}", params={"id": ID} | query)
    assert response.status_code == status and response.json()["detail"]


def test_a_long_session_opens_without_reading_its_early_results(api, sim, store):
    sim.add(*(call("lookup", n=n) for n in range(299)))
    context = lw.Context(ceiling_tokens=5_000, reserve_tokens=1_000, keep_steps=2, keep_tokens=200, index_tokens=0)
    make_agent(sim, tools=[lookup], context=context, max_steps=300).session(ID).send("Go.")
    store.db.run("UPDATE events SET checksum = 0 WHERE kind = 'tool_finished' AND seq < 20")
    assert [point["step"] for point in get(api, "/window")] == list(range(101, 301))
    assert get(api, "/sizes")["folds"] and get(api, "/timeline")["has_earlier"] and get(api, "/facts")["count"] == 0
    assert api.get("/session", params={"id": ID}).status_code == 200
    assert api.get("/api/session/timeline", params={"id": ID, "after": 0}).status_code == 503


def test_the_page_shows_text_as_text_and_takes_a_verdict(page, case, store):
    page.goto("/session?id=case/<i>%261")
    page.locator("#layers .legendtext", has_text="Cache miss").wait_for()
    assert HOSTILE in page.locator("#entries .user .body").first.inner_text()
    page.get_by_text("1 earlier").click()
    assert "<b>bold</b>" in page.locator("#facts").inner_text()

    page.get_by_role("button", name="False alarm").click()
    page.get_by_text("by dana").wait_for()
    assert [each.verdict for each in verdicts_of(store, ID).values()] == ["false_alarm"]

    page.get_by_role("button", name="Request").first.click()
    page.locator("#request-body", has_text="<b>bold</b>").wait_for()
    assert page.locator("main img, main b, main i").count() == 0
    page.get_by_role("button", name="Close").click()

    page.locator("#owned a").click()
    page.get_by_text("Subagent of").wait_for()
