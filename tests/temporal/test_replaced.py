"""A writer that wakes from a pause, to find that another has its session."""

import pytest
from support import make_agent
from temporal.kit import refunder

import longwatch as lw
from longwatch.testing import Reply, call


async def test_a_replaced_workers_error_is_not_given_to_callers(site):
    class Waking(lw.Store):
        def mail(self, session):
            if site.sim.requests and not woke:
                woke.append(self.db.run("UPDATE sessions SET fence = fence + 1"))  # as taking its lease does
                raise KeyError("what the next writer did")
            return super().mail(session)

    woke, store = [], Waking()
    async with site.working(site.agent(store=store)) as fleet:
        assert (await fleet.session("s").send("Hi")).text == "Re: Hi"
    store.close()
    assert woke


def test_a_replaced_writer_does_not_take_a_decision_on_the_next_ones_item(sim):
    asks = call("refund", order="A")
    sim.script = [Reply([{"type": "text", "text": "One moment."}, *asks.content]), asks, "It is held.", "Hello."]
    with make_agent(sim, tools=[refunder(paid := [], irreversible=True)], clock=None) as agent:
        unread = agent.session("s").stream("Refund A")
        next(unread)
        [item] = agent.session("s").resume().pending  # which takes the session from a stream that nobody reads
        agent.inbox.approve(item.id, by="ann")
        with pytest.raises(lw.WriterReplaced):
            list(unread)
        assert (agent.session("s").resume().status, paid) == ("answered", ["A"])
