"""Small helpers shared by the tests."""

import json

import longwatch as lw


def make_agent(sim, model="claude-sonnet-5-6", **options):
    """An agent on the simulator, sharing its clock. The store defaults to the test's own."""
    options.setdefault("client", sim.client())
    if hasattr(sim.clock, "sleep"):
        options.setdefault("clock", sim.clock)
    return lw.Agent(model, **options)


def result_of(request, n=0):
    """The nth tool result in a request's last message, parsed if it is JSON."""
    content = request.tool_results[n]["content"]
    try:
        return json.loads(content)
    except (TypeError, ValueError):
        return content
