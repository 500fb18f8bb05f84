"""The simulator against exchanges recorded from the real API."""

import gzip
import json

import anthropic
import pytest
from simulator.kit import THRESHOLD, ask, assistant, image, pdf, refused, turn, user

from longwatch.testing import Reply, Simulator

RETIRED = ("sonnet-4-5", "sonnet-4-5-20250929", "sonnet-4-0", "opus-4-1-20250805", "3-opus-latest")
MODELS = {f"claude-{name}": {"like": "claude-opus-4-5"} for name in RETIRED}
# Most recordings lost their beta header, so send those that their features need.
HEADERS = {
    "anthropic-version": "2023-06-01",
    "anthropic-beta": f"{THRESHOLD},task-budgets-2026-03-13,mid-conversation-tool-changes-2026-07-01",
}


def restore_files(value):
    """Long base64 was cut from the recordings; put a small real file in its place."""
    if value.get("type") in ("image", "document") and "[base64 removed]" in str(value.get("source", {}).get("data")):
        return {**value, **(image(8, 8) if value["type"] == "image" else pdf(1))}
    return value


@pytest.fixture(scope="module")
def exchanges(shared_data):
    with gzip.open(shared_data / "exchanges.jsonl.gz") as lines:
        return [json.loads(line, object_hook=restore_files) for line in lines]


def send(client, exchange):
    body = json.dumps(exchange["request"]).encode()
    return client.post(exchange["endpoint"], cast_to=bytes, content=body, options={"headers": HEADERS})


def test_it_accepts_what_the_api_accepted_and_plays_the_answer_verbatim(exchanges):
    accepted = [exchange for exchange in exchanges if exchange["status"] == 200]
    with Simulator(models=MODELS, trust_signatures=True) as sim:
        client, refusals = sim.client(max_retries=0), []
        for exchange in accepted:
            sse = exchange.get("sse")
            reply = Reply.recorded_stream(sse) if sse else Reply.recorded(exchange["response"])
            sim.script = sim.summarize = lambda request, reply=reply: reply
            try:
                answer = send(client, exchange)
            except anthropic.APIStatusError as error:
                refusals.append((exchange["path"], error.api_message))
                continue
            if exchange["endpoint"] == "/v1/messages":
                assert answer.decode() == sse if sse else json.loads(answer) == exchange["response"]
    assert refusals == []
    assert len(sim.requests) + len(sim.counts) == len(accepted) > 0


def test_it_rejects_what_the_api_rejected_in_the_same_words(exchanges, client):
    invalid = [exchange for exchange in exchanges if exchange["status"] in (400, 404)]
    assert invalid
    for exchange in invalid:
        with pytest.raises(anthropic.APIStatusError) as caught:
            send(client, exchange)
        assert caught.value.status_code == exchange["status"]
        # The API numbers messages after merging them, and the simulator as they were sent.
        assert (
            caught.value.api_message.split(": ", 1)[-1] == exchange["response"]["error"]["message"].split(": ", 1)[-1]
        )


def test_a_recording_gives_the_same_content_streamed_or_not(exchanges, sim, client):
    for exchange in exchanges:
        if exchange["status"] == 200 and exchange["endpoint"] == "/v1/messages":
            sse = exchange.get("sse")
            sim.script = [Reply.recorded_stream(sse) if sse else Reply.recorded(exchange["response"])] * 2
            assert turn(ask(client, stream=True)) == turn(ask(client)), exchange["path"]


def test_foreign_signatures_are_refused_by_default(client):
    thought = {"type": "thinking", "thinking": "Hm", "signature": "EqQBCkYIBxgC"}
    assert "Invalid `signature`" in refused(client, [user("Hi"), assistant(thought, "Ok"), user("More")]).message
