import gzip
import json

import pytest

from longwatch.audit import audit, read_recordings, replay
from longwatch.testing import FakeClock, Simulator

POLICY = "Follow the shop's policy at all times. " * 300
MODEL = "claude-sonnet-4-6"


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def call(id, name="look", **arguments):
    return assistant([{"type": "tool_use", "id": id, "name": name, "input": arguments}])


def result(id, content):
    return user([{"type": "tool_result", "tool_use_id": id, "content": content}])


def jsonl(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


@pytest.fixture
def save(tmp_path):
    def write(data):
        path = tmp_path / "file"
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return path

    return write


CHAT = [user("Où\u2028est A-17?"), call("t1", order="A-17"), result("t1", "Lyon"), assistant("In Lyon.")]
OPENAI = [
    CHAT[0],
    {**assistant(None), "tool_calls": [{"id": "t1", "function": {"name": "look", "arguments": '{"order": "A-17"}'}}]},
    {"role": "tool", "tool_call_id": "t1", "content": "Lyon"},
    CHAT[3],
]
FORMS = {
    "recording": json.dumps({"messages": CHAT}, indent=1),
    "list": json.dumps(CHAT, indent=1),
    "one-line": json.dumps(CHAT),
    "messages": jsonl(CHAT),
    "openai": json.dumps(OPENAI, indent=1),
    "log": jsonl({"request": {"messages": CHAT[:n]}, "response": CHAT[n]} for n in (1, 3)),
    "claude-code": jsonl({"type": message["role"], "message": message} for message in CHAT),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r"), ("utf-16", "\r\n")]
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_format_gives_the_same_steps(save, form, encoding, end, pack):
    [found] = read_recordings(save(pack(FORMS[form].replace("\n", end).encode(encoding))))
    assert [step.reply for step in found.steps] == [CHAT[1]["content"], [{"type": "text", "text": "In Lyon."}]]
    assert (found.steps[0].prompt[0]["text"], found.steps[1].prompt) == (CHAT[0]["content"], CHAT[2]["content"])


@pytest.mark.parametrize("indent", [None, 1])
def test_a_list_of_megabytes_is_read_whole(save, indent):
    chats = [{"id": n, "messages": [user("x" * 70_001), assistant("Yes")]} for n in range(50)]
    assert [found.id for found in read_recordings(save(json.dumps(chats, indent=indent)))] == [*map(str, range(50))]


def test_each_bad_line_is_named_and_the_rest_is_counted(save):
    good = json.dumps({"messages": CHAT}).encode()
    found = audit(save(b"\n".join([b'{"messages": [', good, b'"\xff"', b"", b'{"a": 1}', good])), jobs=1)
    assert ([problem.line for problem in found.problems], found.requests) == ([1, 3, 5], 4)
    [problem] = audit(save('[\n{"role": "user",\n"content": oops}\n]'), jobs=1).problems
    assert problem.line == 3


def logged(cause, with_usage):
    """Two requests as the simulator billed them, with one thing changed in between."""
    clock, entries = FakeClock(), []
    first = {
        "model": MODEL,
        "max_tokens": 99,
        "system": POLICY,
        "messages": [user(POLICY), assistant("So?"), user("Hi")],
    }
    if cause == "not_cached":
        first["system"] = [{"type": "text", "text": POLICY, "cache_control": {"type": "ephemeral"}}]
    else:
        first["cache_control"] = {"type": "ephemeral"}
    messages = [*first["messages"], assistant("Done."), user("More")]
    changes = {
        "system_changed": {"system": f"It is noon. {POLICY}"},
        "tools_changed": {"tools": [{"name": "look", "input_schema": {"type": "object"}}]},
        "model_changed": {"model": "claude-opus-4-6"},
        "history_edited": {"messages": [user(POLICY.upper()), *messages[1:]]},
    }
    with Simulator(["Done."] * 2, clock=clock) as simulator, simulator.client() as client:
        for request in (first, first | {"messages": messages} | changes.get(cause, {})):
            response = client.messages.create(**request).to_dict()
            entries.append(
                {"request": request, "timestamp": clock.now(), **({"response": response} if with_usage else {})}
            )
            clock.advance(400 if cause == "expired" else 1)
        return entries, sum(request.cost_usd for request in simulator.requests)


@pytest.mark.parametrize("with_usage", [True, False])
@pytest.mark.parametrize(
    "cause", [None, "system_changed", "tools_changed", "model_changed", "history_edited", "expired", "not_cached"]
)
def test_cache_breaks_have_their_cause_and_cost(save, cause, with_usage):
    entries, billed_usd = logged(cause, with_usage)
    found = audit(save(jsonl(entries)), jobs=1)
    usage = found.recorded if with_usage else found.estimated
    assert (found.conversations, usage.requests) == ({"request_log": 1}, 2)
    assert usage.input_usd + usage.output_usd == pytest.approx(billed_usd, rel=1e-6 if with_usage else 0.05)
    assert sum(found.layers.values()) == pytest.approx(usage.input_tokens, abs=3)
    assert [(b["line"], b["cause"], b["recorded"]) for b in found.cache_breaks] == [(2, cause, with_usage)] * bool(
        cause
    )
    if cause == "system_changed":
        assert found.cache_causes[cause].usd == pytest.approx(2 * len(POLICY) / 3.5 * (3.75 - 0.3) / 1e6, rel=0.02)


def test_interleaved_conversations_that_begin_alike_stay_apart(save):
    chats = [[user("Hi"), assistant(f"I am {name}"), user(name), assistant("Bye")] for name in "ab"]
    order = [(0, 1), (1, 1), (1, 3), (0, 3)]
    path = save(jsonl({"request": {"messages": chats[c][:n]}, "response": chats[c][n]} for c, n in order))
    assert {found.id: found.steps[1].prompt[0]["text"] for found in read_recordings(path)} == {
        "line-1": "a",
        "line-2": "b",
    }


def test_claude_code_counts_a_reply_once_and_a_subagent_apart(save):
    def entry(uuid, parent, message, id=None, side=False):
        extra = {"id": id, "model": MODEL, "usage": {"input_tokens": 100, "output_tokens": 7}} if id else {}
        return {
            "type": message["role"],
            "uuid": uuid,
            "parentUuid": parent,
            "isSidechain": side,
            "message": message | extra,
        }

    entries = [
        {"type": "summary", "summary": "Earlier"},
        entry("a", None, user("Go")),
        entry("b", "a", call("t1"), "m1"),
        entry("s", None, user("Search"), side=True),
        entry("t", "s", assistant("Found"), "m2", side=True),
        entry("c", "b", result("t1", "One")),
        entry("d", "c", call("t2"), "m1"),
        entry("e", "d", result("t2", "Two")),
        entry("f", "e", assistant("Done"), "m3"),
    ]
    found = audit(save(jsonl(entries)), jobs=1)
    assert (found.conversations, found.recorded.input_tokens, found.recorded.output_tokens) == (
        {"claude_code": 2},
        300,
        21,
    )
    assert (found.broken_pairs, found.passed_over.total(), found.longwatch.steps) == ([], 1, 3)


def test_broken_pairs_are_listed_and_the_rest_still_replays(save):
    messages = [user("Go"), call("t1"), user("Stop"), call("t1"), result("t1", "x"), result("t9", "y"), call("t3")]
    found = audit(save(jsonl(messages)), jobs=1)
    assert [(pair["line"], pair["kind"]) for pair in found.broken_pairs] == [
        (2, "no_result"),
        (4, "id_reused"),
        (6, "no_call"),
    ]
    assert (found.longwatch.steps, found.longwatch.failures) == (3, [])


def test_keep_lists_the_fields_that_were_used_afterwards(save):
    order = {"id": "ORD-1234", "total": 1247.8, "depot": "Leeds", "cards": {"card_991": {"brand": "Visa", "bin": "x7"}}}
    messages = [user("Go"), assistant("Leeds?"), user("Yes"), call("t1", "order"), result("t1", json.dumps(order))]
    messages += [call("t1", "refund", order="ORD-1234"), result("t1", "ok"), assistant("$1,247.80 to your visa.")]
    [found] = audit(save(jsonl(messages)), jobs=1).keep
    assert (found.tool, found.keep, found.unused) == (
        "order",
        ["cards.*.brand", "id", "total"],
        ["depot", "cards.*.bin"],
    )


def test_the_bill_is_the_replays_and_a_sample_says_so(save):
    def chat(size):
        return {"messages": [user("Go"), call("t1"), result("t1", "word " * size), assistant("Done")]}

    path = save(jsonl(chat(size) for size in range(3000, 3600, 100)))
    total = replay(path, jobs=1).total
    whole, part = (audit(path, jobs=1, replay_steps=steps).longwatch for steps in (None, 30))
    assert (whole.sampled, whole.steps, part.sampled, part.steps) == (False, 12, True, 4)
    assert (whole.bill, whole.plain_usd) == pytest.approx((total.bill, total.plain_usd), rel=0.01)
    assert part.cost_usd == pytest.approx(total.cost_usd, rel=0.1)


def test_an_image_that_the_log_blanked_out_does_not_stop_the_replay(save):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "[removed]"}}
    found = audit(save(jsonl([user([image]), call("t1"), result("t1", [image]), assistant("A cat")])), jobs=1)
    assert (found.longwatch.steps, found.longwatch.failures) == (2, [])


def test_a_recorded_compaction_replays_as_text(save):
    reply = assistant([{"type": "compaction", "content": "So far, nothing."}, {"type": "text", "text": "Yes"}])
    found = audit(save(jsonl([user("Go"), reply, user("On"), assistant("Done")])), jobs=1)
    assert (found.longwatch.steps, found.longwatch.failures) == (2, [])


@pytest.mark.parametrize("iterated", [False, True])
@pytest.mark.parametrize(("profile", "premium"), [("global", 1.0), ("us", 1.1)])
def test_a_regional_bedrock_profile_costs_its_premium(save, profile, premium, iterated):
    def usd(model):
        usage = {"input_tokens": 1_000, "output_tokens": 100}
        usage |= {"iterations": [{"type": "message", "model": MODEL, **usage}]} if iterated else {}
        request = {"model": model, "max_tokens": 200, "messages": [user("Hi")]}
        response = {**assistant([{"type": "text", "text": "Hello."}]), "model": MODEL, "usage": usage}
        found = audit(save(jsonl([{"request": request, "response": response}])), jobs=1).recorded
        return found.input_usd + found.output_usd

    assert usd(f"{profile}.anthropic.{MODEL}") == pytest.approx(premium * usd(MODEL))
