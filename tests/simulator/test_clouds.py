import anthropic
import pytest
from simulator.kit import EDITING, MARK, OLD, ON_DEMAND, ask, filler, refused, user

from longwatch.testing import Fault, call


@pytest.fixture(params=[("bedrock", f"us.anthropic.{OLD}-20251001-v1:0"), ("vertex", f"{OLD}@20251001")])
def cloud(request, sim):
    platform, model = request.param
    with getattr(sim, f"{platform}_client")(max_retries=0) as client:
        yield client, model


def test_messages_and_counts(sim, cloud, stream):
    client, model = cloud
    sim.add(call("look", n=1))
    reply = ask(client, model=model, stream=stream, betas=[EDITING])
    assert (reply.model, reply.content[0].input) == (f"{OLD}-20251001", {"n": 1})
    assert (sim.requests[0].model, sim.requests[0].betas) == (model, [EDITING])
    assert client.messages.count_tokens(model=model, messages=[user("Hi")]).input_tokens == reply.usage.input_tokens


def test_rules_and_faults(sim, cloud):
    client, model = cloud
    assert "non-empty" in refused(client, [user("")], model=model).message
    sim.add(Fault.error_event("Half an answer"))
    with pytest.raises(anthropic.APIStatusError) as caught:
        ask(client, model=model, stream=True)
    assert caught.value.type == "overloaded_error"


def test_what_bedrock_lacks(sim):
    client = sim.bedrock_client()
    assert "cache_control" in refused(client, cache_control=MARK).message
    assert "compaction" in refused(client, compaction={"type": "summarize"}, betas=[ON_DEMAND]).message
    assert ask(client, [user(filler(2000, cache_control=MARK))]).usage.cache_creation_input_tokens == 2000
