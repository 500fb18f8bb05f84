"""Whatever happens in a session, every request is valid, fits, holds the facts and extends the one before.

Set LONGWATCH_EXAMPLES to search more widely.
"""

import io
import itertools
import os
import re
import tempfile
from collections import deque
from pathlib import Path

import msgspec
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from PIL import Image
from support import make_agent

import longwatch as lw
from longwatch.context.state import State
from longwatch.engine.log import Log
from longwatch.journal import events as ev
from longwatch.testing import FakeClock, Fault, Reply, Simulator, calls, say

MAINS = ["claude-sonnet-5-6", "claude-sonnet-4-6", "claude-haiku-5-5", "claude-opus-4-5-20251101"]
FALLBACKS = ["claude-haiku-4-5-20251001", "claude-opus-5-6", "claude-sonnet-5"]
CONTEXTS = [
    {},
    {"summary": "own"},
    {"fold": "when_full"},
    {"keep_steps": 2, "keep_tokens": 500, "ceiling_tokens": 3_000, "index_tokens": 300, "actions_tokens": 50},
    {"count": "always", "cache": "1h"},
    {"clear_tool_results": {"at_tokens": 3_000, "keep": 1, "at_least_tokens": 500}},
    {"compact_at_tokens": 50_000},
]
EDITS = (ev.Folded, ev.MediaDropped, ev.ThinkingDropped, ev.Configured)
UNITS = ["plain words ", "订单已经发货", '"\\\n', "id_4711/x.py ", "🙂\ud800\0", "<longwatch:facts>v0=0"]

texts = st.tuples(st.sampled_from(UNITS), st.sampled_from([5, 300, 3_000, 12_000, 60_000]))
faults = st.sampled_from(["overloaded", "disconnect", "cut_off", "empty", "pause", "refusal", "window_full"])
moves = st.one_of(
    st.tuples(st.just("read"), texts, st.sampled_from([1, 1, 1, 3, 25])),
    st.tuples(st.just("read"), texts, st.just(1)),
    st.tuples(st.sampled_from(["order", "shot", "recall"]), st.integers(1, 4)),
    st.tuples(faults),
)
sends = st.tuples(st.just("send"), texts, st.integers(0, 2), st.lists(moves, max_size=10))
others = st.one_of(
    st.tuples(st.sampled_from(["pin", "unpin"]), st.integers(0, 2)),
    st.tuples(st.just("deploy"), st.integers(0, 2), st.sampled_from(CONTEXTS)),
    st.tuples(st.just("wait"), st.sampled_from([100, 400, 4_000])),
    st.tuples(st.sampled_from(["restart", "outage", "restore", "bad_summary", "resume"])),
)


