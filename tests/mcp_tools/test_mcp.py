import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import make_agent, result_of, run

import longwatch as lw
from longwatch.testing import Simulator, call

COMMAND = [sys.executable, str(Path(__file__).with_name("shop_server.py"))]
OPTIONS = {
    "order": {"read_only": True, "keep": ["status"], "pin": ["warehouse"]},
    "refund": {"key": ["order_id"], "limit": lw.Limit("amount", total=500)},
}


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen([*COMMAND, str(listener.fileno())], pass_fds=[listener.fileno()])
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        process.kill()
        process.wait()


@pytest.fixture(scope="module", params=["stdio", "http"])
def shop(request, url):
    with lw.Mcp(COMMAND if request.param == "stdio" else url, options=OPTIONS) as server:
        yield server


def use(server, *turns, mode="send"):
    with Simulator([*turns, "Done."]) as sim:
        session = make_agent(
            sim, client=sim.async_client() if mode == "asend" else sim.client(), tools=[server]
        ).session()
        run(session, mode, "Go.")
    return session, [result_of(request) for request in sim.requests[1:]]


@pytest.mark.parametrize("mode", ["send", "asend"])
def test_keep_and_pin(shop, mode):
    session, results = use(shop, call("order", order_id="A"), mode=mode)
    assert results == [{"status": "shipped"}]
    assert any(b'"pinned"' in line and b"W4" in line for line in lw.Store().export(session.id))


def test_gates(shop):
    pay = call("refund", order_id="A", amount=300)
    _, (first, again, over) = use(shop, pay, pay, call("refund", order_id="B", amount=300))
    assert first == "Payment 1" and again.endswith("Payment 1")
    assert "not run" in str(over).lower()


def test_an_error_is_an_unknown_outcome_whatever_the_hint(shop):
    session, [result] = use(shop, call("broken"))
    assert result["error"] == "outcome_unknown" and len(session.pending) == 1


def test_a_read_only_error_is_ordinary(url):
    with lw.Mcp(url, only=["broken"], prefix="shop_", trust_hints=True) as server:
        assert [tool.name for tool in server.tools] == ["shop_broken"]
        session, [result] = use(server, call("shop_broken"))
    assert result["error"] == "business" and not session.pending


def test_closing_stops_the_server():
    with lw.Mcp(COMMAND) as server:
        _, [pid] = use(server, call("pid"))
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    assert "closed" in use(server, call("pid"))[1][0]["message"]


def test_a_server_that_dies_leaves_the_outcome_unknown():
    with lw.Mcp(COMMAND) as server:
        assert use(server, call("die"))[1][0]["error"] == "outcome_unknown"


def test_bad_settings(url, tmp_path):
    for server, options, message in [
        (url, {"options": {"refnud": {}}}, "no tool 'refnud'"),
        (url, {"options": {"refund": {"limt": 1}}}, "no option 'limt'"),
        ("python server.py", {}, "as a list"),
        ([tmp_path / "missing"], {}, "Cannot connect"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], {"connect_seconds": 0.3}, "in time"),
    ]:
        with pytest.raises(lw.ConfigError, match=message):
            lw.Mcp(server, **options)


def test_the_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(lw.ConfigError, match="pip install") as raised:
        lw.Mcp(COMMAND)
    assert sys.executable in str(raised.value) and " 'mcp<3,>=2" in str(raised.value)
