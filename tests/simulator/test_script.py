import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest
from simulator.kit import (
    BOUND,
    EDITING,
    MARK,
    OLD,
    TOOL,
    ask,
    assistant,
    filler,
    image,
    pdf,
    refused,
    result,
    text,
    turn,
    use,
    user,
)

from longwatch.testing import FakeClock, Reply, Simulator, call, calls, count_tokens, say


def test_turns_are_played_in_order_until_the_script_is_exhausted(sim, client, stream):
    sim.script = ["one", call("look", name="x"), lambda request: request.last_user_text.upper()]
    sim.add(calls(("a", {}), ("b", {"n": 1})))
    first, second, third, fourth = (ask(client, stream=stream) for _ in range(4))
    assert (first.content[0].text, first.stop_reason) == ("one", "end_turn")
    assert (second.content[0].input, second.stop_reason) == ({"name": "x"}, "tool_use")
    assert third.content[0].text == "HI"
    assert len({block.id for block in fourth.content}) == 2
    assert "exhausted" in refused(sim.client()).message
    assert (len(sim.requests), len(sim.attempts), sim.rejected) == (4, 5, [])


def test_an_invalid_request_does_not_consume_the_script(sim, client):
    sim.script = ["kept"]
    refused(client, [user("")])
    assert ask(client).content[0].text == "kept"
    assert "non-empty" in sim.rejected[0].error
    assert sim.rejected[0].messages == [user("")]


def test_a_failed_assertion_in_a_script_reaches_the_test():
    def script(request):
        assert "order" in request.text, "the order is out of view"

    with pytest.raises(AssertionError, match="out of view"), Simulator(script) as sim:
        refused(sim.client())


def test_every_block_type_arrives_as_scripted(sim, client, stream):
    citation = {"type": "char_location", "cited_text": "a", "document_index": 0, "start_char_index": 0}
    content = [
        {"type": "thinking", "thinking": "", "signature": "foreign"},
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "é"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
        {"type": "hologram", "depth": [1, 2]},
        text("cited", citations=[citation]),
    ]
    sim.add(Reply(content))
    reply = turn(ask(client, stream=stream))
    assert reply["content"] == content
    assert ask(client, [user("Hi"), reply, user("More")]).stop_reason == "end_turn"


def test_a_request_describes_itself(sim, client):
    messages = [user("Hi"), assistant(use("a", path='C:\\"x"', n=24)), user(result("a", "one\ntwo"), "Go on")]
    reply = ask(client, messages, system="Be brief.", tools=[TOOL], betas=[EDITING])
    (request,) = sim.requests
    assert (request.kind, request.model, request.betas, request.at) == ("turn", BOUND, [EDITING], sim.clock.now())
    assert (request.messages, request.last_user_text) == (messages, "Go on")
    assert request.tool_results == [result("a", "one\ntwo")]
    places = [request.text.index(part) for part in ("Be brief.", "Look something", 'C:\\"x"', "24", "one\ntwo")]
    assert places == sorted(places)
    blocks = [text("Be brief."), TOOL, *(block for message in messages for block in message["content"])]
    assert request.tokens == reply.usage.input_tokens == sum(map(count_tokens, blocks))
    counted = client.messages.count_tokens(model=BOUND, messages=messages, system="Be brief.", tools=[TOOL])
    assert counted.input_tokens == request.tokens
    assert [count.kind for count in sim.counts] == ["count"]


def test_token_sizes():
    assert count_tokens("a" * 35) == 10
    assert count_tokens("退款" * 50) == 100
    assert count_tokens(filler(100, cache_control=MARK)) == 100
    assert count_tokens(image(280, 57)) == 10 * 3
    assert count_tokens(image(4000, 4000)) == 4784
    assert count_tokens(pdf(3)) == 3 * count_tokens(pdf(1))
    assert count_tokens(result("a", [image(280, 280)])) == 100 + count_tokens(result("a", []))


def test_long_text_is_cut_at_max_tokens(sim, client, stream):
    sim.add("word " * 1000)
    reply = ask(client, max_tokens=100, stream=stream)
    assert (reply.stop_reason, reply.usage.output_tokens) == ("max_tokens", 100)
    assert 300 < len(reply.content[0].text) <= 350