def text_of(unit, chars):
    return (unit * (chars // len(unit) + 1))[:chars] + "."


def picture():
    Image.new("RGB", (280, 280)).save(data := io.BytesIO(), "PNG")
    return lw.image(data.getvalue())


def blocks_of(request):
    return [
        (message["role"], {name: value for name, value in block.items() if name != "cache_control"})
        for message in request.messages
        for block in message["content"]
    ]


class World:
    def __init__(self, sim, path, main, fallback):
        self.sim, self.path, self.main, self.fallback = sim, path, main, fallback
        self.moves, self.serials = deque(), itertools.count(100)
        self.expected = {}  # a fact's name, and its latest value
        self.last = None
        self.agent = None
        sim.script = self.respond

    def start(self, version, context):
        @lw.tool(read_only=True)
        def read(unit: int, chars: int) -> str:
            return text_of(UNITS[unit], chars)

        @lw.tool(pin=lambda order: {f"total{order['order_id']}": order["total"]})
        def order(order_id: int) -> dict:
            self.expected[f"total{order_id}"] = total = next(self.serials)
            return {"order_id": order_id, "total": total}

        @lw.tool(read_only=True)
        def shot() -> list:
            return [picture()]

        if self.agent:
            self.agent.close()
        self.version, self.context = version, context
        if "4-5" in self.main.id:  # it has no server compaction
            context = context | {"compact_at_tokens": None}
        self.agent = make_agent(
            self.sim,
            self.main,
            system=f"You are version {version}. " * 40,
            tools=[read, order, shot],
            fallback=[self.fallback],
            context=lw.Context(**context),
            store=self.path,
        )
        self.session = self.agent.session("s")

    def respond(self, request):
        self.check(request)
        match self.moves.popleft() if self.moves else None:
            case ("read", (unit, chars), count):
                return calls(*[("read", {"unit": UNITS.index(unit), "chars": chars})] * count)
            case ("order", number):
                return calls(("order", {"order_id": number}))
            case ("shot", count):
                return calls(*[("shot", {})] * count)
            case ("recall", number):
                return calls(("recall", {"ref": str(number * 3)}), ("recall", {"query": "words"}))
            case ("overloaded",):
                return Fault.overloaded()
            case ("disconnect",):
                return Fault.disconnect()
            case ("cut_off",):
                return say("Half of", "max_tokens")
            case ("empty",):
                return say("")
            case ("refusal",):
                return say("", "refusal")
            case ("window_full",) if request.tokens > self.fallback.window // 2:
                return say("Half of", "model_context_window_exceeded")
            case ("pause",):
                search = {"type": "server_tool_use", "name": "web_search", "input": {"query": "q"}}
                return Reply([search | {"id": f"srvtoolu_{next(self.serials)}"}], "pause_turn")
        return "Done."

    def check(self, request):
        window = self.main.window if request.model == self.main.id else self.fallback.window
        assert request.tokens + min(request.body["max_tokens"], window // 5) <= window
        for name, value in self.expected.items():
            assert re.findall(rf"\b{name}=(\d+)(?:,| \[)", request.text)[-1:] == [str(value)], name
        edits = sum(isinstance(record.event, EDITS) for record in self.session.events())
        blocks = blocks_of(request)
        if self.last and self.last[0] == edits:
            assert blocks[: len(self.last[1])] == self.last[1]
        while blocks[-1][0] == "assistant":  # a paused reply may be given up
            blocks.pop()
        self.last = (edits, blocks)

    def do(self, action):
        match action:
            case ("send", (unit, chars), pictures, planned):
                self.moves = deque(planned)
                chars = min(chars, self.fallback.window // 8)
                self.judge(self.session.send([text_of(unit, chars), *[picture()] * pictures]))
            case ("resume",):
                self.judge(self.session.resume())
            case ("pin", number):
                self.expected[f"fact{number}"] = value = next(self.serials)
                self.session.pin(**{f"fact{number}": value})
            case ("unpin", number):
                self.expected.pop(f"fact{number}", None)
                self.session.unpin(f"fact{number}")
            case ("deploy", version, context):
                self.start(version, context)
            case ("restart",):
                self.start(self.version, self.context)
            case ("wait", seconds):
                self.sim.clock.advance(seconds)
            case ("outage",):
                self.sim.outage(self.main.id)
            case ("restore",):
                self.sim.restore(self.main.id)
            case ("bad_summary",):
                self.sim.inject(Fault.overloaded(), Fault.disconnect(), endpoint="summary")

    def judge(self, outcome):
        assert [(request.kind, request.model, request.error) for request in self.sim.rejected] == []
        if outcome.error and "each time" not in outcome.error.message:
            assert outcome.error.reason in ("refusal", "empty_answer", "nothing_to_resume", "overloaded", "connection")


@settings(
    max_examples=int(os.environ.get("LONGWATCH_EXAMPLES", 20)),
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    main=st.sampled_from(MAINS),
    fallback=st.sampled_from(FALLBACKS),
    windows=st.sampled_from([(12_000, 8_000), (30_000, 12_000), (80_000, 30_000), (80_000, 80_000)]),
    thinking=st.booleans(),
    bytes_per_token=st.sampled_from([2.0, 3.5, 5.0]),
    context=st.sampled_from(CONTEXTS),
    actions=st.lists(st.one_of(sends, others), min_size=10, max_size=20),
)
def test_every_request_is_sound(main, fallback, windows, thinking, bytes_per_token, context, actions):
    models = {main: {"window": windows[0]}, fallback: {"window": windows[1]}}
    with (
        tempfile.TemporaryDirectory() as folder,
        Simulator(clock=FakeClock(), models=models, thinking=thinking, bytes_per_token=bytes_per_token) as sim,
    ):
        world = World(sim, Path(folder, "s.db"), lw.Model(main, windows[0]), lw.Model(fallback, windows[1]))
        world.start(0, context)
        for action in actions:
            world.do(action)
            if action[0] == "send":
                rebuilt = State()
                for record in world.session.events():
                    rebuilt.apply(record)
                restored = Log(world.agent.store, "s", sim.clock).refresh()
                assert msgspec.to_builtins(restored) == msgspec.to_builtins(rebuilt)
                assert restored.guess() == rebuilt.guess()
        world.agent.close()
