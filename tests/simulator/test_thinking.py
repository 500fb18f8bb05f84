import pytest
from simulator.kit import (
    BINDING,
    EDITING,
    MARK,
    ON_DEMAND,
    PLAIN,
    TOOL,
    ask,
    assistant,
    compact,
    refused,
    result,
    system,
    turn,
    user,
)

from longwatch.testing import Reply, Simulator, call

UNBOUND = "bound to a different conversation"
DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def grow(client, messages, turns, **options):
    for _ in range(turns):
        messages = [*messages, turn(ask(client, messages, **options)), user(f"Question {len(messages)}")]
    return messages


def without_thinking(messages, *indexes):
    return [assistant(*m["content"][1:]) if index in indexes else m for index, m in enumerate(messages)]


@pytest.fixture
def history(sim, client):
    """Three answers, at 1, 3 and 5, each of which opens with thinking."""
    sim.thinking = True
    return grow(client, [user("Start")], 3)


def test_some_thinking_is_empty(history):
    assert {bool(message["content"][0]["thinking"]) for message in history[1::2]} == {True, False}


@pytest.mark.parametrize("indexes", [(), (1,), (1, 3), (5,), (1, 5), (1, 3, 5)])
def test_thinking_may_be_left_off_either_end(client, history, indexes):
    assert len(grow(client, without_thinking(history, *indexes), 2)) == len(history) + 4


def test_safe_changes(client, history):
    history[0] = user({"cache_control": MARK, "text": "Start", "type": "text"})
    history[2] = {"role": "user", "content": history[2]["content"][0]["text"]}
    options = {"model": "claude-opus-5-6", "output_config": {"effort": "low"}}
    assert ask(client, [*history, system("Rule")], tools=[{**TOOL, "defer_loading": True}], **options).content


@pytest.mark.parametrize(
    ("change", "place"),
    [
        (lambda h: {"messages": h, "system": "Today is Tuesday."}, 1),
        (lambda h: {"messages": h, "tools": [TOOL]}, 1),
        (lambda h: {"messages": [*h[:2], user("Edited"), *h[3:]]}, 3),
        (lambda h: {"messages": [*h[:3], user("Inserted"), *h[3:]]}, 4),
        (lambda h: {"messages": [user("My own summary"), *h[3:]]}, 1),
        (lambda h: {"messages": without_thinking(h, 3)}, 5),
    ],
)
def test_changes_that_break_later_thinking(client, history, change, place):
    message = refused(client, **change(history)).api_message
    assert message.startswith(f"messages.{place}.content.0: Invalid `signature`")
    assert UNBOUND in message
    assert ask(client, **change(history), model=PLAIN).content


def test_omitted_thinking_cannot_come_back(client, history):
    later = grow(client, without_thinking(history, 5), 1)
    assert UNBOUND in refused(client, history + later[len(history) :]).message


def test_altered_and_forged_thinking(client, history):
    history[5]["content"][0]["thinking"] += "!"
    assert "cannot be modified" in refused(client, history, model=PLAIN).message
    history[1]["content"][0]["signature"] = "forged"
    assert "Invalid `signature`" in refused(client, history).message


def test_drop_block_reports_what_it_drops_and_does_not_bill_it(client, history, stream):
    history[2] = user("Edited")
    reply = ask(client, history, thinking=DROP, betas=[BINDING], stream=stream)
    assert [(t.path, t.reason) for t in reply.input_transformations] == [
        (f"messages.{index}.content.0", "prefix_binding_mismatch") for index in (3, 5)
    ]
    assert reply.usage.input_tokens == ask(client, without_thinking(history, 3, 5)).usage.input_tokens


def test_switching_models_never_fails(client, history):
    reply = ask(client, history, model=PLAIN, betas=[BINDING])
    assert {t.reason for t in reply.input_transformations} == {"model_binding_mismatch"}
    assert len(grow(client, [*history, turn(reply), user("Back")], 2)) == len(history) + 6


def test_an_open_call_needs_its_thinking(sim, client):
    sim.add(Reply([{"type": "thinking", "thinking": "Hm"}, *call("look").content]))
    thought, called = turn(ask(client))["content"]
    stripped = [user("Hi"), assistant(called), user(result(called["id"]))]
    assert "thinking is missing" in refused(client, stripped).message
    assert ask(client, [stripped[0], assistant(thought, called), stripped[2]]).content
    assert ask(client, stripped, thinking=DROP, betas=[BINDING]).content
    assert ask(client, [*stripped, assistant("Ok"), user("Next")]).content


def test_signatures_outlive_the_simulator(history):
    with Simulator(["ok"]) as other:
        assert ask(other.client(), history).content
        assert UNBOUND in refused(other.client(), history, system="New").message


def test_kept_turns_stay_valid_through_repeated_compactions(client, history):
    for _ in range(3):
        history = [turn(compact(client, history[:-4])), *history[-4:]]
        assert [message["role"] for message in history[:2]] == ["assistant", "assistant"]
        history = grow(client, history, 1, betas=[ON_DEMAND])
    assert len(history) == 7


def test_kept_turns_break_outside_the_documented_conditions(client, history):
    def sent(messages, **options):
        return refused(client, messages, betas=[ON_DEMAND], **options).message

    block = turn(compact(client, history[:3]))
    assert UNBOUND in sent([block, *history[5:]])
    assert UNBOUND in sent([block, user("Facts"), *history[3:]])
    assert UNBOUND in sent([block, system("Rule"), *history[3:]])
    assert UNBOUND in sent([block, *history[3:]], system="New")
    assert UNBOUND in sent([turn(compact(client, history[:3], model=PLAIN)), *history[3:]])
    assert UNBOUND in sent([turn(compact(client, history[:1], system="Other")), *history[1:]])


def test_compacting_everything_frees_system_and_tools(client, history):
    fresh = [turn(compact(client, history)), user("Next")]
    assert len(grow(client, fresh, 2, system="New", tools=[TOOL], betas=[ON_DEMAND])) == 6


def test_server_side_clearing_keeps_signatures_valid(client, history):
    edit = {"type": "clear_thinking_20251015", "keep": {"type": "thinking_turns", "value": 1}}
    options = {"context_management": {"edits": [edit]}, "betas": [EDITING]}
    reply = ask(client, grow(client, history, 1, **options), **options)
    assert reply.context_management.applied_edits[0].cleared_thinking_turns == 3
