"""Small helpers shared by the tests."""

import asyncio
import json

import longwatch as lw


def make_agent(sim, model="claude-sonnet-5-6", **options):
    """An agent on the simulator, sharing its clock. The store defaults to the test's own."""
    options.setdefault("client", sim.client())
    if hasattr(sim.clock, "sleep"):
        options.setdefault("clock", sim.clock)
    return lw.Agent(model, **options)


def refund_tool(paid):
    """Held above a total of 500. The order "slow" is paid, and then times out, so its outcome is unknown."""

    @lw.tool(key=["order"], limit=lw.Limit("amount", total=500, currency="USD"))
    def refund(order: str, amount: float):
        paid.append((order, amount))
        if order == "slow":
            raise TimeoutError("No answer.")

    return refund


def result_of(request, n=0):
    """The nth tool result in a request's last message, parsed if it is JSON."""
    content = request.tool_results[n]["content"]
    try:
        return json.loads(content)
    except (TypeError, ValueError):
        return content


MODES = ["send", "asend", "stream", "astream"]


def run(session, mode, content, **options):
    """Send in one of the four ways. Returns the events shown, of which the last is the outcome."""

    async def collect():
        if mode == "asend":
            return [await session.asend(content, **options)]
        return [event async for event in session.astream(content, **options)]

    if mode == "send":
        return [session.send(content, **options)]
    return list(session.stream(content, **options)) if mode == "stream" else asyncio.run(collect())


def shown_text(events):
    """What a chat window would hold after these stream events, within one reply."""
    text = ""
    for event in events:
        if isinstance(event, lw.TextDelta):
            text += event.text
        elif isinstance(event, lw.Discarded | lw.ToolCalled):
            text = ""
    return text
