import json

import anthropic
import httpx2
import pydantic
import pytest
from middleware.kit import MODEL, SMALL, TOOLS, Chat, middleware, reader, recalled, summaries, user

import longwatch as lw
from longwatch.testing import Fault, Reply, call, say

MARK = {"type": "ephemeral"}
FOUR_WAYS = ["sync", "sync-stream", "async", "async-beta-stream"]


def test_parse_and_raw_responses(sim):
    class Order(pydantic.BaseModel):
        total: int

    client = Chat(sim).client
    request = {"model": MODEL, "max_tokens": 500, "tools": TOOLS, "messages": [user("Total?")]}
    for api in (client.messages, client.beta.messages):
        sim.add(call("recall", query="total"), '{"total": 7}')
        assert api.parse(**request, output_format=Order).parsed_output == Order(total=7)
        raw = api.with_raw_response.create(**request)
        assert raw.headers["request-id"]
        assert raw.parse().content[-1].text == "Done."
        with api.with_streaming_response.create(**request, stream=True) as response:
            assert [event.type for event in response.parse()][-1] == "message_stop"


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_the_callers_markers_may_move(sim, ttl):
    mark = MARK | {"ttl": ttl}
    chat = Chat(sim)
    sim.add(*(call("read", page=n) for n in range(1, 7)))
    chat.messages.append(user([{"type": "text", "text": "Read. " * 900}]))
    for n in range(7):
        block = chat.messages[-1]["content"][-1]
        if n:
            block["content"] = [{"type": "text", "text": block["content"]}, {"type": "text", "text": "End."}]
        marked = [block, *block.get("content", [])[:1]]
        for each in marked:
            each["cache_control"] = mark
        chat.step(system=[{"type": "text", "text": "Be brief."} | ({"cache_control": mark} if n % 2 else {})])
        for each in marked:
            del each["cache_control"]
    assert sim.requests[-1].billed["cache_read"] == sim.requests[-2].tokens
    assert sim.requests[-1].billed[f"cache_write_{ttl}"]
    assert len(chat.sessions) == 1
    assert not sim.rejected


@pytest.mark.parametrize("pause", [False, True])
def test_the_callers_threshold_compaction_replaces_folds(sim, pause):
    edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}}
    settings = {"edits": [edit | {"pause_after_compaction": pause}]}
    chat = Chat(sim, way="sync-beta", context_management=settings, betas=["compact-2026-01-12"], max_tokens=4_000)
    for n in range(6):
        if chat.say(f"Part {n}. " + "words " * 8_000).stop_reason == "compaction":
            chat.step()
    assert len(summaries(sim)) == 1
    assert sim.requests[-1].tokens < 50_000
    assert len(chat.sessions) == 1
    assert not sim.rejected


def test_the_callers_compaction_on_demand(sim):
    chat = Chat(sim, middleware(sim, context=SMALL), "sync-beta", betas=["compact-2026-09-04"], max_tokens=4_000)
    sim.add(*reader(14))
    chat.say("Read it all.")
    summary = chat.create(compaction={"type": "summarize"})
    chat.messages = [{"role": "assistant", "content": summary.content}]
    sim.add(*reader(14))
    assert chat.say("Again.").content[-1].text == "Finished."
    assert summary.stop_reason == "compaction"
    assert not sim.rejected


def test_a_changing_system_prompt_is_diagnosed_once(sim, caplog):
    chat = Chat(sim)
    sim.add(*(call("read", page=n) for n in range(1, 6)))
    chat.messages.append(user("Read."))
    for n in range(6):
        chat.step(system=f"The time is 10:0{n}.")
    (warning,) = caplog.messages
    assert "system_changed" in warning
    assert "$" in warning
    assert "10:05" in sim.requests[-1].text
    assert len(chat.sessions) == 1
    assert not sim.rejected


