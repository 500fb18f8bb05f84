from simulator.kit import RESUMPTION, ask, refused, text, turn, user

from longwatch.testing import Reply, call, say


def resuming(token=None):
    return {"resumption": {"type": "enabled", "token": token}, "betas": [RESUMPTION]}


def test_a_paused_turn_may_end_the_next_request(sim, client):
    sim.add(say("Searching", "pause_turn"))
    messages = [user("Hi"), turn(ask(client))]
    assert ask(client, messages).stop_reason == "end_turn"
    assert refused(client, messages, **resuming()).error_code == "resumption_token_required"


def test_a_token_continues_only_its_own_request_for_a_day(sim, client, stream):
    sim.thinking = True
    sim.add(say("So far", "server_timeout"))
    reply = ask(client, stream=stream, **resuming())
    token, messages = reply.stop_details.resumption.token, [user("Hi"), turn(reply)]
    assert ask(client, messages, **resuming(token)).stop_reason == "end_turn"
    assert "prefill" in refused(client, messages).message
    assert refused(client, [*messages, user("More")], **resuming(token)).error_code == "resumption_request_changed"
    sim.clock.advance(24 * 3600)
    assert refused(client, messages, **resuming(token)).error_code == "resumption_token_invalid"


def test_a_cut_block_arrives_apart(sim, client, stream):
    sim.add(Reply([text("Writing"), *call("write", body="x" * 5000).content]))
    reply = ask(client, max_tokens=100, stream=stream, **resuming())
    assert [block.type for block in reply.content] == ["text"]
    (cut,) = reply.incomplete_content
    assert (cut.type, cut.name, cut.partial_json[:10]) == ("incomplete_tool_use", "write", '{"body":"x')
    assert ask(client, [user("Hi"), turn(reply)], **resuming(reply.stop_details.resumption.token)).content


def test_a_reply_can_withhold_the_token(sim, client):
    sim.add(say("So far", "max_tokens", resumable=False))
    assert ask(client, **resuming()).stop_details.resumption.type == "unavailable"
