import asyncio

import anthropic
import pytest
from middleware.kit import MODEL, SMALL, middleware, read, reader, recalled, summaries, user

from longwatch.testing import Fault, call


@pytest.fixture
def layer(sim):
    return middleware(sim, context=SMALL)


def check_long_session(sim, layer):
    assert len(summaries(sim)) >= 2
    assert max(request.tokens for request in sim.requests) < 14_000
    assert "CODE-0-X" in recalled(sim)[0]
    assert len(list(layer.store.sessions())) == 1
    assert not sim.rejected


def runner(client, **options):
    tools = [anthropic.beta_tool(read)]
    return client.beta.messages.tool_runner(
        model=MODEL, max_tokens=4_000, system="Be brief.", tools=tools, messages=[user("Read it all.")], **options
    )


@pytest.mark.parametrize("stream", [False, True])
def test_tool_runner_without_threads(sim, layer, stream):
    sim.add(*reader(25))
    reply = runner(sim.client(middleware=[layer]), thread=False, stream=stream).until_done()
    assert reply.content[-1].text == "Finished."
    check_long_session(sim, layer)


@pytest.mark.parametrize("stream", [False, True])
def test_tool_runner_on_a_thread_is_trimmed_and_told_once(sim, layer, stream, caplog):
    sim.add(*reader(14))
    assert runner(sim.client(middleware=[layer]), stream=stream).until_done().content[-1].text == "Finished."
    assert [request.body["thread"]["type"] for request in sim.attempts] == ["create"] + ["continue"] * 15
    assert len(sim.requests[1].tool_results[0]["content"]) < len(read(0))
    assert "CODE-0-X" in recalled(sim)[0]
    assert sim.requests[-1].billed["cache_read"] == sim.requests[-2].tokens
    assert ["thread=False" in message for message in caplog.messages] == [True]
    assert len(list(layer.store.sessions())) == 1


@pytest.mark.parametrize("trouble", ["expiry", "broken reply"])
def test_a_lost_thread_is_made_again_with_its_hidden_turns(sim, layer, trouble):
    sim.add(*reader(4))
    for n, _ in enumerate(runner(sim.client(middleware=[layer]))):
        if n == 3 and trouble == "expiry":
            sim.clock.advance(400)
        elif n == 3:
            sim.inject(Fault.dropped("Lost."))
    assert sim.requests[-1].body["thread"] == {"type": "create"}
    assert sim.requests[-1].raw.count(b'"type":"thinking"') == 5
    assert len(sim.rejected) == 1
    assert len(list(layer.store.sessions())) == 1


def test_a_thread_that_the_store_has_lost_is_sent_again(sim, layer):
    sim.add(*reader(4))
    for n, _ in enumerate(runner(sim.client(middleware=[layer]))):
        if n == 1:
            layer.store.erase(next(layer.store.sessions()).id)
    assert "CODE-0-X" in recalled(sim)[0]
    assert not sim.rejected


def test_a_history_sent_again_after_a_thread_is_recognised(sim, layer):
    client = sim.client(middleware=[layer])
    sim.add(*reader(4))
    run, messages = runner(client), [user("Read it all.")]
    for reply in run:
        messages += [{"role": "assistant", "content": reply.content}, run.generate_tool_call_response() or user("Bye.")]
    before, tools = sim.requests[-1].text, [anthropic.beta_tool(read).to_dict()]
    client.beta.messages.create(model=MODEL, max_tokens=4_000, system="Be brief.", tools=tools, messages=messages)
    assert sim.requests[-1].text.startswith(before)
    assert len(list(layer.store.sessions())) == 1


@pytest.mark.parametrize("options", [{"thread": False}, {}], ids=["whole history", "thread"])
def test_the_runners_own_compaction(sim, layer, options, caplog):
    sim.add(*(call("read", page=n) for n in range(5)), "Finished.")
    run = runner(sim.client(middleware=[layer]), betas=["compact-2026-09-04"], **options)
    for n, _ in enumerate(run):
        if n == 1:
            run.compact_before_next_turn()
    assert len(summaries(sim)) == 1
    assert all("recall" in request.text for request in sim.requests)
    assert "unchanged" not in caplog.text
    assert not sim.rejected


@pytest.mark.parametrize("stream", [False, True])
def test_langchain(sim, layer, stream):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic

    sim.add(*reader(25))
    model = ChatAnthropic(model=MODEL, max_tokens=4_000, streaming=stream, client=sim.client(middleware=[layer]))
    agent = create_agent(model, [read], system_prompt="Be brief.")
    state = agent.invoke({"messages": [user("Read it all.")]}, {"recursion_limit": 100})
    assert state["messages"][-1].text == "Finished."
    agent.invoke({"messages": [*state["messages"], user("Thanks.")]})
    check_long_session(sim, layer)


@pytest.mark.parametrize("stream", [False, True])
def test_pydantic_ai(sim, layer, stream):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    async def watch(context, events):
        async for _ in events:
            pass

    async def talk():
        async with sim.async_client(middleware=[layer]) as client:
            agent = Agent(AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=client)), tools=[read])
            result = await agent.run("Read it all.", event_stream_handler=watch if stream else None)
            await agent.run("Thanks.", message_history=result.all_messages())
            return result.output

    sim.add(*reader(25))
    assert asyncio.run(talk()) == "Finished."
    check_long_session(sim, layer)