@pytest.mark.parametrize("extra", [False, True], ids=["argument", "extra_body"])
def test_a_forced_choice_holds_on_each_step_and_not_on_summaries(sim, extra):
    sim.thinking = False
    choice = {"tool_choice": {"type": "tool", "name": "read"}}
    options = {"extra_body": choice} if extra else choice
    chat = Chat(sim, middleware(sim, context=SMALL), model="claude-haiku-5-5", **options)
    sim.add(*(call("read", page=n) for n in range(14)))
    chat.say("Read.")
    assert summaries(sim)
    assert all(("tool_choice" in request.body) == (request.kind == "turn") for request in sim.requests)
    assert not sim.rejected


def test_a_paused_turn_goes_on(sim):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    sim.add(Reply([search], "pause_turn"), Reply([found, {"type": "text", "text": "Nothing."}]))
    chat = Chat(sim, tools=[{"type": "web_search_20250305", "name": "web_search"}])
    chat.say("Search.")
    chat.say("Thanks.")
    assert sim.requests[-1].raw.count(b"srvtoolu_1") == 2
    assert len(chat.sessions) == 1
    assert not sim.rejected


def test_a_prefill_outlasts_a_change_of_prompt(sim):
    sim.thinking = False
    chat = Chat(sim, model="claude-haiku-4-5-20251001")
    for n in range(3):
        chat.messages += [user(f"Item {n}?"), {"role": "assistant", "content": '{"item":'}]
        sim.add(f" {n}}}")
        chat.step(system=f"Prompt {n}.")
        assert sim.requests[-1].messages[-1]["content"] == [{"type": "text", "text": '{"item":'}]
    assert len(chat.sessions) == 1
    assert not sim.rejected


def test_a_prefill_that_the_model_refuses_is_the_callers_error(sim):
    with pytest.raises(anthropic.BadRequestError, match="prefill"):
        Chat(sim).create(messages=[user("Hi."), {"role": "assistant", "content": "Well,"}])


@pytest.mark.parametrize("way", ["sync", "sync-stream"])
def test_a_cut_off_reply_is_the_callers_to_handle(sim, way):
    sim.add(say("A long answer. " * 200))
    chat = Chat(sim, way=way, max_tokens=200)
    assert chat.say("Talk.").stop_reason == "max_tokens"
    chat.say("Go on.")
    assert "A long answer." in sim.requests[-1].text
    assert len(sim.attempts) == 2
    assert len(chat.sessions) == 1


def test_a_history_may_open_with_a_greeting(sim):
    sim.thinking = False
    chat = Chat(sim, model="claude-haiku-4-5-20251001")
    chat.messages.append({"role": "assistant", "content": "Welcome to ACME."})
    chat.say("Hi.")
    assert [request.messages[0]["content"][0]["text"] for request in sim.attempts] == ["Welcome to ACME."]


def test_system_messages_keep_their_role_through_folds(sim):
    chat = Chat(sim, middleware(sim, context=SMALL))
    rule = {"type": "text", "text": "Answer in French.", "cache_control": MARK}
    chat.messages += [user("Hi."), {"role": "system", "content": [rule]}]
    chat.step()
    del rule["cache_control"]
    sim.add(*reader(14))
    chat.say("Read it all.")
    assert summaries(sim)
    assert {"role": "system", "content": [rule]} in sim.requests[-1].messages
    assert len(chat.sessions) == 1
    assert not sim.rejected


def test_the_caller_may_have_a_recall_of_its_own(sim):
    sim.add(call("recall", query="x"), call("longwatch_recall", query="MEMORY"), "Done.")
    chat = Chat(sim, tools=[TOOLS[0] | {"name": "recall"}])
    chat.messages.append(user("Go."))
    asked = chat.create()
    result = {"type": "tool_result", "tool_use_id": asked.content[-1].id, "content": "MEMORY 12"}
    chat.messages += [{"role": "assistant", "content": asked.content}, user([result])]
    chat.step()
    assert "MEMORY 12" in recalled(sim)[0]


@pytest.mark.parametrize("way", FOUR_WAYS)
def test_passing_faults_are_retried(sim, way):
    sim.inject(Fault.overloaded(), Fault.disconnect(), Fault.rate_limited(retry_after=20))
    assert Chat(sim, way=way).say("Hi.").content[-1].text == "Done."
    assert len(sim.attempts) == 4
    assert max(sim.clock.sleeps) >= 20


