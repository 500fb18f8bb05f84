import json
import sys

import pytest

from longwatch.testing import Fault, Simulator, call, say

AGENT = '''
import anthropic
import longwatch as lw
from longwatch.testing import FakeClock

@lw.tool(read_only=True)
def find(order: str) -> str:
    """Find an order."""
    raise lw.ToolError("No such order.")

@lw.tool(irreversible=True)
def close(account: str) -> str:
    return "Closed."

client = anthropic.{client}(base_url="{url}", api_key="dummy")
agent = lw.Agent(
    "claude-sonnet-4-6", tools=[find, close], client=client, store="chat.db", clock=FakeClock(),
    escalation=lw.Escalation(narrative_seconds=0),
)
'''


@pytest.fixture
def chat(longwatch, tmp_path):
    with Simulator() as simulator:

        def run(*arguments, script=(), stdin="", client="Anthropic"):
            simulator.add(*script)
            (tmp_path / "shop.py").write_text(AGENT.format(client=client, url=simulator.url))
            try:
                return longwatch("chat", *arguments, stdin=stdin)
            finally:
                sys.modules.pop("shop", None)

        yield run


@pytest.mark.parametrize("client", ["Anthropic", "AsyncAnthropic"])
def test_piped_lines_get_replies_and_calls_are_shown(chat, client):
    script = [call("find", order="[A-17]"), say("Not found [/bold] :smile:\x1b[2J"), say("Bye.")]
    code, out, err = chat("shop:agent", script=script, stdin="Find it\n\nThanks", client=client)
    assert (code, out) == (0, "Not found [/bold] :smile:[2J\nBye.\n")
    assert 'find {"order": "[A-17]"}' in err
    assert "find failed" in err


def test_a_session_continues(chat):
    chat("shop:agent", "--session", "s", script=["Noted."], stdin="I am Ada\n")
    script = [lambda request: "Ada" if "I am Ada" in request.text else "No idea"]
    assert chat("shop:agent", "--session", "s", script=script, stdin="Who am I?\n").out == "Ada\n"


def test_pending_items_and_a_handoff_are_shown(chat):
    script = [call("close", account="A-1"), "I have asked."]
    code, out, err = chat("shop:agent", "--session", "s", script=script, stdin="Close it\n")
    assert (code, out) == (0, "I have asked.\n")
    assert "(approval) close" in err and "longwatch inbox --store chat.db" in err
    assert "(approval) close" in chat("shop:agent", "--session", "s").err

    code, out, err = chat("shop:agent", stdin="Let me talk to a human\nHello?\n")
    assert (code, len(out.splitlines()), err.count("Handed off"), err.count("(handoff)")) == (0, 1, 2, 2)


@pytest.mark.parametrize("client", ["Anthropic", "AsyncAnthropic"])
def test_resume_runs_an_approved_call_without_a_new_message(chat, longwatch, client):
    chat("shop:agent", "--session", "s", script=[call("close", account="A-1"), "I have asked."], stdin="Close it\n")
    [item] = json.loads(longwatch("inbox", "--store", "chat.db", "--json").out)
    assert "--resume" in longwatch("inbox", "approve", item["id"], "--store", "chat.db").out
    script = [lambda request: "It is closed." if "Closed." in request.text else "Still waiting."]
    assert chat("shop:agent", "--session", "s", "--resume", script=script, client=client)[:2] == (0, "It is closed.\n")
    assert chat("shop:agent", "--resume").code == 2


def test_a_broken_reply_is_marked(chat):
    code, out, err = chat("shop:agent", script=[Fault.dropped("A reply that breaks off"), "Whole."], stdin="Hi\n")
    assert (code, out.splitlines()[-1]) == (0, "Whole.")
    assert "discarded" in err


def test_a_failed_turn_is_shown_and_fails_the_command(chat):
    code, out, err = chat("shop:agent", script=[Fault.status(401, message="Bad key")], stdin="Hi\n")
    assert (code, out) == (1, "")
    assert "Bad key" in err


@pytest.mark.parametrize(
    ("target", "cause"),
    [("shop", "expected MODULE:AGENT"), ("absent:agent", "no module 'absent'"), ("shop:client", "try shop:agent")],
)
def test_a_wrong_target_says_what_to_do(chat, target, cause):
    code, _, err = chat(target)
    assert code == 1
    assert cause in err
