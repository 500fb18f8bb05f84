import asyncio
import base64
import http.server
import json
import threading

import anthropic
import pydantic
import pypdf
import pytest
from support import MODES, make_agent, result_of, run, shown_text

import longwatch as lw
from longwatch.testing import Reply, Simulator, call, say

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


@lw.tool(read_only=True)
def double(n: int):
    return 2 * n


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("client", "model"),
    [
        ("client", "claude-sonnet-5-6"),
        ("async_client", "claude-sonnet-5-6"),
        ("bedrock_client", "global.anthropic.claude-sonnet-5-6"),
        ("vertex_client", "claude-haiku-4-5@20251001"),
    ],
)
def test_every_client_in_every_mode(sim, mode, client, model):
    sim.add(call("double", n=21), "It is 42.")
    session = make_agent(sim, model, tools=[double], client=getattr(sim, client)()).session()
    if client == "async_client" and not mode.startswith("a"):
        with pytest.raises(lw.ConfigError, match="asend"):
            run(session, mode, "Double 21")
        return
    *events, outcome = run(session, mode, "Double 21")
    assert (outcome.status, outcome.text, outcome.steps) == ("answered", "It is 42.", 2)
    assert result_of(sim.requests[-1]) == 42
    assert outcome.cost_usd == pytest.approx(sim.cost_usd)
    if "stream" in mode:
        assert [type(event) for event in events[:2]] == [lw.ToolCalled, lw.ToolReturned]
        assert shown_text(events) == "It is 42."


