import pytest
from support import make_agent, result_of, run

import longwatch as lw
from longwatch.testing import call


class Shop:
    """A backend that records its payments, and a model that calls what it is told to."""

    def __init__(self, sim):
        self.sim, self.mode = sim, "send"
        self.paid, self.keys = [], []
        self.before, self.after = [], []  # for each attempt in turn: an error to raise, or a function to call

    def refund(self, order: str, amount: float, call: lw.Call):
        self.keys.append(call.key)
        self._disturb(self.before)
        self.paid.append((order, amount))
        self._disturb(self.after)
        return {"receipt": f"R-{len(self.paid)}"}

    def _disturb(self, queue):
        if queue and (fault := queue.pop(0)):
            if isinstance(fault, BaseException):
                raise fault
            fault()

    def agent(self, *others, **options):
        return make_agent(self.sim, tools=[lw.tool(self.refund, **options), *others])

    def use(self, session, tool, /, **arguments):
        self.sim.add(call(tool, **arguments), "Done.")
        run(session, self.mode, "Go")
        return result_of(self.sim.requests[-1])

    def ask(self, session, amount=100, order="A"):
        return self.use(session, "refund", order=order, amount=amount)

    def resume(self, session):
        """Returns what the model is told."""
        self.sim.add("Noted.")
        session.resume()
        return self.sim.requests[-1].last_user_text


@pytest.fixture
def shop(sim):
    return Shop(sim)


@pytest.fixture(params=["send", "asend"])
def both_modes(request, shop):
    shop.mode = request.param
