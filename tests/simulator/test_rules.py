import anthropic
import pytest
from simulator.kit import (
    BINDING,
    BOUND,
    HOUR,
    MARK,
    OLD,
    PLAIN,
    TOOL,
    ask,
    assistant,
    filler,
    image,
    pdf,
    refused,
    result,
    source,
    system,
    text,
    use,
    user,
)

from longwatch.testing import Simulator

CALLED = [user("Hi"), assistant(use("a"))]
NOTE = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "A note."}}
CITED = {**NOTE, "citations": {"enabled": True}}
FOUND = {"type": "search_result", "source": "s", "title": "t", "content": [text("x")]}
CLEAR_AT = "mid-conversation-system-clear-at-2026-08-21"


def shaped(**properties):
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        ([], "at least one message"),
        (CALLED, "without `tool_result` blocks immediately after"),
        ([*CALLED, user("Well?")], "messages.1: `tool_use` ids were found without"),
        ([*CALLED, user("First", result("a"))], "without `tool_result` blocks"),
        ([user("Hi"), assistant(use("a"), use("b")), user(result("a"))], "immediately after: b."),
        ([user(result("a"))], "unexpected `tool_use_id`"),
        ([*CALLED, user(result("a")), assistant("Ok"), user(result("a"))], "unexpected `tool_use_id`"),
        ([*CALLED, user(result("a"), result("a"))], "must have a single result"),
        ([*CALLED, user(result("a")), assistant(use("a")), user(result("a"))], "ids must be unique"),
        ([*CALLED, user(result("a", "", is_error=True))], "cannot be empty if `is_error`"),
        ([*CALLED, user(result("a", [text("")]))], "must be non-empty"),
        ([*CALLED, user(result("a", status="failed", is_error=True))], "`status`"),
        ([*CALLED, user(result("a", [FOUND, text("x")]))], "search_result"),
        ([user("Hi"), assistant(use("a b")), user(result("a b"))], "should match pattern"),
        ([user("")], "must be non-empty"),
        ([user(" \n")], "non-whitespace"),
        ([user(text("Hi", priority=1))], "Extra inputs"),
        ([user("Hi"), assistant(), user("Hi")], "non-empty content"),
        ([user("Hi"), assistant("Well")], "does not support assistant message prefill"),
        ([user("Hi"), assistant(NOTE), user("Hi")], "`document` blocks"),
        ([user(text("Hi", citations=[{"type": "char_location"}]))], "`citations`"),
        ([user("Hi"), assistant({"type": "incomplete_text", "text": "a"}), user("Hi")], "cannot be sent"),
        ([user(CITED, NOTE)], "enabled or disabled on all"),
        ([system("Rule"), user("Hi")], "must follow a user turn"),
        ([user("Hi"), system("Rule"), user("Hi")], "before an assistant turn"),
        ([user("Hi"), system("Rule", clear_at="next_user_message")], CLEAR_AT),
        ([user(*[text("x", cache_control=MARK)] * 5)], "Found 5"),
        ([user(text("x", cache_control=MARK), text("y", cache_control=HOUR))], "must not come after"),
    ],
)
def test_invalid_messages(client, messages, complaint):
    assert complaint in refused(client, messages).message