@pytest.mark.parametrize("mode", MODES)
def test_a_mock_that_ignores_stream(mode):
    class Mock(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(
                json.dumps({"content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn"}).encode()
            )

    with http.server.HTTPServer(("127.0.0.1", 0), Mock) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        kind = anthropic.AsyncAnthropic if mode.startswith("a") else anthropic.Anthropic
        client = kind(base_url=f"http://127.0.0.1:{server.server_port}", api_key="dummy", timeout=2)
        agent = lw.Agent("claude-sonnet-5-6", client=client, max_tokens=64_000, retry=lw.Retry(give_up_after_seconds=0))
        events = run(agent.session(), mode, "Hello")
    assert events[-1].text == "Hi."
    assert shown_text(events) == ("Hi." if "stream" in mode else "")


def test_options_and_media_pass_through(sim, tmp_path):
    writer = pypdf.PdfWriter()
    writer.add_blank_page(72, 72)
    writer.write(tmp_path / "page.pdf")
    sim.add("Seen.")
    search = {"type": "web_search_20250305", "name": "web_search"}
    thinking, options = {"type": "adaptive"}, {"metadata": {"user_id": "u"}}
    agent = make_agent(sim, system=["Be brief."], tools=[search], thinking=thinking, effort="low", options=options)
    assert agent.session().send(["Look", lw.image(PIXEL), lw.pdf(tmp_path / "page.pdf")]).text == "Seen."
    body = sim.requests[0].body
    assert (body["thinking"], body["output_config"], body["metadata"]) == (
        thinking,
        {"effort": "low"},
        {"user_id": "u"},
    )
    assert search["type"] in [tool.get("type") for tool in body["tools"]]
    assert [block["type"] for block in body["messages"][0]["content"]] == ["text", "image", "document"]


@pytest.mark.parametrize("content", ["", " \n", [], None, 3, b"bytes", [{"type": "tool_result"}]])
def test_bad_input_stores_nothing(sim, content):
    agent = make_agent(sim)
    with pytest.raises(lw.InputError):
        agent.session("a").send(content)
    assert agent.session("a").resume().error.reason == "nothing_to_resume"
    assert not list(agent.store.sessions())


@pytest.mark.parametrize(("choice", "kind"), [("auto", "auto"), ("none", "none"), ("any", "any"), ("double", "tool")])
def test_tool_choice(sim, choice, kind):
    forced = kind in ("any", "tool")
    sim.add(*[call("double", n=1)] * forced, "Done.")
    assert make_agent(sim, "claude-haiku-5-5", tools=[double]).session().send("Go", tool_choice=choice).text == "Done."
    assert [request.body["tool_choice"]["type"] for request in sim.requests] == [kind, *["auto"] * forced]
    if forced:
        with pytest.raises(lw.ConfigError, match="cannot be forced"):
            make_agent(sim, tools=[double], tool_choice=choice)


class Total(pydantic.BaseModel):
    amount: int = pydantic.Field(gt=0)


@pytest.mark.parametrize("mode", MODES)
def test_typed_output_gets_one_retry_with_the_error(sim, mode):
    bad, good = '{"amount": 0}', '{"amount": 5}'
    sim.add(bad, good, bad, bad)
    session = make_agent(sim, output=Total).session()
    assert run(session, mode, "Sum")[-1].output == Total(amount=5)
    assert "greater than 0" in sim.requests[1].last_user_text
    *events, failed = run(session, mode, "Again")
    assert (failed.status, failed.text, failed.error.reason, failed.partial) == ("failed", None, "invalid_output", bad)
    assert len(sim.requests) == 4 and not shown_text(events)


@pytest.mark.parametrize(("kind", "value"), [(list[int], [1]), (dict[str, int], {"a": 1}), (bool, False)])
def test_other_output_types(sim, kind, value):
    sim.add(json.dumps(value))
    assert make_agent(sim, output=kind).session().send("Go").output == value


@pytest.mark.parametrize(
    ("name", "limit", "reason", "used"),
    [
        ("max_steps", 3, "step_budget", lambda session: session.steps),
        ("max_session_tokens", 6_000, "token_budget", lambda session: session.usage.tokens),
        ("max_session_usd", 0.01, "dollar_budget", lambda session: session.cost_usd),
    ],
)
def test_budgets_survive_restarts(sim, name, limit, reason, used):
    def restarted(limit):
        return make_agent(sim, tools=[double], **{name: limit}).session("s")

    sim.script = lambda request: call("double", n=1)
    assert restarted(limit).send("Loop").error.reason == reason
    sent = len(sim.requests)
    assert restarted(limit).resume().error.reason == reason
    assert len(sim.requests) == sent and 0 < used(restarted(limit)) <= limit
    sim.script = ["Done."]
    assert restarted(limit * 2).resume().text == "Done."


def test_budgets_count_what_folds_took_and_cost(sim):
    page = lw.tool(lambda: "word " * 1_500, name="page", read_only=True)
    sim.script = lambda request: call("page")
    model = lw.Model("claude-sonnet-5-6", window=30_000)
    session = make_agent(sim, model, tools=[page], max_tokens=1_000, max_session_usd=0.5).session()
    assert session.send("Read").error.reason == "dollar_budget"
    assert session.folds() and session.cost_usd == pytest.approx(sim.cost_usd) and sim.cost_usd <= 0.5


def test_a_budget_too_small_for_the_thinking_budget_stops_before_the_call(sim):
    thinking = {"type": "enabled", "budget_tokens": 4_000}
    agent = make_agent(sim, "claude-sonnet-4-6", thinking=thinking, max_session_tokens=3_000)
    assert agent.session().send("Think").error.reason == "token_budget"


def test_each_iteration_is_priced_once_at_its_own_models_price(sim):
    own = {
        "input_tokens": 100,
        "output_tokens": 10,
        "cache_read_input_tokens": 1_000,
        "cache_creation_input_tokens": 300,
    }
    own["cache_creation"] = {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200}
    advisor = {"type": "advisor_message", "model": "claude-opus-5-6", "input_tokens": 50, "output_tokens": 5}
    iterations = [
        {"type": "compaction", "input_tokens": 2_000, "output_tokens": 20},
        advisor,
        {"type": "message", **own},
    ]
    sim.add(say("Done.", usage={**own, "iterations": iterations}))
    millionths = (2_000 * 2 + 20 * 10) + (50 * 4 + 5 * 20) + (100 * 2 + 10 * 10 + 1_000 * 0.1 + 100 * 2.5 + 200 * 4)
    assert make_agent(sim).session().send("Go").cost_usd == pytest.approx(millionths / 1e6)


def test_an_unknown_model_takes_its_limits_from_the_models_api():
    with Simulator(["Hi."], models={"claude-nova-9": {"window": 50_000, "max_output": 2_000}}) as sim:
        outcome = make_agent(sim, "claude-nova-9").session().send("Hello")
    assert (outcome.text, outcome.cost_usd, sim.requests[0].body["max_tokens"]) == ("Hi.", None, 2_000)


def test_an_alias_is_warned_of_and_the_answering_id_is_recorded_and_priced():
    models = {"house-model": {"like": "claude-sonnet-5-6", "answers_as": "claude-sonnet-5-6"}}
    with Simulator(["Hi.", "Hi."], models=models) as sim:
        for alias, answering in [
            ("claude-haiku-4-5", "claude-haiku-4-5-20251001"),
            ("house-model", "claude-sonnet-5-6"),
        ]:
            with pytest.warns(lw.MovingAliasWarning):
                outcome = make_agent(sim, alias).session().send("Hello")
            assert outcome.model == answering and outcome.cost_usd == pytest.approx(sim.requests[-1].cost_usd)


@pytest.mark.parametrize("client", ["client", "async_client"])
@pytest.mark.parametrize("during", ["model", "tool"])
def test_cancelling_frees_the_session_for_resume(sim, client, during):
    reached, release = threading.Event(), threading.Event()

    def wait(*_):
        reached.set()
        release.wait(10)
        return "Too late."

    sim.add(wait if during == "model" else call("pay"), "Resumed.")
    session = make_agent(sim, tools=[lw.tool(lambda: wait(), name="pay")], client=getattr(sim, client)()).session()

    async def main():
        task = asyncio.create_task(session.asend("Go"))
        await asyncio.to_thread(reached.wait, 10)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        outcome = await session.aresume()
        release.set()
        return outcome

    assert asyncio.run(main()).text == "Resumed."
    assert ("outcome_unknown" in sim.requests[-1].text) == (during == "tool")


def test_closing_a_stream_at_a_call_runs_it_once_on_resume(sim):
    ran = []
    sim.add(call("pay"), "Paid.")
    session = make_agent(sim, tools=[lw.tool(lambda: ran.append(1), name="pay")]).session()
    for event in session.stream("Pay"):
        assert isinstance(event, lw.ToolCalled)
        break
    assert not ran
    assert session.resume().text == "Paid." and ran == [1]


def test_a_stream_left_open_gives_way_and_can_no_longer_act(sim):
    ran = []
    sim.add(call("pay"), "Paid.")
    session = make_agent(sim, tools=[lw.tool(lambda: ran.append(1), name="pay")]).session()
    left = session.stream("Pay")
    next(left)
    assert session.send("Hello?").text == "Paid."
    with pytest.raises(lw.WriterReplaced):
        next(left)
    assert ran == [1]


def test_many_tasks_on_one_agent(sim):
    sim.script = lambda request: request.last_user_text
    agent = make_agent(sim, client=sim.async_client())

    async def main():
        return await asyncio.gather(*(agent.session(f"s{n % 8}").asend(f"m{n}") for n in range(40)))

    assert [outcome.text for outcome in asyncio.run(main())] == [f"m{n}" for n in range(40)]


@pytest.mark.parametrize("mode", ["send", "stream"])
def test_thinking_and_unknown_blocks_come_back_untouched_after_a_restart(mode):
    content = [
        {"type": "thinking", "thinking": "", "signature": "a"},
        {"type": "redacted_thinking", "data": "b"},
        {"type": "thinking", "thinking": "Hm.", "signature": "c"},
        {"type": "hologram", "z": [1.5, None, 2**70], "a": {"é": True}},
        {"type": "text", "text": "Hi."},
    ]
    reply = Reply.recorded(
        {"content": content, "stop_reason": "end_turn", "usage": {"input_tokens": 9, "output_tokens": 9}}
    )
    with Simulator([reply, "Bye."], trust_signatures=True) as sim:
        run(make_agent(sim).session("s"), mode, "Hello")
        make_agent(sim).session("s").send("More")
    assert json.dumps(sim.attempts[-1].messages[1]["content"]) == json.dumps(content)


def test_opening_a_session_again_reads_only_what_others_have_added(sim, monkeypatch):
    here, there = (lw.Agent("claude-sonnet-5-6", client=sim.client()) for _ in range(2))
    sim.add(*["Yes."] * 12)
    for number in range(10):
        here.session("s").send(f"Question {number}")
    known = here.store.require("s")
    there.session("s").send("From another process")
    read, records = [], here.store.records
    monkeypatch.setattr(here.store, "records", lambda *span: (read.append(r.seq) or r for r in records(*span)))
    assert here.session("s").send("Back again").status == "answered"
    assert min(read) == known + 1
    assert all(text in sim.requests[-1].text for text in ("Question 0", "From another process"))

    there.store.erase("s")
    sim.add("Hello.")
    here.session("s").send("A new customer")
    assert "Question 0" not in sim.requests[-1].text
