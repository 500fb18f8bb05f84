"""A console served on loopback, an HTTP client for it, and a page in real Chromium."""

import shutil
import socket
import threading
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from support import refund_tool

import longwatch as lw
from longwatch.console import create_app
from longwatch.testing import Simulator, call

TOKEN = "a-token-for-the-tests"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def serving(app):
    # The socket listens at once, so a request made before the server's thread is ready only waits.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it; saves 40 ms a request
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=2))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve():
    """Serve any ASGI app until the test ends. Returns its address."""
    with ExitStack() as stack:
        yield lambda app: stack.enter_context(serving(app))


@pytest.fixture
def store():
    """The test's default store, which agents use too."""
    with closing(lw.Store()) as opened:
        yield opened


@pytest.fixture
def token():
    return TOKEN


@pytest.fixture
def address(store, serve):
    return serve(create_app(store, token=TOKEN, user="dana"))


@pytest.fixture
def api(address):
    with httpx.Client(base_url=address, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False) as client:
        yield client


# By module: while Playwright runs, its event loop keeps other tests from starting their own.
@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium, args=QUIET)) as it,
    ):
        yield it


@pytest.fixture
def page(browser, address):
    """Signed in, and taking paths in `goto`. A script error or a breach of the content policy fails the test."""
    faults = []
    with closing(browser.new_context(base_url=address, viewport={"width": 1280, "height": 800})) as context:
        context.request.get(f"/openapi.json?token={TOKEN}")
        context.add_cookies([{"name": f"longwatch_name_{address.rpartition(':')[2]}", "value": "dana", "url": address}])
        opened = context.new_page()
        opened.on("pageerror", lambda error: faults.append(str(error)))
        opened.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield opened
    assert not faults


@pytest.fixture
def desk():
    """A support agent that can put each kind of item in the inbox."""
    paid = []

    options = {"tools": [refund_tool(paid)], "escalation": lw.Escalation(narrative_seconds=0), "prompt_version": "v1"}
    with Simulator() as sim, lw.Agent("claude-sonnet-5-6", client=sim.client(), **options) as agent:

        def hold(order="17", amount=900, session="case-1"):
            sim.add(call("refund", order=order, amount=amount), "I have asked.")
            return agent.session(session).send("Refund it").pending[-1].id

        def hand_off(text="I want to speak to a human.", session="case-1"):
            return agent.session(session).send(text).pending[-1].id

        def told():
            sim.add("Noted.")
            agent.session("case-1").send("Any news?")
            return sim.requests[-1].text

        yield SimpleNamespace(agent=agent, hold=hold, hand_off=hand_off, told=told, paid=paid)
