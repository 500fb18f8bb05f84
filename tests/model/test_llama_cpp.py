"""The ways in which llama.cpp's server (build 9222) differs from the Messages API, played by a mock."""

import json

import anthropic
import httpx2
import pytest
from support import run

import longwatch as lw
from longwatch.testing import FakeClock

FILE = "small.gguf"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def error(status, type, message):
    return httpx2.Response(status, json={"error": {"code": status, "message": message, "type": type}})


class Llama:
    """`script` gives a request's reply: its text, the arguments of a call to `pay` as written, and its stop reason."""

    def __init__(self, script=lambda body: ("Noted.", None, "end_turn"), window=2_048, listing=None):
        self.script, self.window, self.answered, self.overflows = script, window, [], 0
        self.listing = listing or {"object": "list", "data": [{"id": FILE, "aliases": [], "meta": {"n_ctx": window}}]}

    def session(self, model="small", **options):
        http = httpx2.Client(transport=httpx2.MockTransport(self.answer))
        client = anthropic.Anthropic(base_url="http://127.0.0.1", api_key="dummy", http_client=http)
        return lw.Agent(model, client=client, clock=FakeClock(), **options).session()

    def answer(self, request):
        if request.url.path == "/v1/models":
            return httpx2.Response(200, json=self.listing)
        if request.method == "GET":
            return error(404, "not_found_error", "File Not Found")
        body, tokens = json.loads(request.content), len(request.content) // 4
        if b'"type":"image"' in request.content:
            return error(500, "server_error", "image input is not supported - hint: you may need the mmproj")
        if request.url.path.endswith("count_tokens"):
            return httpx2.Response(200, json={"input_tokens": tokens})
        if tokens > self.window:
            self.overflows += 1
            sizes = f"request ({tokens} tokens) exceeds the available context size ({self.window} tokens)"
            return error(400, "exceed_context_size_error", f"{sizes}, try increasing it")
        self.answered.append(body)
        if "<longwatch:summarize>" in json.dumps(body["messages"][-1]):
            text, arguments, stop = "The user made several points.", None, "end_turn"
        else:
            text, arguments, stop = self.script(body)
        usage = {"cache_read_input_tokens": tokens - 1, "input_tokens": 1, "output_tokens": 9}
        message = {"id": "chatcmpl-1", "role": "assistant", "content": [], "model": FILE, "usage": usage}
        blocks = [{"type": "text", "text": ""}]
        blocks += [{"type": "tool_use", "id": f"c{len(self.answered)}", "name": "pay"}] if arguments else []
        if body.get("stream"):
            return self.stream(message, blocks, text, arguments, stop)
        blocks[0]["text"] = text
        if arguments:
            blocks[1]["input"] = {} if stop == "max_tokens" else json.loads(arguments)
        return httpx2.Response(200, json=message | {"content": blocks, "stop_reason": stop})

    def stream(self, message, blocks, text, arguments, stop):
        """A call starts without `input`, and no block stops until all have been sent."""
        deltas = [{"type": "text_delta", "text": text}, {"type": "input_json_delta", "partial_json": arguments}]
        events = [("message_start", {"message": message})]
        for index, block in enumerate(blocks):
            events.append(("content_block_start", {"index": index, "content_block": block}))
            events.append(("content_block_delta", {"index": index, "delta": deltas[index]}))
        events += [("content_block_stop", {"index": index}) for index in range(len(blocks))]
        events += [("message_delta", {"delta": {"stop_reason": stop}, "usage": {"output_tokens": 9}})]
        events += [("message_stop", {})]
        sse = "".join(f"event: {type}\ndata: {json.dumps({'type': type, **event})}\n\n" for type, event in events)
        return httpx2.Response(200, text=sse, headers={"content-type": "text/event-stream"})


def talk(session):
    assert [session.send(f"Point {n}. " * 60).text for n in range(25)] == ["Noted."] * 25
    return {fold.method for fold in session.folds()}


def test_the_window_is_read_from_the_list_of_models(caplog):
    server = Llama()
    assert talk(server.session()) == {"summary"}
    assert not server.overflows and not caplog.records
    assert max(body["max_tokens"] for body in server.answered) < server.window


def test_among_several_models_the_named_one_gives_the_window():
    other = {"id": "large.gguf", "meta": {"n_ctx": 100_000}}
    server = Llama(listing={"data": [other, {"id": FILE, "aliases": ["small"], "meta": {"n_ctx": 2_048}}]})
    assert talk(server.session()) and not server.overflows


@pytest.mark.parametrize("listing", [{"data": [{"id": FILE}]}, {"data": [{"meta": {"n_ctx": "big"}}]}, ["small"]])
def test_without_a_listed_window_the_first_overflow_teaches_it(listing, caplog):
    server = Llama(listing=listing)
    assert "summary" in talk(server.session())
    assert server.overflows == 1 and "window is a guess" in caplog.text


def test_a_server_that_ignores_compaction_is_asked_for_a_summary_in_words():
    server = Llama()
    assert talk(server.session(lw.Model("claude-sonnet-5-6", window=2_048))) == {"summary"}
    assert sum("compaction" in body for body in server.answered) == 1


@pytest.mark.parametrize("mode", ["send", "stream"])
def test_a_cut_call_never_runs_and_a_whole_one_does(mode):
    replies = [("", '{"amount": 24', "max_tokens"), ("Paying.", '{"amount": 2400}', "tool_use")]
    replies, paid = iter([*replies, ("Paid.", None, "end_turn")]), []
    pay = lw.tool(lambda amount=0: paid.append(amount), name="pay")
    session = Llama(lambda body: next(replies)).session(tools=[pay])
    outcome = run(session, mode, "Pay 2400")[-1]
    assert (outcome.text, outcome.model, outcome.cost_usd, paid) == ("Paid.", FILE, None, [2400])
    assert (session.usage.input, session.usage.cache_write, session.usage.output) == (3, 0, 27)


def test_an_image_for_a_text_model_fails_its_own_turn_at_once():
    session = Llama().session()
    outcome = session.send([{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}])
    assert (outcome.error.reason, outcome.error.retry_at) == ("media_rejected", None)
    assert session.send("Never mind").text == "Noted."


def test_a_fold_in_a_small_window_still_lists_the_last_action():
    replies = iter([("", '{"amount": 89.5}', "tool_use")])
    server = Llama(lambda body: next(replies, ("Noted.", None, "end_turn")), window=3_072)
    pay = lw.tool(lambda amount: {"action": "refund", "order_id": "#F7001", "amount": amount}, name="pay")
    session = server.session(tools=[pay], system="Be brief. " * 550)  # half the window, as in the support example
    talk(session)
    listed = json.dumps(server.answered[-1]["messages"][0]).partition("<longwatch:actions-already-taken>")[2]
    assert "89.5" in listed.partition("</longwatch:actions-already-taken>")[0]


def test_a_model_that_is_free_folds_and_passes_a_dollar_budget():
    session = Llama().session(lw.Model("small", prices=lw.Prices(0, 0)), max_session_usd=0.01)
    assert talk(session) and session.cost_usd == 0
