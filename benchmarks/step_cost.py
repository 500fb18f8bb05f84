"""What a step costs the client: CPU beside the plain SDK loop, store size, memory, and the time to reopen a session.

    uv run python benchmarks/step_cost.py [--steps 10 500 5000] [--drivers plain send ...] [--json]
    uv run python benchmarks/step_cost.py --gates

`plain` and `aplain` are the SDK's sync and async loops, and `middleware` and `amiddleware` are those loops through
`lw.Middleware`. `effects` is `send` with a tool that has effects and no gates, and `gated` adds a key, a limit
with a total and an escalation. `--gates` compares those three at 500 steps. `postgres` is `send` with its store on a
throwaway PostgreSQL server, whose own CPU is not counted.

Each run has a fresh process, and the simulator has another, so that its CPU and memory are not counted.
"""

import argparse
import asyncio
import itertools
import json
import random
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import anthropic
from processes import SPAWN, serving
from rich.console import Console
from rich.table import Column, Table

import longwatch as lw
from longwatch.testing import Reply, Simulator, call, say
from longwatch.testing.servers import PostgresServer

PLAIN = ("plain", "aplain")
MIDDLEWARE = ("middleware", "amiddleware")
LOOPS = (*PLAIN, *MIDDLEWARE)
ASYNC = ("aplain", "amiddleware", "asend", "astream")
DRIVERS = (*LOOPS, "send", "asend", "stream", "astream")
GATE_DRIVERS = ("send", "effects", "gated")
MODEL = "claude-sonnet-4-6"
SYSTEM = "You audit orders for an online shop."
TASK = "Check each order in turn, then report."
DONE = "Every order is checked."
SCHEMA = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
TOOL: Any = {"name": "get_order", "description": "Look up one order.", "input_schema": SCHEMA}
REQUEST: Any = {
    "model": MODEL,
    "max_tokens": 4096,
    "system": SYSTEM,
    "tools": [TOOL],
    "cache_control": {"type": "ephemeral"},
}
RESULT_BYTES = 1500
# The plain loop resends everything, and outgrows a window of a million tokens at about 2,000 steps.
PLAIN_MAX_STEPS = 1500
# Imports, schemas and the connection are paid once a process, and would swamp a run of 10 steps.
WARM_UP_STEPS = 5
# Short sessions are repeated up to this many steps in all, to rise above the clock's noise.
MIN_MEASURED_STEPS = 200

PRODUCTS = ["desk lamp", "water bottle", "wool blanket", "keyboard", "backpack", "tea kettle", "yoga mat", "headphones"]
CITIES = ["Leeds", "Austin", "Lyon", "Osaka", "Porto", "Denver", "Tartu", "Perth"]
NOTES = [
    "Left with a neighbour.",
    "The customer asked for gift wrap.",
    "Held at the depot over the weekend.",
    "Address corrected by phone.",
    "Packed in two boxes.",
    "Signature required on delivery.",
]


@dataclass(frozen=True)
class Run:
    driver: str
    steps: int
    cpu_ms_per_step: float
    peak_memory_mb: float
    store_over_content: float | None = None
    reopen_ms: float | None = None


def order(number: int) -> str:
    """About 1.5 KB of JSON, with identifiers and amounts that differ from order to order."""
    rng = random.Random(number)
    items: list[dict[str, Any]] = []
    record = {
        "order_id": f"ORD-{number:06}",
        "customer": {"id": f"cus_{rng.getrandbits(40):010x}", "city": rng.choice(CITIES)},
        "placed_at": f"2026-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}T{rng.randint(0, 23):02}:15:00Z",
        "status": rng.choice(["packed", "shipped", "delivered", "returned"]),
        "tracking": f"1Z{rng.getrandbits(48):012X}",
        "items": items,
    }
    while len(text := json.dumps(record)) < RESULT_BYTES - 60:
        items.append(
            {
                "sku": f"SKU-{rng.randint(10000, 99999)}",
                "name": rng.choice(PRODUCTS),
                "quantity": rng.randint(1, 4),
                "price": rng.randint(300, 20000) / 100,
                "note": rng.choice(NOTES),
            }
        )
    return text


class Orders:
    """The tool. It keeps no results, which would count as memory, and times itself, so its CPU can be left out."""

    def __init__(self) -> None:
        self.cpu_seconds = 0.0
        self.content_bytes = 0
        self.calls = 0

    def get(self, arguments: Any, _call: object = None) -> str:
        start = time.thread_time()
        result = order(arguments["number"])
        self.calls += 1
        self.content_bytes += len(result) + len(json.dumps(arguments))
        self.cpu_seconds += time.thread_time() - start
        return result


