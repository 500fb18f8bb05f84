import anthropic
import pytest
from simulator.kit import BOUND, OLD, PLAIN, ask, assistant, turn, user

from longwatch.testing import Fault, say

ANSWER = say("The refund is on its way.")


def failure(client, **options):
    with pytest.raises(anthropic.APIStatusError) as caught:
        ask(client, **options)
    return caught.value


def test_injected_faults_come_before_the_script(sim, client, stream):
    sim.script = ["kept"]
    sim.inject(Fault.overloaded(), Fault.rate_limited(retry_after=7), Fault.spend_cap(), Fault.status(403))
    errors = [failure(client, stream=stream) for _ in range(4)]
    assert [(e.status_code, e.type, e.error_code, e.response.headers.get("retry-after")) for e in errors] == [
        (529, "overloaded_error", None, None),
        (429, "rate_limit_error", None, "7"),
        (429, "rate_limit_error", "enforced_spend_limit_reached", None),
        (403, "permission_error", None, None),
    ]
    assert sim.cost_usd == 0
    assert ask(client).content[0].text == "kept"
    assert (len(sim.attempts), len(sim.requests), sim.rejected) == (5, 1, [])


def test_faults_can_pick_a_model_or_an_endpoint(sim, client):
    sim.inject(Fault.status(500), model=f"{OLD}-20251001")
    sim.inject(Fault.status(502), endpoint="count_tokens")
    sim.inject(Fault.status(503), endpoint="models")
    ask(client)
    assert failure(client, model=OLD).status_code == 500
    with pytest.raises(anthropic.APIStatusError, match="502"):
        client.messages.count_tokens(model=BOUND, messages=[user("Hi")])
    with pytest.raises(anthropic.APIStatusError, match="503"):
        client.models.retrieve(BOUND)


def test_an_outage_lasts_until_restored(sim, client):
    sim.outage(BOUND)
    assert [failure(client).status_code for _ in range(2)] == [529, 529]
    assert ask(client, model=PLAIN).content
    sim.restore(BOUND)
    assert ask(client).content


@pytest.mark.parametrize("fault", [Fault.disconnect(), Fault.dropped(ANSWER), Fault.stall(ANSWER, seconds=0.01)])
def test_lost_connections(sim, client, fault, stream):
    sim.add(fault)
    with pytest.raises(anthropic.APIConnectionError):
        ask(client, stream=stream)
    assert ask(client).content


def test_a_stall_is_silent(sim, client, stream):
    sim.add(Fault.stall(ANSWER, seconds=600))
    with pytest.raises(anthropic.APITimeoutError):
        ask(client, stream=stream, timeout=0.2)


def test_a_stall_with_pings_finishes(sim, client):
    sim.add(*[Fault.stall(ANSWER, seconds=0.05, pings=True)] * 3)
    assert turn(ask(client)) == turn(ask(client, stream=True)) == assistant(*ANSWER.content)
    request = {"model": BOUND, "max_tokens": 99, "messages": [user("Hi")], "stream": True}
    with client.messages.with_streaming_response.create(**request) as response:
        assert "event: ping" in list(response.iter_lines())


def test_an_error_event(sim, client, stream):
    sim.add(Fault.error_event(ANSWER))
    error = failure(client, stream=stream)
    assert (error.status_code, error.type) == (200 if stream else 529, "overloaded_error")


def test_an_early_close_leaves_half_an_answer_that_is_billed(sim, client):
    sim.add(Fault.early_close(ANSWER), Fault.early_close(ANSWER))
    reply = ask(client, stream=True)
    assert (reply.stop_reason, reply.content[0].text) == (None, "The refund i")
    assert sim.cost_usd > 0
    with pytest.raises((ValueError, anthropic.APIError)):
        ask(client)
