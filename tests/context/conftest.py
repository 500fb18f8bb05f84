import contextlib
import io
import itertools

import pytest
from PIL import Image
from support import make_agent

import longwatch as lw
from longwatch.testing import FakeClock, Simulator, call


@lw.tool(read_only=True)
def read(page: int, chars: int = 4_000, unit: str = "lorem ipsum ") -> str:
    return f"page_{page}_id " + unit * (chars // len(unit))


class Rig:
    """One session on a simulator, which must have refused no request when the test ends."""

    def __init__(self, stack):
        self._stack, self._pages = stack, itertools.count()
        self.sim, self.refusals_allowed = None, 0

    def open(self, model="claude-sonnet-5-6", window=None, tools=(read,), sim=None, agent=None, name="s", **context):
        """Calling it again restarts the agent, on the same simulator."""
        if not self.sim:
            options = {"models": {model: {"window": window}} if window else {}} | (sim or {})
            self.sim = self._stack.enter_context(Simulator(lambda _: "Done.", clock=FakeClock(), **options))
        agent = make_agent(self.sim, lw.Model(model, window), tools=tools, context=lw.Context(**context), **agent or {})
        self.session = self._stack.enter_context(agent).session(name)
        return self.session

    def work(self, steps, message="Carry on.", priority=None, **arguments):
        self.sim.add(*(call("read", page=next(self._pages), **arguments) for _ in range(steps)))
        outcome = self.session.send(message, priority=priority)
        assert outcome.text == "Done.", outcome.error

    def play(self, *turns, message="Go."):
        self.sim.add(*turns)
        outcome = self.session.send(message)
        assert outcome.text == "Done.", outcome.error
        return self.last

    @property
    def turns(self):
        return [request for request in self.sim.requests if request.kind == "turn"]

    @property
    def last(self):
        return self.turns[-1]

    @staticmethod
    def picture(edge=280):
        Image.new("RGB", (edge, edge)).save(data := io.BytesIO(), "PNG")
        return lw.image(data.getvalue())

    read = staticmethod(read)


@pytest.fixture
def rig():
    with contextlib.ExitStack() as stack:
        yield (rig := Rig(stack))
        errors = [request.error for request in rig.sim.rejected]
        assert len(errors) == rig.refusals_allowed, errors