def serve(sessions: list[int], pipe: Connection) -> None:
    def replies() -> Iterator[Reply]:
        numbers = itertools.count()  # never the same twice, which a key would answer without running the tool
        for steps in sessions:
            yield from (call("get_order", number=next(numbers)) for _ in range(steps - 1))
            yield say(DONE)

    script = replies()
    with Simulator(lambda _request: next(script), keep_requests=False) as simulator:
        pipe.send(simulator.url)
        pipe.recv()


def take_reply(reply: Any, messages: list[Any], orders: Orders) -> str | None:
    """The answer, or None once the reply's calls have been run and added to the messages."""
    if reply.stop_reason != "tool_use":
        return "".join(block.text for block in reply.content if block.type == "text")
    # Dicts, since the SDK serialises its own response objects more slowly: the baseline gets its best form.
    messages.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": orders.get(block.input)}
        for block in reply.content
        if block.type == "tool_use"
    ]
    messages.append({"role": "user", "content": results})
    return None


def plain_loop(client: anthropic.Anthropic, orders: Orders) -> str:
    messages: list[Any] = [{"role": "user", "content": TASK}]
    while True:
        reply = client.messages.create(**REQUEST, messages=messages)
        if (answer := take_reply(reply, messages, orders)) is not None:
            return answer


async def aplain_loop(client: anthropic.AsyncAnthropic, orders: Orders) -> str:
    messages: list[Any] = [{"role": "user", "content": TASK}]
    while True:
        reply = await client.messages.create(**REQUEST, messages=messages)
        if (answer := take_reply(reply, messages, orders)) is not None:
            return answer


def make_client(driver: str, url: str, **options: Any) -> Any:
    kind = anthropic.AsyncAnthropic if driver in ASYNC else anthropic.Anthropic
    return kind(base_url=url, api_key="dummy", **options)


def make_agent(driver: str, url: str, store: Path | str, orders: Orders, steps: int) -> lw.Agent:
    gated = driver == "gated"
    gates: dict[str, Any] = {"key": ["number"], "limit": lw.Limit("number", total=10**15)} if gated else {}
    return lw.Agent(
        model=MODEL,
        system=SYSTEM,
        tools=[lw.Tool(**TOOL, run=orders.get, read_only=driver not in ("effects", "gated"), **gates)],
        escalation=lw.Escalation() if gated else None,
        client=make_client(driver, url),
        store=store,
        max_steps=max(steps, WARM_UP_STEPS) + 1,
    )


def agent_turn(driver: str, session: Any, runner: asyncio.Runner) -> str | None:
    async def drain() -> Any:
        async for event in session.astream(TASK):
            last = event
        return last

    match driver:
        case "send" | "effects" | "gated" | "postgres":
            outcome = session.send(TASK)
        case "asend":
            outcome = runner.run(session.asend(TASK))
        case "stream":
            for event in session.stream(TASK):
                outcome = event
        case _:
            outcome = runner.run(drain())
    return str(outcome.text or outcome.error)


def measure(driver: str, sessions: list[int], url: str, database: str | None) -> Run:
    """Run the sessions in turn. The first is the warm-up, and is not timed."""
    orders, steps = Orders(), sessions[-1]
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        store = database or Path(folder) / "journal.db"
        middleware = lw.Middleware(store=store) if driver in MIDDLEWARE else None
        client = make_client(driver, url, **({"middleware": [middleware]} if middleware else {}))
        agent = None if driver in LOOPS else make_agent(driver, url, store, orders, steps)
        marks = []
        for index in range(len(sessions)):
            if agent:
                answer: str | None = agent_turn(driver, agent.session(f"s{index}"), runner)
            else:
                answer = runner.run(aplain_loop(client, orders)) if driver in ASYNC else plain_loop(client, orders)
            if answer != DONE:
                raise RuntimeError(f"{driver} did not finish {steps} steps: {answer}")
            marks.append(time.process_time() - orders.cpu_seconds)
        if orders.calls != (wanted := sum(sessions) - len(sessions)):
            raise RuntimeError(f"{driver} ran the tool {orders.calls} times, not {wanted}")
        cpu_ms = 1000 * (marks[-1] - marks[0]) / sum(sessions[1:])
        memory_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        owner = agent or (middleware.store if middleware else None)
        if owner is None:
            return Run(driver, steps, cpu_ms, memory_mb)
        owner.close()
        store_bytes = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
        if agent is None:
            return Run(driver, steps, cpu_ms, memory_mb, store_bytes / orders.content_bytes)
        with closing(make_agent(driver, url, store, orders, steps)) as reopened:
            start = time.perf_counter()
            found = reopened.session("s1").steps
            reopen_ms = 1000 * (time.perf_counter() - start)
        if found != steps:
            raise RuntimeError(f"the reopened session has {found} steps, not {steps}")
        return Run(driver, steps, cpu_ms, memory_mb, store_bytes / orders.content_bytes or None, reopen_ms)