@pytest.mark.parametrize(
    "messages",
    [
        [user("Hi"), user("Again"), assistant(use("a")), assistant(use("b")), user(result("b")), user(result("a"))],
        [*CALLED, user(result("a", ""), "And this")],
        [*CALLED, user(result("a", status="running")), assistant("Waiting"), user(result("a", status="completed"))],
        [user("Hi"), assistant()],
        [user("Hi"), assistant(" ", use("a")), user(result("a"))],
        [user("Hi"), system("Rule"), assistant("Ok"), user("Hi"), system("Rule")],
    ],
)
def test_valid_messages(client, messages):
    assert ask(client, messages).stop_reason == "end_turn"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"extra_body": {"temperature": 0}}, "temperature"),
        ({"extra_body": {"colour": "red"}}, "colour: Extra inputs"),
        ({"extra_body": {"context_management": {"edits": [7]}}}, "wrong type"),
        ({"max_tokens": 128_001, "timeout": 5}, "maximum allowed number of output tokens"),
        ({"tools": [TOOL], "tool_choice": {"type": "any"}}, "not supported for this model"),
        ({"model": PLAIN, "tools": [TOOL], "tool_choice": {"type": "tool", "name": "x"}}, "not found"),
        ({"tools": [TOOL, TOOL]}, "must be unique"),
        ({"tools": [{**TOOL, "name": "a.b"}]}, "should match pattern"),
        ({"tools": [{**TOOL, "strict": True}]}, "additionalProperties"),
        ({"thinking": {"type": "disabled"}}, "not supported"),
        ({"model": OLD, "thinking": {"type": "adaptive"}}, "not supported"),
        ({"model": OLD, "thinking": {"type": "enabled", "budget_tokens": 2000}}, "must be greater"),
        ({"thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}}}, BINDING),
        ({"model": PLAIN, "output_config": {"effort": "xhigh"}}, "effort level"),
        ({"model": OLD, "messages": [user("Hi"), assistant("Well ")]}, "trailing whitespace"),
        ({"model": PLAIN, "messages": [user("Hi"), system("Rule")]}, "role 'system' is not supported"),
        ({"cache_control": MARK, "messages": [user(text("x", cache_control=HOUR))]}, "already has a marker"),
        ({"cache_control": MARK, "messages": [user(*[text("x", cache_control=MARK)] * 4, "y")]}, "Found 5"),
        (shaped(n={"type": "integer", "minimum": 0}), "'minimum'"),
        (shaped(n={"type": "array", "minItems": 2}), "'minItems'"),
        (shaped(n={"$ref": "#"}), "recursive"),
        ({**shaped(**{f"p{n}": {"type": "string"} for n in range(25)}), "model": PLAIN}, "optional parameters"),
        ({**shaped(), "messages": [user(CITED)]}, "Citations cannot"),
    ],
)
def test_invalid_parameters(client, options, complaint):
    assert complaint in refused(client, **options).message


def test_what_older_models_and_versions_allow(sim, client):
    assert ask(client, [user("Hi"), assistant("Well")], model=OLD).content
    assert ask(client, model=PLAIN, tools=[TOOL], tool_choice={"type": "any"}).content
    assert ask(client, extra_body={"temperature": 0}, extra_headers={"anthropic-version": "2023-06-01"}).content


def test_a_property_may_share_a_keywords_name(client):
    assert ask(client, **shaped(minimum={"type": "integer"})).content


def test_system_messages_that_the_model_does_not_see(sim, client):
    ask(client, [user("Hi"), system("Rule")], model="claude-sonnet-5")
    reminded = [user("Hi"), system("Rule", clear_at="next_user_message")]
    ask(client, reminded, betas=[CLEAR_AT])
    ask(client, [*reminded, assistant("Ok"), user("Next")], betas=[CLEAR_AT])
    assert ["Rule" in request.text for request in sim.requests] == [False, True, False]


@pytest.mark.parametrize("words", [rb"\ud83d", rb"a \udc00 b", b"\xed\xa0\xbd"])
def test_lone_surrogates(client, words):
    body = b'{"model":"%s","max_tokens":9,"messages":[{"role":"user","content":"%s"}]}' % (BOUND.encode(), words)
    with pytest.raises(anthropic.BadRequestError, match=r"not valid JSON.*surrogate"):
        client.post("/v1/messages", cast_to=object, content=body)


def test_counting_has_its_own_rules(client):
    linked = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    with pytest.raises(anthropic.BadRequestError, match="`url`"):
        client.messages.count_tokens(model=BOUND, messages=[user(linked)])
    with pytest.raises(anthropic.BadRequestError, match="max_tokens"):
        client.messages.count_tokens(model=BOUND, messages=[user("Hi")], extra_body={"max_tokens": 5})
    assert client.messages.count_tokens(model=OLD, messages=[user(filler(300_000))]).input_tokens == 300_000


def test_media_limits(client):
    small, wide = image(10, 10), image(2001, 10)
    assert ask(client, [user(*[small] * 100)], model=OLD).content
    assert "maximum of 100" in refused(client, [user(*[small] * 99, pdf(2))], model=OLD).message
    assert ask(client, [user(wide, *[small] * 19)]).content
    assert "2000 pixels" in refused(client, [user(wide), assistant(use("a")), user(result("a", [small] * 20))]).message
    assert "8000 pixels" in refused(client, [user(image(8001, 1))]).message
    assert "5 MB" in refused(client, [user({**small, "source": source("image/png", bytes(4_000_000))})]).message
    assert "Could not process" in refused(client, [user({**small, "source": source("image/png", b"no")})]).message
    mislabelled = {**small, "source": {**small["source"], "media_type": "image/jpeg"}}
    assert "does not match" in refused(client, [user(mislabelled)]).message


def test_too_many_bytes():
    with Simulator(models={BOUND: {"max_request_bytes": 1000}}) as sim:
        with pytest.raises(anthropic.APIStatusError) as caught:
            ask(sim.client(), [user("a" * 1000)])
        assert (caught.value.status_code, caught.value.type) == (413, "request_too_large")