def test_a_cut_call_has_part_of_its_arguments(sim, client, stream):
    sim.add(call("write", path="a.txt", body="x" * 5000))
    reply = ask(client, max_tokens=100, stream=stream)
    assert (reply.stop_reason, reply.content[0].input) == ("max_tokens", {"path": "a.txt"})


def test_a_stop_sequence_ends_the_text(sim, client):
    sim.add("one END two")
    reply = ask(client, stop_sequences=["END"])
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == ("one ", "stop_sequence", "END")


def test_the_window_limits_input_and_output():
    models = {"small": {"window": 1000}, "older": {"window": 1000, "reserves_output": True}}
    with Simulator(["word " * 1000], models=models) as sim:
        client = sim.client()
        reply = ask(client, [user(filler(900))], model="small")
        assert (reply.stop_reason, reply.usage.output_tokens) == ("model_context_window_exceeded", 100)
        assert "too long: 1002 tokens > 1000 maximum" in refused(client, [user(filler(1002))], model="small").message
        assert "900 + 2000 > 1000" in refused(client, [user(filler(900))], model="older").message


def test_overrides_and_delay(sim, client):
    sim.add(say("", "refusal", usage={"input_tokens": 1_000_000}, model="other", delay_seconds=30))
    before = sim.clock.now()
    reply = ask(client)
    assert (reply.content, reply.model, reply.stop_details.type) == ([], "other", "refusal")
    assert (sim.clock.now() - before, sim.cost_usd) == (30, 2.0)


def test_the_models_api():
    with Simulator(["Hi"], models={OLD: {"window": 5000}, "next": {"like": BOUND, "answers_as": "next-1"}}) as sim:
        client = sim.client(_strict_response_validation=True)
        old = client.beta.models.retrieve(OLD)
        assert (old.id, old.max_input_tokens, old.max_tokens) == (f"{OLD}-20251001", 5000, 64_000)
        assert not old.capabilities.compaction.supported
        assert not client.beta.models.retrieve("next").capabilities.thinking.types.disabled.supported
        assert ask(client, model="next").model == "next-1"
        with pytest.raises(anthropic.NotFoundError):
            client.models.retrieve("claude-nothing")
        with pytest.raises(anthropic.NotFoundError):
            ask(client, model="claude-nothing")


def test_only_the_last_request_is_kept_on_request():
    with Simulator(lambda request: "ok", keep_requests=False) as sim:
        for words in ("one", "two"):
            ask(sim.client(), [user(words)])
    assert [request.last_user_text for request in sim.requests + sim.attempts] == ["two", "two"]
    assert sim.billed["output"] == 2 * count_tokens(text("ok"))


def test_requests_are_served_in_parallel(sim, client):
    together = threading.Barrier(16, timeout=30)
    sim.script = lambda request: str(together.wait())
    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(lambda _: ask(client).content[0].text, range(16)))) == 16


def test_the_async_client_and_clock(sim):
    async def run():
        await sim.clock.asleep(5)
        async with sim.async_client() as client:
            return await ask(client)

    assert asyncio.run(run()).content[0].text == "Done."
    assert (sim.clock.sleeps, sim.requests[0].at) == ([5], FakeClock().now() + 5)


def test_a_client_that_vanishes_makes_no_noise(sim, client, capfd):
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(b"POST /v1/messages HTTP/1.1\r\ncontent-length: 99\r\n\r\n{")
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1) == b""
    assert (capfd.readouterr().err, sim.attempts) == ("", [])


def test_closing_ends_open_connections():
    with Simulator(lambda request: "ok") as sim:
        client = sim.client(max_retries=0)
        ask(client)
    with pytest.raises(anthropic.APIConnectionError):
        ask(client)


def test_a_recorded_call_with_no_id_is_played_as_it_is():
    body = {"role": "assistant", "content": [{"type": "tool_use", "name": "look", "input": {}}]}
    with Simulator([Reply.recorded(body)]) as sim:
        reply = sim.client(max_retries=0).messages.with_raw_response.create(
            model="claude-sonnet-5-6", max_tokens=100, messages=[{"role": "user", "content": "Hi"}]
        )
        assert reply.http_response.json()["content"] == body["content"]
