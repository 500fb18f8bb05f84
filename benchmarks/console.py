"""How the console's pages and `stats` scale, from 1,000 sessions to 100,000 sessions and 5 million events.

    uv run python benchmarks/console.py [--sessions 100000]

A real agent runs a few cases on the simulator. Their events are then appended again under new ids, over 30 days,
through the store's own commit. Both stores also hold one session of 5,000 steps.
"""

import argparse
import itertools
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from fastapi.testclient import TestClient
from rich.console import Console
from rich.table import Column, Table
from step_cost import order

import longwatch as lw
from longwatch.console import create_app
from longwatch.journal import events as ev
from longwatch.journal.store import Lease
from longwatch.testing import Reply, Request, Simulator, call, say

TOKEN = "a token for the benchmark"
LONG_STEPS = 5_000
ENDINGS = {"thanks": 85, "refund 900": 5, "policy gifts": 5, "I want to speak to a human.": 5}
OPEN_SHARE = 0.2  # of the items, which is a badly neglected inbox
PAGES = [
    "/",
    "/?closed=true",
    "/sessions",
    "/overview?period=7d",
    "/overview?period=30d",
    "/review",
    "/session?id=long",
    "/api/session/timeline?id=long",
    "/api/session/window?id=long",
    "/api/session/facts?id=long",
]


@lw.tool(read_only=True, pin=["order_id", "status"])
def get_order(number: int) -> str:
    """Look up an order."""
    return order(number)


@lw.tool(limit=lw.Limit("amount", per_call=100))
def refund(amount: int) -> str:
    """Refund."""
    return "Paid."


def case_model(request: Request) -> Reply | str:
    if request.tool_results:
        return "Done."
    verb, _, rest = request.messages[-1]["content"][-1]["text"].partition(" ")
    if verb == "policy":
        return call("check_policy", topic=rest)
    if verb in ("order", "refund"):
        return call("get_order", number=int(rest)) if verb == "order" else call("refund", amount=int(rest))
    return "You are welcome."


def record_cases(store: lw.Store) -> dict[str, list[list[ev.Record]]]:
    cases: dict[str, list[list[ev.Record]]] = {ending: [] for ending in ENDINGS}
    escalation = lw.Escalation(policy=lambda topic: None, narrative_seconds=0)
    with Simulator(case_model, keep_requests=False) as simulator:
        for model, version, ending in itertools.product(("claude-sonnet-5-6", "claude-haiku-5-5"), "12", ENDINGS):
            options: dict[str, Any] = {"escalation": escalation, "prompt_version": f"v{version}", "store": store}
            session = lw.Agent(model, tools=[get_order, refund], client=simulator.client(), **options).session()
            for message in (*(f"order {n}" for n in range(6)), "refund 20", ending):
                session.send(message)
            cases[ending].append(list(session.events()))
    return cases


def record_long_session(store: lw.Store) -> None:
    script = itertools.chain((call("get_order", number=n) for n in range(LONG_STEPS - 1)), [say("Done.")])
    with Simulator(lambda request: next(script), keep_requests=False) as simulator:
        client = simulator.client()
        session = lw.Agent("claude-sonnet-5-6", tools=[get_order], client=client, store=store, max_steps=LONG_STEPS)
        session.session("long").send("Check every order.")


def fill(store: lw.Store, cases: dict[str, list[list[ev.Record]]], sessions: int) -> int:
    rng, now, events = random.Random(7), time.time(), 0
    for page in range(0, sessions, 500):
        with store.db.transaction():
            for n in range(page, min(sessions, page + 500)):
                [ending] = rng.choices(list(ENDINGS), list(ENDINGS.values()))
                id, at, records = f"case-{n}", now - 30 * 86_400 * (1 - n / sessions) - 3_600, []
                for seq, _, event in rng.choice(cases[ending]):
                    at += rng.lognormvariate(-1, 1)
                    if isinstance(event, ev.Opened):
                        fields = {"id": f"{n:016x}", "session_id": id, "created_at": at, "deadline": now + 86_400}
                        event = ev.Opened(item := msgspec.structs.replace(event.item, **fields))
                    records.append(ev.Record(seq, at, event))
                store.create_owned(id, None, at, None)
                store.append(Lease(id, store.head(id)[0], 1, lambda: None), records, "answered", ev.Spend(), [], None)
                events += len(records)
                if ending != "thanks" and rng.random() > OPEN_SHARE:
                    decide = lw.Inbox(store).hand_back if item.handoff else lw.Inbox(store).deny
                    decide(item.id, by="staff")
    return events


def milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        work()
        times.append(1_000 * (time.perf_counter() - start))
    return statistics.median(times)


def measure(store: lw.Store) -> dict[str, float]:
    found = {}
    headers = {"authorization": f"Bearer {TOKEN}"}
    with TestClient(create_app(store, user="staff", token=TOKEN), "http://127.0.0.1", headers=headers) as client:
        for page in PAGES:
            found[page] = milliseconds(lambda: client.get(page).raise_for_status())  # noqa: B023
    found["lw.stats, 30 days"] = milliseconds(lambda: lw.stats(store, time.time() - 30 * 86_400))
    command = [sys.executable, "-m", "longwatch.cli", "stats", "--since", "30d", "--store", store.db.name]
    found["longwatch stats --since 30d"] = milliseconds(
        lambda: subprocess.run(command, check=True, capture_output=True)
    )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sessions", type=int, default=100_000)
    sizes, results = (1_000, parser.parse_args().sessions), []
    with tempfile.TemporaryDirectory() as folder:
        cases = record_cases(lw.Store(Path(folder) / "cases.db"))
        for n, size in enumerate(sizes):
            store = lw.Store(Path(folder) / f"{n}.db")
            record_long_session(store)
            print(f"{size:,} sessions, {fill(store, cases, size):,} events", file=sys.stderr)
            results.append(measure(store))
    heads = [*(f"ms, {size:,}" for size in sizes), "Ratio"]
    table = Table("Page", *(Column(head, justify="right") for head in heads), box=None)
    for page, small in results[0].items():
        table.add_row(page, f"{small:.0f}", f"{results[1][page]:.0f}", f"{results[1][page] / small:.1f}")
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