@pytest.mark.parametrize("way", ["sync", "async-beta-stream"])
@pytest.mark.parametrize(
    ("fault", "error", "attempts"),
    [
        (Fault.overloaded(), anthropic.OverloadedError, 3),
        (Fault.disconnect(), anthropic.APIConnectionError, 3),
        (Fault.spend_cap(), anthropic.RateLimitError, 1),
    ],
)
def test_the_sdk_does_not_retry_our_retries(sim, way, fault, error, attempts):
    chat = Chat(sim, middleware(sim, retry=lw.Retry(give_up_after_seconds=0)), way)
    sim.outage(MODEL, fault)
    with pytest.raises(error):
        chat.say("Hi.")
    assert len(sim.attempts) == attempts
    sim.restore(MODEL)
    chat.step()
    assert len(chat.sessions) == 1


@pytest.mark.parametrize("way", ["sync-stream", "async-beta-stream"])
@pytest.mark.parametrize("fault", [Fault.early_close, Fault.dropped, Fault.error_event])
def test_a_stream_that_ends_early_raises(sim, way, fault):
    chat = Chat(sim, way=way)
    sim.add(fault("Half an answer. " * 50))
    with pytest.raises(anthropic.APIStatusError, match="before the reply was complete"):
        chat.say("Hi.")
    chat.step()
    assert "Half" not in sim.requests[-1].text
    assert len(chat.sessions) == 1


def test_a_stream_that_the_caller_leaves_frees_the_session(sim):
    chat = Chat(sim)
    chat.say("Hi.")
    chat.messages.append(user("More."))
    with chat.create(stream=True) as stream:
        next(stream)
    chat.step()
    assert len(chat.sessions) == 1


def test_a_proxy_that_does_not_stream(sim):
    def proxy(request):
        body = json.loads(request.content) | {"stream": False}
        return httpx2.Response(200, json=sim.client().post("/v1/messages", body=body, cast_to=object))

    layer = middleware(sim)
    client = sim.client(middleware=[layer], http_client=httpx2.Client(transport=httpx2.MockTransport(proxy)))
    sim.add(*reader(2))
    assert Chat(sim, layer, "sync-stream", client).say("Read.").content[-1].text == "Finished."
    assert not sim.rejected


def test_other_endpoints_and_malformed_requests_pass_untouched(sim):
    chat = Chat(sim)
    request = {"model": MODEL, "tools": TOOLS, "messages": [user("Hi.")]}
    chat.client.messages.count_tokens(**request)
    assert sim.counts[-1].body == request
    assert chat.client.models.retrieve(MODEL).id == MODEL
    for wrong in ({"messages": [{"role": "user"}]}, {"messages": []}, {"tools": ["read"]}, {"thinking": "yes"}):
        with pytest.raises(anthropic.BadRequestError):
            chat.create(**request | wrong)
    assert len(sim.rejected) == 4
    assert chat.sessions == []


@pytest.mark.parametrize("way", ["sync", "sync-beta-stream"])
@pytest.mark.parametrize(("cloud", "model"), [("bedrock", f"anthropic.{MODEL}"), ("vertex", MODEL)])
def test_cloud_clients(sim, cloud, model, way):
    layer = middleware(sim, context=SMALL)
    client = getattr(sim, f"{cloud}_client")(middleware=[layer])
    sim.add(*reader(14))
    assert Chat(sim, layer, way, client, model=model).say("Read it all.").content[-1].text == "Finished."
    assert summaries(sim)
    assert "CODE-0-X" in recalled(sim)[0]
    assert {request.platform for request in sim.attempts} == {cloud}
    assert not sim.rejected


@pytest.mark.parametrize("setting", [{"notes": True}, {"compact_at_tokens": 60_000}])
def test_settings_that_need_an_agent_are_refused(setting):
    with pytest.raises(lw.ConfigError, match="needs lw"):
        lw.Middleware(context=lw.Context(**setting))
