from playwright.sync_api import expect


def test_the_overview_draws_and_filters_the_metrics(page, api, desk):
    page.goto("/overview")
    expect(page.locator(".empty")).to_contain_text("No runs")
    desk.told()
    desk.hand_off()
    page.get_by_role("link", name="24 hours").click()
    expect(page.locator(".tile strong").first).to_have_text("50.0%")
    expect(page.locator(".js-plotly-plot")).to_have_count(6, timeout=30_000)
    assert api.get("/api/stats").json()["total"]["escalations"]["explicit_request"] == 1
    page.goto("/overview?prompt_version=other")
    expect(page.locator(".empty")).to_contain_text("No runs")
    assert "A period is like" in api.get("/api/stats?period=soon").json()["detail"]


def test_sessions_are_paged_and_open_whatever_their_id(page, api, desk):
    odd = "a/b?c=<i>#é &"
    desk.told()
    desk.hand_off(session=odd)
    first = api.get("/api/sessions?limit=1").json()
    second = api.get(f"/api/sessions?limit=1&offset={first['next_offset']}").json()
    assert [each["sessions"][0]["id"] for each in (first, second)] == [odd, "case-1"]
    assert second["next_offset"] is None and second["sessions"][0]["cost_usd"] > 0
    page.goto("/sessions")
    page.get_by_role("link", name=odd).click()
    expect(page.locator("h1")).to_contain_text(odd)


def test_no_page_is_wider_than_a_phone(page, desk):
    items = [desk.hold(order="x" * 300, session="s" * 300), desk.hand_off()]
    page.set_viewport_size({"width": 375, "height": 700})
    for path in ("/", "/sessions", "/overview", *(f"/inbox/{item}" for item in items)):
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path


def test_every_outcome_has_a_bar(page, desk):
    desk.hand_off()
    page.goto("/overview")
    expect(page.locator("#runs .legendtext")).to_have_text(["Answered", "Waiting", "Handed off", "Degraded", "Failed"])
