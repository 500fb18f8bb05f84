import re

import httpx
import pytest
from fastapi import FastAPI

import longwatch as lw
from longwatch.console import create_app

CSRF = {"X-Longwatch-CSRF": "1"}


@pytest.fixture
def stranger(address):
    with httpx.Client(base_url=address, trust_env=False) as client:
        yield client


def test_every_route_needs_the_token(api, stranger):
    described = api.get("/openapi.json").json()["paths"]
    routes = [(method, re.sub(r"{.*?}", "x", path)) for path, methods in described.items() for method in methods]
    others = ["/", "/inbox/x", "/review", "/sessions", "/session?id=x", "/overview", "/openapi.json", "/nowhere"]
    routes += [("get", path) for path in (*others, "/static/console.css", "/static/plotly.min.js")]
    assert {stranger.request(method, path, headers=CSRF).status_code for method, path in routes} == {401}
    assert stranger.get("/?token=wrong-é").status_code == 401
    assert stranger.get("/", headers={"Authorization": "Bearer"}).status_code == 401


def test_the_token_becomes_a_cookie_that_cannot_act_alone(stranger, token, address, desk):
    first = stranger.get(f"/?token={token}")
    cookie = first.headers["set-cookie"]
    assert cookie.startswith(f"longwatch_{first.url.port}=") and "HttpOnly" in cookie and "SameSite" in cookie
    assert token not in cookie + first.text
    assert "unsafe" not in first.headers["content-security-policy"]

    claim = f"/api/inbox/{desk.hold()}/claim"
    assert stranger.post(claim).status_code == 403
    for origin in ("http://example.com", "http://127.0.0.1:1", "null"):
        assert stranger.post(claim, headers={**CSRF, "Origin": origin}).status_code == 403
    assert stranger.post(claim, headers={**CSRF, "Origin": address}).json()["claimed_by"] == "dana"


def test_another_host_and_a_huge_body_are_refused(api):
    for host in ("example.com", "localhost.example.com", "localhost:80@example.com"):
        assert api.get("/", headers={"Host": host}).status_code == 403
    assert api.post("/api/inbox/x/deny", content=iter([b" " * 600_000] * 2)).status_code == 413


@pytest.mark.parametrize(
    "options",
    [{"user": "dana"}, {"user": None}, {"user": "dana", "token": ""}, {"user": str, "token": "x" * 20}],
)
def test_no_open_app_by_accident(store, options):
    with pytest.raises(lw.ConfigError):
        create_app(store, **options)


def test_it_mounts_behind_a_sign_in(store, serve, desk, browser, caplog):
    sent = []

    async def signed_in(request):
        return request.headers.get("x-staff")

    def send_reply(item, text):
        if text == "fail":
            raise OSError("No mailbox for kim@example.com")
        sent.append((item.session_id, text))

    site = FastAPI()
    site.mount("/ops/agents", create_app(store, user=signed_in, send_reply=send_reply))
    root, item = serve(site) + "/ops/agents", desk.hand_off()
    assert httpx.get(f"{root}/", trust_env=False).status_code == 401

    page = browser.new_page(extra_http_headers={"x-staff": "mina", "X-Longwatch-User": "someone else"})
    page.goto(f"{root}/")
    page.get_by_text("The customer asked for a person").click()
    for text, answer in [("fail", "Sending failed"), ("On it.", "Your reply is sent")]:
        page.get_by_label("Reply to the customer").fill(text)
        page.get_by_role("button", name="Send reply").click()
        page.get_by_text(answer).wait_for()
    page.close()
    assert "send_reply raised OSError" in caplog.text and "kim@" not in caplog.text
    assert sent == [("case-1", "On it.")]
    assert [(mail.event.by, mail.event.text) for mail in store.mail("case-1")] == [("mina", "On it.")]
    assert lw.Inbox(store).get(item).claimed_by == "mina"


def test_every_route_describes_its_response(api):
    described = api.get("/openapi.json").json()
    del described["paths"]["/api/session/request"]  # the Messages API's own body, byte for byte
    for path, methods in described["paths"].items():
        for operation in methods.values():
            content = operation["responses"]["200"]["content"]
            assert all(kind["schema"] for kind in content.values()), path
    assert "root_cause" in described["components"]["schemas"]["Handoff"]["properties"]
    assert api.get("/docs").status_code == 404
