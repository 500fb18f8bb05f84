import anthropic
import pytest
from simulator.kit import (
    BOUND,
    EDITING,
    MARK,
    OLD,
    ON_DEMAND,
    PLAIN,
    THRESHOLD,
    TOOL,
    ask,
    assistant,
    compact,
    filler,
    refused,
    result,
    turn,
    use,
    user,
)

from longwatch.testing import Fault, count_tokens, say

HISTORY = [user("Refund order_8891 please, order_8891", filler(2000)), assistant("Asking ops@example.com"), user("Ok")]
LONG = [user("About order_8891", filler(60_000))]


def at_threshold(**settings):
    edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}, **settings}
    return {"context_management": {"edits": [edit]}, "betas": [THRESHOLD]}


def test_on_demand(sim, client, stream):
    sim.script = ["before", "after"]
    cached = ask(client, HISTORY, cache_control=MARK).usage.cache_creation_input_tokens
    reply = compact(client, HISTORY, cache_control=MARK, stream=stream)
    (block,), (iteration,) = reply.content, reply.usage.iterations
    assert reply.stop_reason == "compaction"
    assert block.content.endswith(": order_8891 ops@example.com")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (0, 0)
    assert (iteration.type, iteration.cache_read_input_tokens, iteration.output_tokens) == ("compaction", cached, 1500)
    assert ask(client, [turn(reply), user("Next")], betas=[ON_DEMAND]).content[0].text == "after"
    assert [request.kind for request in sim.requests] == ["turn", "summary", "turn"]


@pytest.mark.parametrize(("summary", "reason"), [(say("Half", "max_tokens"), "max_tokens"), ("", "end_turn")])
def test_a_failed_summary_is_empty_and_billed(sim, client, summary, reason):
    sim.summarize = lambda request: summary
    reply = compact(client, HISTORY)
    assert (reply.content, reply.stop_reason) == ([], reason)
    assert sim.billed["input"] == sim.requests[0].tokens


def test_a_marked_request_is_a_summary(sim, client):
    sim.script = []
    reply = ask(client, [*HISTORY, user("<longwatch:summarize> Sum up.")])
    assert "order_8891" in reply.content[0].text
    assert (sim.requests[0].kind, reply.usage.output_tokens) == ("summary", 1500)


def test_a_signed_block_must_come_back_first_and_unchanged(client):
    (block,) = turn(compact(client, HISTORY))["content"]

    def code(*messages):
        return refused(client, [*messages, user("Next")], betas=[ON_DEMAND]).error_code

    assert code(user("Hi"), assistant(block)) == "compaction_block_misplaced"
    assert code(assistant(block), assistant(block)) == "compaction_block_ambiguous"
    assert code(assistant({**block, "signature": "x"})) == "compaction_signature_invalid"
    assert code(assistant({**block, "content": "Edited"})) == "compaction_content_mismatch"
    assert code(assistant({**block, "encrypted_content": None})) == "compaction_content_mismatch"
    assert ON_DEMAND in refused(client, [assistant(block), user("Next")]).message
    both = {**at_threshold(), "betas": [ON_DEMAND, THRESHOLD]}
    assert "cannot run" in refused(client, [assistant(block), user("Next")], **both).message


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"betas": []}, ON_DEMAND),
        ({"model": OLD}, "does not support"),
        ({"stop_sequences": ["x"]}, "stop_sequences"),
        ({"context_management": {"edits": []}}, "context_management"),
        ({"model": PLAIN, "tools": [TOOL], "tool_choice": {"type": "any"}}, "tool_choice"),
        ({"output_config": {"format": {"type": "json_schema", "schema": {"type": "string"}}}}, "format"),
        ({"compaction": {"type": "summarize", "instructions": "x" * 16_385}}, "16384"),
        ({"messages": [user("Hi"), assistant(use("a"))]}, "unanswered"),
        ({"messages": [user("Hi"), assistant(use("a")), user(result("a", status="completed"))]}, "async"),
    ],
)
def test_what_on_demand_compaction_refuses(client, options, complaint):
    assert (
        complaint in refused(client, **{"compaction": {"type": "summarize"}, "betas": [ON_DEMAND], **options}).message
    )


