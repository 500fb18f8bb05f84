import runpy
from pathlib import Path

import pytest

from longwatch.escalation.detector import asks_for_human

REQUESTS = [
    "human please",
    "agent",
    "REPRESENTATIVE!!!",
    "real person!!",
    "agent agent agent",
    "a human, please",
    "no bot",
    "no bots only humans",
    "I said I want a human",
    "Do you have a human I can talk to?",
    "i want to be forwarded",
    "Just transfer me",
    "is there a human I can talk to",
    "Is there anybody I could speak with about the fee?",
    "any humans there?",
    "I don't want a bot, give me a person",
    "i dont want a bot give me a person",
    "I don't want to talk to a robot",
    "why can't I talk to a human",
    "Why won't you let me speak to a manager?",
    "I\u2019d like a word with your supervisor",
    "Put me through to somebody who knows the rules.",
    "Could you please escalate this to a supervisor?",
    "Can I be connected with one of your representatives?",
    "I was wondering if I could speak to a person",
    "If possible, I'd rather chat with a human being.",
    "My parcel is lost and I need to speak to someone about it",
    "this is useless get me a human",
    "this is useless connect me to an agent",
    "I spoke to an agent yesterday. Get me a manager now.",
    "No, I want a human",
    "no i want a human",
    "can a real person help me",
    "lemme tlak to a humna",
    "iwant to speakto anoperator",
    "huuuuman pls",
    "conect me with a represenative",
    "How do I get in touch with a live agent?",
    "Are you a bot? I want a real person.",
    "I need help from a human",
    "can I have a human",
    "Can you put a human on the line",
]

OTHER_MESSAGES = [
    "",
    "?!",
    "Are you a real person?",
    "am I talking to a human",
    "I know I'm not talking to a human",
    "my manager bought this",
    "this is so frustrating, can someone just look at my account",
    "I don't need a human",
    "No need to transfer me to an agent.",
    "Please don't connect me to a representative",
    "don't get me a manager",
    "I'd rather not speak to anyone",
    "I no longer want to talk to a person",
    "I spoke to an agent yesterday",
    "I was talking to a representative last week",
    "I had to call a manager last time",
    "They told me to contact an agent",
    "If this fails again, I want to speak to a manager",
    "Fix it or I'll talk to your supervisor",
    "I want a human if you can't refund it",
    "Do I need to speak to someone for that?",
    "I need to talk to my manager first",
    "I need to speak to someone at my bank",
    "I want to call a travel agent",
    "I want to transfer money to someone",
    "can I transfer it to a person abroad",
    "I want the money to be transferred",
    "I have a manager",
    "my wife wants to talk to a human",
    "I don't think I need a human",
    "I might need to speak to a manager",
    "thanks for connecting me to an agent",
    "I like talking to people",
    "one person please",
    "You sound like a human",
    "thanks, agent",
    "the agent should call the tool",
    "I want a human-readable report",
    "I need human readable output",
    "I need an agent that sorts my mail",
    "We need a human in the loop",
    "The router should hand off to a human",
    "Users want to talk to a human",
    "Users often want to talk to a human",
    'Add a test for "I want to talk to a human"',
    "Explain this:\n```\ntransfer me to a human\n```",
    "Agent: list the files in the folder and count them",
    "I need a package manager",
    "call agent.run() twice",
]


@pytest.mark.parametrize("text", REQUESTS)
def test_a_request_is_recognised(text):
    assert asks_for_human(text)


@pytest.mark.parametrize("text", OTHER_MESSAGES)
def test_other_messages_are_left_to_the_agent(text):
    assert not asks_for_human(text)


@pytest.mark.parametrize("unit", ["the agent wrote a line. ", "x", " ", "to a ", '"', "\n"])
def test_a_request_is_found_at_either_end_of_a_huge_message(unit):
    pasted = unit * (1_000_000 // len(unit))
    assert asks_for_human(f"Let me talk to a human.\n{pasted}")
    assert asks_for_human(f"{pasted}\nLet me talk to a human.")
    assert not asks_for_human(pasted)


def test_anything_but_text_is_refused():
    with pytest.raises(TypeError, match="must be a str, not bytes"):
        asks_for_human(b"human")


def test_the_target_is_met_on_the_held_out_half(shared_data):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "detector.py"))
    rows = benchmark["halves"](shared_data / "human_requests.csv")["held-out"]
    found, requests = benchmark["flagged"](asks_for_human, rows, True)
    alarms, others = benchmark["flagged"](asks_for_human, rows, False)
    assert found / requests >= 0.9
    assert alarms / others <= 0.003
