import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from middleware.kit import MODEL, SMALL, WAYS, Chat, middleware, read, reader, recalled, summaries, user

import longwatch as lw
from longwatch.testing import Reply, call, calls

LOOK = Reply(
    [{"type": "text", "text": "Looking. "}, {"type": "tool_use", "name": "recall", "input": {"query": "CODE-0"}}],
    "tool_use",
)


@pytest.mark.parametrize("way", WAYS)
def test_hidden_and_mixed_recall_turns_stay_in_later_requests(sim, way):
    mixed = calls(("recall", {"query": "Page 0"}), ("read", {"page": 1}))
    sim.add(call("read", page=0), LOOK, mixed, LOOK, "Found.")
    chat = Chat(sim, way=way)
    reply = chat.say("Find the code.")
    assert "".join(block.text for block in reply.content if block.type == "text") == "Looking. Found."
    first, last = (request.usage for request in sim.requests[-2:])
    for name in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"):
        assert getattr(reply.usage, name) == last[name]
    assert reply.usage.output_tokens == first["output_tokens"] + last["output_tokens"]
    if "beta" in way or "stream" not in way:
        reads = [step["cache_read_input_tokens"] for step in reply.usage.to_dict()["iterations"]]
        assert reads == [first["cache_read_input_tokens"], last["cache_read_input_tokens"]]

    chat.say("Thanks.")
    sent = [block for message in sim.requests[-1].messages for block in message["content"]]
    assert sum(block.get("name") == "recall" for block in sent) == 3
    assert sum(block["type"] == "thinking" for block in sent) == 5
    assert "CODE-0-X" in recalled(sim)[0]
    assert not sim.rejected
    assert len(chat.sessions) == 1


def test_a_long_session_folds_and_costs_what_an_agent_does(sim, tmp_path):
    tool = lw.Tool("read", "Read.", {"type": "object"}, run=lambda arguments, call: read(**arguments))
    sim.add(*reader(25))
    agent = lw.Agent(
        MODEL, tools=[tool], client=sim.client(), context=SMALL, clock=sim.clock, store=tmp_path / "agent.db"
    )
    agent.session("a").send("Read it all.")
    cost, folds = sim.cost_usd, len(summaries(sim))
    sim.clock.advance(4_000)
    sim.add(*reader(25))
    Chat(sim, middleware(sim, context=SMALL)).say("Read it all.")
    assert len(summaries(sim)) == 2 * folds > 0
    assert sim.cost_usd - cost == pytest.approx(cost, rel=0.03)
    assert not sim.rejected


def test_an_edit_and_a_regenerated_reply_branch(sim):
    chat = Chat(sim)
    for text in ("One.", "Two.", "The SECRET is later."):
        chat.say(text)
    sim.add(call("recall", query="SECRET"), "Edited.")
    chat.fork(4).say("Something else.")
    assert recalled(sim) == ["No match in this session."]
    assert "is later" not in sim.requests[-1].text

    again = chat.fork(3)
    sim.add("Regenerated.")
    again.step()
    again.say("Go on.")
    assert "Regenerated." in sim.requests[-1].text
    chat.say("Four.")
    assert "is later" in sim.requests[-1].text
    assert "Regenerated." not in sim.requests[-1].text
    assert len(chat.sessions) == 3
    assert not sim.rejected


@pytest.mark.parametrize("workers", [1, 2])
def test_conversations_that_begin_alike_stay_apart(sim, workers):
    together = threading.Barrier(workers, timeout=30)

    def model(request):
        together.wait()
        return call("recall", query="secret") if request.last_user_text == "Search." else "Done."

    sim.script, sim.thinking = model, False
    layer = middleware(sim)
    chats = {name: Chat(sim, layer) for name in ("ALPHA", "BETA")}
    with ThreadPoolExecutor(workers) as pool:
        for text in ("Hi.", "Still alike.", "My secret is {}.", "Search.", "Bye."):
            before = chats["BETA"].sessions
            list(pool.map(lambda name, text=text: chats[name].say(text.format(name)), chats))
    assert sorted(("ALPHA" in text, "BETA" in text) for text in recalled(sim)) == [(False, True), (True, False)]
    assert not any("ALPHA" in request.text and "BETA" in request.text for request in sim.attempts)
    assert sorted(chats["BETA"].sessions) == sorted(before)  # once they differ, neither branches again