def test_summary_faults_spare_turns(sim, client):
    sim.inject(Fault.status(529, error_code="compaction_unavailable"), endpoint="summary")
    ask(client)
    with pytest.raises(anthropic.APIStatusError) as caught:
        compact(client, HISTORY)
    assert caught.value.error_code == "compaction_unavailable"


def test_threshold(sim, client, stream):
    sim.thinking = True
    assert len(ask(client, HISTORY, **at_threshold()).usage.iterations) == 1
    reply = ask(client, LONG, stream=stream, **at_threshold())
    assert [block.type for block in reply.content] == ["compaction", "thinking", "text"]
    summary, message = reply.usage.iterations
    assert summary.input_tokens > 60_000 > 100 > message.input_tokens == reply.usage.input_tokens
    assert ask(client, [*LONG, turn(reply), user("Next")], **at_threshold()).usage.input_tokens < 200
    assert "order_8891" in sim.requests[-1].text
    assert sim.billed["input"] == sum(request.tokens for request in sim.requests)


def test_threshold_with_a_pause(sim, client):
    sim.script = ["after"]
    reply = ask(client, LONG, **at_threshold(pause_after_compaction=True))
    assert (reply.stop_reason, len(reply.content)) == ("compaction", 1)
    assert ask(client, [*LONG, turn(reply)], **at_threshold()).content[0].text == "after"


def test_a_failed_threshold_summary_keeps_the_history(sim, client):
    sim.summarize = lambda request: ""
    reply = ask(client, LONG, **at_threshold())
    assert reply.content[0].content is None
    assert ask(client, [*LONG, turn(reply), user("Next")], betas=[THRESHOLD]).usage.input_tokens > 60_000


def test_the_threshold_has_a_minimum(client):
    assert "50000" in refused(client, **at_threshold(trigger={"type": "input_tokens", "value": 49_999})).message


@pytest.mark.parametrize(
    ("settings", "cleared"),
    [
        ({}, [0, 1]),
        ({"exclude_tools": ["tool0"]}, [1]),
        ({"keep": {"type": "tool_uses", "value": 1}}, [0, 1, 2, 3]),
        ({"trigger": {"type": "tool_uses", "value": 5}}, []),
        ({"clear_at_least": {"type": "input_tokens", "value": 5000}}, []),
    ],
)
def test_clearing_tool_results(sim, client, settings, cleared):
    messages = [user("Hi")]
    for n in range(5):
        messages += [assistant(use(f"c{n}", f"tool{n}")), user(result(f"c{n}", f"value{n} " * 500))]
    edit = {"type": "clear_tool_uses_20250919", "trigger": {"type": "input_tokens", "value": 1000}, **settings}
    options = {"context_management": {"edits": [edit]}, "betas": [EDITING]}
    applied = ask(client, messages, **options).context_management.applied_edits
    request = sim.requests[0]
    assert [n for n in range(5) if f"value{n}" not in request.text] == cleared
    whole = sum(count_tokens(block) for message in messages for block in message["content"])
    assert [(e.cleared_tool_uses, e.cleared_input_tokens) for e in applied] == (
        [(len(cleared), whole - request.tokens)] if cleared else []
    )
    counted = client.beta.messages.count_tokens(model=BOUND, messages=messages, **options)
    assert (counted.input_tokens, counted.context_management.original_input_tokens) == (request.tokens, whole)


def test_the_thinking_edit_goes_first(client):
    edits = [{"type": "clear_tool_uses_20250919"}, {"type": "clear_thinking_20251015"}]
    assert "first edit" in refused(client, context_management={"edits": edits}, betas=[EDITING]).message
