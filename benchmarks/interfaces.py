"""Client CPU for each kind of work through each interface, over the plain SDK loop doing the same work.

    uv run python benchmarks/interfaces.py [--work chat images] [--interfaces send middleware] [--profile]

A streaming interface is compared with the streaming plain loop. The simulator has a process of its own.
"""

import argparse
import asyncio
import base64
import cProfile
import io
import itertools
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

import anthropic
from PIL import Image
from processes import serving

import longwatch as lw
from longwatch.testing import Reply, Simulator, calls, say

MODEL = "claude-sonnet-4-6"
INTERFACES = ("send", "asend", "stream", "astream", "reopen", "middleware", "middleware-stream")
WORDS = [*"the request to of failed after retry with upstream was slow and".split(), "größe", "注文", "réglé"]  # noqa: SIM905


@cache
def log_text(chars: int, seed: int) -> str:
    chance, lines = random.Random(seed), list[str]()
    while 90 * len(lines) < chars:
        words = " ".join(chance.choices(WORDS, k=8))
        lines.append(
            f"12:{chance.randrange(60):02} web-{chance.randrange(40)} {words} trace={chance.getrandbits(48):x}"
        )
    return "\n".join(lines)


@cache
def picture(seed: int) -> list[dict[str, Any]]:
    data = io.BytesIO()
    Image.frombytes("L", (400, 400), random.Random(seed).randbytes(160_000)).save(data, "PNG")
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(data.getvalue()).decode()}
    return [{"type": "image", "source": source}]


@dataclass(frozen=True)
class Work:
    turns: int = 1
    steps: int = 0  # with calls, in each turn
    calls: int = 1
    tools: int = 1
    argument_chars: int = 0
    answer_chars: int = 200
    result: Callable[[int], Any] = lambda n: log_text(500, n)

    def replies(self) -> Iterator[Reply]:
        numbers = itertools.count()
        for turn in range(self.turns):
            for _ in range(self.steps):
                some = itertools.islice(numbers, self.calls)
                yield calls(*(("read_0", {"n": n, "note": log_text(self.argument_chars, n)}) for n in some))
            yield say(log_text(self.answer_chars, turn))

    def definitions(self) -> list[Any]:
        schema = {"type": "object", "properties": {"n": {"type": "integer"}, "note": {"type": "string"}}}
        return [
            {"name": f"read_{n}", "description": log_text(300, n), "input_schema": schema} for n in range(self.tools)
        ]


WORK = {
    "short chat": Work(turns=10),
    "long chat": Work(turns=300),
    "support case": Work(turns=20, steps=2),
    "parallel calls": Work(steps=20, calls=25),
    "many tools": Work(steps=40, tools=200),
    "large arguments": Work(steps=30, argument_chars=20_000),
    "large results": Work(steps=10, result=lambda n: log_text(150_000, n)),
    "long answers": Work(turns=10, answer_chars=20_000),
    "images": Work(steps=20, result=picture),
}


def serve(name: str, pipe: Connection) -> None:
    script = itertools.cycle(WORK[name].replies())
    with Simulator(lambda _request: next(script), keep_requests=False) as simulator:
        pipe.send(simulator.url)
        pipe.recv()


def loop(work: Work, client: anthropic.Anthropic, streams: bool, name: str) -> None:
    messages: list[Any] = []
    request: Any = {"model": MODEL, "max_tokens": 16_000, "tools": work.definitions(), "messages": messages}
    for turn in range(work.turns):
        content: Any = f"Question {turn} of {name}."
        for _ in range(work.steps + 1):
            messages.append({"role": "user", "content": content})
            if streams:
                with client.messages.stream(**request) as stream:
                    reply: Any = stream.get_final_message()
            else:
                reply = client.messages.create(**request)
            messages.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
            content = [
                {"type": "tool_result", "tool_use_id": block.id, "content": work.result(block.input["n"])}
                for block in reply.content
                if block.type == "tool_use"
            ]
        if reply.stop_reason != "end_turn":
            raise RuntimeError(f"The turn stopped with {reply.stop_reason}.")


def turns(work: Work, agent: lw.Agent, interface: str, runner: asyncio.Runner, name: str) -> None:
    async def drain(text: str) -> Any:
        return [event async for event in session.astream(text)][-1]

    session = agent.session(name)
    ways: dict[str, Callable[[str], Any]] = {
        "send": session.send,
        "asend": lambda text: runner.run(session.asend(text)),
        "stream": lambda text: [*session.stream(text)][-1],
        "astream": lambda text: runner.run(drain(text)),
        "reopen": lambda text: agent.session(name).send(text),  # as a web server does, for each request
    }
    for turn in range(work.turns):
        if (outcome := ways[interface](f"Question {turn} of {name}.")).status != "answered":
            raise RuntimeError(f"The turn ended as {outcome.status}: {outcome.error}")


def step_ms(work: Work, interface: str, url: str, profile: cProfile.Profile | None = None) -> float:
    """The least of three sessions, after one that warms up."""
    with (
        tempfile.TemporaryDirectory() as folder,
        asyncio.Runner() as runner,
        closing(lw.Store(f"{folder}/db")) as store,
    ):
        kind: Any = anthropic.AsyncAnthropic if interface in ("asend", "astream") else anthropic.Anthropic
        middleware = [lw.Middleware(store=store)] if interface.startswith("middleware") else []
        client = kind(base_url=url, api_key="dummy", timeout=300, middleware=middleware)
        tools = [
            lw.Tool(**tool, run=lambda arguments, call: work.result(arguments["n"]), read_only=True)
            for tool in work.definitions()
        ]
        agent, seconds = lw.Agent(MODEL, tools=tools, client=client, store=store), list[float]()
        for name in "abcd":
            with profile if profile and seconds else nullcontext():
                start = time.process_time()
                if interface.startswith(("plain", "middleware")):
                    loop(work, client, interface.endswith("stream"), name)
                else:
                    turns(work, agent, interface, runner, name)
                seconds.append(time.process_time() - start)
        if isinstance(client, anthropic.AsyncAnthropic):
            runner.run(client.close())
        return 1000 * min(seconds[1:]) / (work.turns * (work.steps + 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", nargs="+", choices=list(WORK), default=list(WORK))
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--profile", action="store_true", help="also print where Longwatch's time goes")
    options = parser.parse_args()
    profile = cProfile.Profile() if options.profile else None
    print("| Work | Plain, ms a step | Streamed |", " | ".join(options.interfaces), "|")
    print("|---|" + "--:|" * (2 + len(options.interfaces)))
    for name in options.work:
        with serving(serve, name) as (url, _):
            plain = [step_ms(WORK[name], interface, url) for interface in ("plain", "plain-stream")]
            ratios = [
                step_ms(WORK[name], way, url, profile) / plain[way.endswith("stream")] for way in options.interfaces
            ]
        print(f"| {name.capitalize()} |", " | ".join(f"{value:.2f}" for value in plain + ratios), "|", flush=True)
    if profile:
        profile.print_stats("cumulative")


if __name__ == "__main__":
    main()