def run(driver: str, steps: int) -> Run:
    print(f"{driver}, {steps:,} steps", file=sys.stderr)
    sessions = [WARM_UP_STEPS] + [steps] * max(1, MIN_MEASURED_STEPS // steps)
    with (
        PostgresServer() if driver == "postgres" else nullcontext() as server,
        serving(serve, sessions) as (url, _),
        ProcessPoolExecutor(1, mp_context=SPAWN) as pool,
    ):
        return pool.submit(measure, driver, sessions, url, server.url if server else None).result()


def ratio(value: float, base: Run | None, field: str = "cpu_ms_per_step") -> str:
    return f"{value / getattr(base, field):.2f}" if base else "-"


def print_gates(runs: list[Run]) -> None:
    found = {(run.driver, run.steps): run for run in runs}
    names = {"send": "read-only", "effects": "effects, no gates", "gated": "effects, key, limit, escalation"}
    headers = ["Steps", "CPU ms a step", "/ read-only", "/ no gates"]
    table = Table("Tool", *(Column(header, justify="right") for header in headers), box=None)
    for run in runs:
        ratios = [ratio(run.cpu_ms_per_step, found.get((base, run.steps))) for base in ("send", "effects")]
        table.add_row(names[run.driver], f"{run.steps:,}", f"{run.cpu_ms_per_step:.2f}", *ratios)
    Console(width=120).print(table)


def print_table(runs: list[Run]) -> None:
    found = {(run.driver, run.steps): run for run in runs}
    headers = [
        "Steps",
        "CPU ms a step",
        "/ plain",
        "/ aplain",
        "/ 500 steps",
        "Peak MB",
        "/ 500 steps",
        "Store / content",
    ]
    table = Table("Driver", *(Column(header, justify="right") for header in [*headers, "Reopen ms"]), box=None)
    for run in runs:
        plain, at_500 = found.get(("plain", run.steps)), found.get((run.driver, 500))
        table.add_row(
            run.driver,
            f"{run.steps:,}",
            f"{run.cpu_ms_per_step:.2f}",
            ratio(run.cpu_ms_per_step, plain),
            ratio(run.cpu_ms_per_step, found.get(("aplain", run.steps)) if run.driver in ASYNC else None),
            ratio(run.cpu_ms_per_step, at_500),
            f"{run.peak_memory_mb:.0f}",
            ratio(run.peak_memory_mb, at_500, "peak_memory_mb"),
            "-" if run.store_over_content is None else f"{run.store_over_content:.2f}",
            "-" if run.reopen_ms is None else f"{run.reopen_ms:.0f}",
        )
    Console(width=120).print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--steps", type=int, nargs="+", help="session lengths; default 10 500 5000, or 500 with --gates"
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--drivers", nargs="+", choices=[*DRIVERS, "effects", "gated", "postgres"], default=DRIVERS)
    which.add_argument("--gates", action="store_true", help="measure what gates add")
    parser.add_argument("--repeats", type=int, default=1, help="report the median of this many runs")
    parser.add_argument("--json", action="store_true", help="print the runs as JSON")
    options = parser.parse_args()
    options.steps = options.steps or ([500] if options.gates else [10, 500, 5000])
    if min(options.steps) < 1:
        parser.error("--steps must be 1 or more")
    wanted = [
        (driver, steps)
        for steps in options.steps
        for driver in (GATE_DRIVERS if options.gates else options.drivers)
        if driver not in LOOPS or steps <= PLAIN_MAX_STEPS
    ]
    # In rounds, so that a busy spell on the machine falls on every driver alike.
    rounds = [[run(driver, steps) for driver, steps in wanted] for _ in range(max(1, options.repeats))]
    runs = [sorted(same, key=lambda run: run.cpu_ms_per_step)[len(same) // 2] for same in zip(*rounds, strict=True)]
    if options.json:
        print(json.dumps([asdict(run) for run in runs], indent=2))
    elif options.gates:
        print_gates(runs)
    else:
        print_table(runs)


if __name__ == "__main__":
    main()
