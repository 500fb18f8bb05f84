"""What the installed SDK and price list say, held against what Longwatch does."""

import json
from typing import get_args

import anthropic
import httpx2
import pytest
from genai_prices import Usage, calc_price
from support import make_agent, run

import longwatch as lw
from longwatch.model import table
from longwatch.testing import Fault, Reply, say

MODEL = "claude-sonnet-5-6"


@pytest.mark.parametrize("model", get_args(get_args(anthropic.types.Model)[0]))
def test_each_model_of_the_sdk_is_in_the_table_with_the_price_lists_window(model):
    spec = table.from_table(model)
    assert spec
    if table.prices_for(model):
        assert spec.window == calc_price(Usage(), model, provider_id="anthropic").model.context_window


@pytest.mark.parametrize("model", [f"us.anthropic.{MODEL}", f"global.anthropic.{MODEL}"])
@pytest.mark.parametrize("iterated", [False, True])
def test_a_bedrock_profile_is_billed_at_bedrocks_price(sim, model, iterated):
    usage = {"input_tokens": 1_000, "output_tokens": 100}
    iterations = {"iterations": [{"type": "message", "model": MODEL, **usage}]} if iterated else {}
    sim.add(say("Hi.", usage=usage | iterations))
    outcome = make_agent(sim, model, client=sim.bedrock_client()).session().send("Hello")
    assert outcome.cost_usd == pytest.approx(float(calc_price(Usage(**usage), model, provider_id="aws").total_price))


def test_the_clients_own_betas_are_sent_beside_ours(sim):
    sim.add("Hi.")
    client = sim.client(default_headers={"Anthropic-Beta": "task-budgets-2026-03-13"})
    make_agent(sim, client=client, context=lw.Context(clear_tool_results={})).session().send("Hello")
    assert set(sim.requests[0].betas) == {"task-budgets-2026-03-13", "context-management-2025-06-27"}


@pytest.mark.parametrize("name", ["workspace_id", "user_profile_id", "extra_headers", "timeout"])
def test_an_sdk_argument_that_is_no_field_of_the_body_is_refused_at_once(sim, name):
    with pytest.raises(lw.ConfigError, match=f"{name}.*client"):
        make_agent(sim, options={name: "x"})


@pytest.mark.parametrize(("kind", "mode"), [(anthropic.Anthropic, "send"), (anthropic.AsyncAnthropic, "astream")])
def test_a_rejected_token_is_renewed_once(sim, kind, mode):
    issued = []

    def provider(*, force_refresh=False):
        issued.append(f"dummy-{len(issued)}")
        return anthropic.AccessToken(issued[-1])

    session = make_agent(sim, client=kind(base_url=sim.url, credentials=provider)).session()
    sim.add(Fault.status(401), "Hi.", Fault.status(401), Fault.status(401))
    assert run(session, mode, "Hello")[-1].text == "Hi."
    assert sim.requests[0].headers["authorization"] == "Bearer dummy-1"
    if mode == "send":  # an async client's connections belong to the loop that has ended
        assert session.send("Again").error.reason == "authentication" and len(sim.attempts) == 4


def test_a_rejected_key_is_not_sent_again(sim):
    sim.add(Fault.status(401))
    assert make_agent(sim).session().send("Hello").error.reason == "authentication"
    assert len(sim.attempts) == 1


@pytest.mark.parametrize(
    ("error", "passes"),
    [
        (anthropic.CredentialsError("No token file."), False),
        (anthropic.WorkloadIdentityError("Refused.", status_code=403), False),
        (anthropic.WorkloadIdentityError("Busy.", status_code=503), True),
    ],
)
def test_a_token_that_cannot_be_had_is_a_failure_and_not_an_exception(sim, error, passes):
    errors = [error]

    def provider(*, force_refresh=False):
        if errors:
            raise errors.pop()
        return anthropic.AccessToken("dummy")

    sim.add("Hi.")
    session = make_agent(sim, client=anthropic.Anthropic(base_url=sim.url, credentials=provider)).session()
    outcome = session.send("Hello")
    if not passes:
        assert (outcome.error.reason, outcome.error.message) == ("authentication", str(error))
        outcome = session.resume()
    assert outcome.text == "Hi."