def test_a_new_process_goes_on_from_the_store(sim):
    sim.add(*reader(14))
    chat = Chat(sim, middleware(sim, context=SMALL))
    chat.say("Read it all.")
    before = sim.requests[-1]
    restarted = Chat(sim, middleware(sim, context=SMALL))
    restarted.messages = chat.messages
    restarted.say("Thanks.")
    assert summaries(sim)
    assert sim.requests[-1].text.startswith(before.text)
    assert len(restarted.sessions) == 1
    assert not sim.rejected


@pytest.mark.parametrize("length", [5, 6], ids=["open call", "after the answer"])
def test_a_lost_store_costs_only_the_thinking(sim, tmp_path, length):
    sim.add(call("read", page=0), LOOK, call("read", page=1), "Found.")
    chat = Chat(sim)
    chat.say("Find the code.")
    fresh = Chat(sim, middleware(sim, store=tmp_path / "new.db"))
    fresh.messages = chat.messages[:length]
    if length == 5:
        fresh.step()
    sim.add(call("recall", query="Looking"), "Yes.")
    fresh.say("Did you look?")
    assert "Looking." in recalled(sim)[-1]
    assert not sim.rejected


def test_replies_in_another_spelling_do_not_branch(sim):
    chat = Chat(sim)
    for n in range(3):
        reply = chat.say(f"Question {n}.")
        chat.messages[-1]["content"] = reply.content[-1].text
    assert len(chat.sessions) == 1
    assert not sim.rejected


def test_facts_follow_the_open_session_through_folds(sim):
    layer = middleware(sim, context=SMALL)
    with lw.open_session("case-1") as session:
        session.pin(customer_id="C-4421")
        sim.add(*reader(14))
        chat = Chat(sim, layer)
        chat.say("Read it all.")
        assert summaries(sim)
        assert all("C-4421" in request.text for request in sim.requests)
        session.pin(amount="73.10")
        chat.say("And now?")
        assert "73.10" in sim.requests[-1].last_user_text
    with lw.open_session("case-2"):
        chat.fork(1).step()
    assert "C-4421" not in sim.requests[-1].text
    assert not sim.rejected


def test_keep_pin_and_secrets_apply_to_results(sim):
    chat = Chat(sim, middleware(sim, keep={"read": ["id", "key"]}, pin={"read": ["id"]}, secrets=["hunter2-hunter2"]))
    sim.add(call("read", page=1))
    chat.messages.append(user("Go."))
    chat.step()
    chat.messages[-1]["content"][0]["content"] = '{"id": "A-17", "key": "hunter2-hunter2", "noise": "NOISE"}'
    chat.step()
    assert "A-17" in sim.requests[-1].last_user_text
    assert "NOISE" not in sim.requests[-1].text
    assert "hunter2" not in sim.requests[-1].text


@pytest.mark.parametrize("in_case", [True, False])
def test_erasing_takes_every_branch(sim, in_case):
    def talk():
        chat.say("One.")
        chat.say("Two.")
        first = chat.sessions[0]
        branch = chat.fork(2)
        branch.say("Other.")
        branch.say("More.")
        branch.fork(4).say("A branch of a branch.")
        return first

    chat = Chat(sim)
    if in_case:
        with lw.open_session("case-1"):
            talk()
    chat.layer.store.erase("case-1" if in_case else talk())
    assert chat.sessions == []
    assert chat.say("Still there?").stop_reason == "end_turn"
    assert not sim.rejected
