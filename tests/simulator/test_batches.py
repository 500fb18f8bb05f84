import anthropic
import httpx2
import pytest
from simulator.kit import BOUND, ask, user

from longwatch.testing import Fault


def entry(name, **params):
    return {"custom_id": name, "params": {"model": BOUND, "max_tokens": 100, "messages": [user(name)], **params}}


def create(client, count=10):
    return client.messages.batches.create(requests=[entry(f"item-{number}") for number in range(count)])


def results(client, batch):
    return {line.custom_id: line.result for line in client.messages.batches.results(batch.id)}


def test_results_are_shuffled_and_answered_by_the_script(sim, client):
    sim.script = lambda request: request.last_user_text.upper()
    batch = create(client)
    assert (batch.processing_status, batch.request_counts.processing) == ("in_progress", 10)
    found = results(client, batch)
    assert list(found) != sorted(found) == sim.batches[0].custom_ids
    assert all(result.message.content[0].text == name.upper() for name, result in found.items())
    assert {request.batch_id for request in sim.requests} == {batch.id}


def test_a_batch_costs_half(sim, client):
    create(client, 1)
    ask(client, [user("item-0")])
    assert sim.requests[0].cost_usd * 2 == sim.requests[1].cost_usd > 0


@pytest.mark.parametrize("names", [[], ["a", "a"], ["a.txt"], ["a" * 65], [""], ["a\n"]])
def test_bad_ids_refuse_the_whole_batch(sim, client, names):
    with pytest.raises(anthropic.BadRequestError, match="requests"):
        client.messages.batches.create(requests=[entry(name) for name in names])
    assert not sim.batches


def test_too_many_requests_refuse_the_whole_batch(client):
    body = {"requests": [{"custom_id": str(number), "params": {}} for number in range(100_001)]}
    with pytest.raises(anthropic.BadRequestError, match="100000"):
        client.post("/v1/messages/batches", body=body, cast_to=object)


def test_bad_parameters_and_faults_are_errored_results_and_free(sim, client):
    sim.script = [Fault.overloaded(), Fault.dropped("Half")]
    bad = [entry("stream", stream=True), entry("warm", max_tokens=0), entry("empty", messages=[])]
    found = results(client, client.messages.batches.create(requests=[*bad, entry("busy"), entry("dropped")]))
    assert {name: result.error.error.type for name, result in found.items()} == {
        **dict.fromkeys(("stream", "warm", "empty"), "invalid_request_error"),
        "busy": "overloaded_error",
        "dropped": "api_error",
    }
    assert sim.cost_usd == 0


def test_a_slow_batch_ends_on_time_or_is_canceled_or_expires(sim, client):
    batches = client.messages.batches
    sim.batch_seconds = 1000
    whole, canceled = create(client), create(client)
    sim.batch_seconds = 48 * 3600
    expired = create(client)
    sim.clock.advance(300)
    assert batches.retrieve(whole.id).results_url is None
    assert batches.cancel(canceled.id).processing_status == "canceling"
    sim.clock.advance(24 * 3600)
    counts = [batches.retrieve(batch.id).request_counts for batch in (whole, canceled, expired)]
    assert [(each.succeeded, each.canceled, each.expired) for each in counts] == [(10, 0, 0), (3, 7, 0), (5, 0, 5)]
    assert len(sim.requests) == 18
    sim.clock.advance(28 * 24 * 3600)
    with pytest.raises(anthropic.NotFoundError):
        results(client, whole)


def test_the_list_is_paged_newest_first(client):
    names = [create(client, 1).id for _ in range(5)][::-1]
    page = client.messages.batches.list(limit=2)
    assert len(page.data) == 2
    assert [batch.id for batch in page] == names
    assert [batch.id for batch in client.messages.batches.list(limit=2, before_id=names[3]).data] == names[1:3]


def test_injected_faults(sim, client):
    sim.inject(Fault.disconnect(), Fault.lost_response(), endpoint="batch_create")
    for made in (0, 1):
        with pytest.raises(anthropic.APIConnectionError):
            create(client)
        assert len(sim.batches) == made
    sim.inject(Fault.status(404), endpoint="batch_retrieve")
    sim.inject(Fault.dropped(""), endpoint="batch_results")
    with pytest.raises(anthropic.NotFoundError):
        results(client, sim.batches[0])
    with pytest.raises((httpx2.TransportError, anthropic.APIConnectionError)):
        results(client, sim.batches[0])
    assert len(results(client, sim.batches[0])) == 10