@pytest.mark.parametrize("through", ["agent", "middleware"])
def test_a_middleware_that_asks_for_a_retry_gets_one(sim, through):
    errors = [anthropic.RetryableError("Not yet.")]

    def hesitant(request, call_next):
        if errors:
            raise errors.pop()
        return call_next(request)

    sim.add("Hi.")
    if through == "agent":
        assert make_agent(sim, client=sim.client(middleware=[hesitant])).session().send("Hello").text == "Hi."
    else:
        client = sim.client(middleware=[lw.Middleware(), hesitant])
        reply = client.messages.create(model=MODEL, max_tokens=100, messages=[{"role": "user", "content": "Hello"}])
        assert reply.content[0].text == "Hi."


def test_an_image_url_that_the_organisation_forbids_does_not_spoil_later_turns(sim):
    def script(request):
        if b"pier.png" in request.raw and b'"type":"image"' in request.raw:
            return Fault.status(403, message="URL sources are off.", error_code="organization_media_urls_disabled")
        return "Hi."

    sim.script = script
    session = make_agent(sim).session()
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/pier.png"}}
    assert session.send([image]).status == "failed"
    assert session.send("Never mind").text == "Hi."


def test_too_many_json_values_cause_a_fold(sim):
    refusal = Fault.status(400, message="Too many values.", error_code="request_json_values_limit_exceeded")
    sim.script = lambda request: refusal if len(request.messages) > 20 else "Noted."
    session = make_agent(sim).session()
    assert [session.send(f"Point {n}. " * 300).status for n in range(12)] == ["answered"] * 12
    assert session.folds()


def test_thinking_is_not_switched_off_on_a_fallback_that_refuses_that(sim):
    sim.add("Hi.")
    sim.outage("claude-haiku-5-5")
    agent = make_agent(sim, "claude-haiku-5-5", fallback=["claude-sonnet-5-5"], thinking={"type": "disabled"})
    assert agent.session().send("Hello").model == "claude-sonnet-5-5"


@pytest.mark.parametrize(
    ("block", "delta"),
    [
        ({"type": "tool_use", "id": "toolu_1", "name": "pay"}, {"type": "input_json_delta", "partial_json": '{"a'}),
        ({"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": "Half a"}),
    ],
)
def test_a_fallback_block_takes_nothing_from_the_incomplete_one_whose_index_it_has(sim, block, delta):
    fallback = {"type": "fallback", "from": {"model": MODEL}, "to": {"model": "claude-haiku-5-5"}}
    events = [
        {"type": "message_start", "message": {"id": "msg_1", "model": MODEL, "content": [], "usage": {}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0, "incomplete": True},
        {"type": "content_block_start", "index": 0, "content_block": fallback},
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": "Hi."}},
        {"type": "content_block_stop", "index": 1},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]
    sse = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    sim.add(Reply([], "end_turn", body={"content": [], "usage": {}}, sse=sse))
    session = make_agent(sim).session()
    assert run(session, "stream", "Hello")[-1].text == "Hi."
    [reply] = [event for _, _, event in session.events() if type(event).__name__ == "Replied"]
    assert reply.content[0] == fallback


@pytest.mark.parametrize("kind", [anthropic.AnthropicFoundry, anthropic.AnthropicBedrockMantle])
def test_a_cloud_without_batches_extracts_live(sim, kind):
    sim.script = lambda request: '{"record": {"total": 7}, "evidence": []}'
    schema = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
    client = kind(base_url=sim.url, api_key="dummy")
    job = lw.Extraction("orders", schema, model=MODEL, client=client, clock=sim.clock)
    job.run([lw.Document("A-17", "Total: 7")])
    assert [result.record for result in job.results()] == [{"total": 7}] and not sim.batches


@pytest.mark.parametrize("base", ["127.0.0.1", "127.0.0.1/a%2Fb/c", "ann:p%40ss@127.0.0.1/a//", "127.0.0.1/a#part"])
def test_a_request_goes_where_the_sdk_would_send_it(base):
    seen = []

    def refuse(request):
        seen.append((request.url.netloc, request.url.raw_path, request.headers.get("authorization")))
        return httpx2.Response(403, json={})

    http = httpx2.Client(transport=httpx2.MockTransport(refuse))
    client = anthropic.Anthropic(base_url=f"http://{base}", api_key="dummy", default_query={"v": "1"}, http_client=http)
    with pytest.raises(anthropic.PermissionDeniedError):
        client.messages.create(model=MODEL, max_tokens=5, messages=[{"role": "user", "content": "Hi"}])
    lw.Agent(MODEL, client=client).session().send("Hi")
    assert seen[1] == seen[0]
