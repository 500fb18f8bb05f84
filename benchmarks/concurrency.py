"""Many async sessions at once in one process: peak memory, open files and wall time, on each kind of store.

    uv run python benchmarks/concurrency.py [--sessions 1000] [--stores sqlite postgres] [--open-files 1024]

Each session looks up an order, refunds it, looks it up again and answers. The model is slow, so that all of them are in
flight together, and it counts how many were. It runs in another process, whose CPU and memory are not counted.
"""

import argparse
import asyncio
import collections
import contextlib
import json
import os
import resource
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import anthropic
from processes import SPAWN, serving
from step_cost import order

import longwatch as lw
from longwatch.testing import Reply, Request, Simulator, call, say
from longwatch.testing.servers import PostgresServer

MOST_MEGABYTES = 1_000


def allow_open_files(wanted: int | None) -> None:
    """With None, as many as the system lets a process ask for."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted or min(hard, 65_536), hard))


def serve(reply_seconds: float, pipe: Connection) -> None:
    allow_open_files(None)
    waiting: set[int] = set()
    counts = []

    def model(request: Request) -> Reply:
        number = int(request.messages[0]["content"][-1]["text"].split()[-1])
        look = call("get_order", number=number)
        script = [look, call("refund", number=number, amount=20), look, say(f"Refunded {number}")]
        waiting.add(number)
        counts.append(len(waiting))
        time.sleep(reply_seconds)
        waiting.discard(number)
        return script[len(request.messages) // 2]

    with Simulator(model, keep_requests=False) as simulator:
        pipe.send(simulator.url)
        pipe.recv()
        pipe.send(max(counts, default=0))


async def run_sessions(url: str, store: str, sessions: int) -> dict[str, Any]:
    refunded: list[int] = []

    @lw.tool(read_only=True)
    async def get_order(number: int) -> str:
        """Look up one order."""
        return order(number)

    @lw.tool(key=["number"], limit=lw.Limit("amount", total=500))
    async def refund(number: int, amount: int) -> str:
        """Refund an order."""
        await asyncio.sleep(0.05)
        refunded.append(number)
        return "Refunded."

    async def converse(number: int) -> str:
        try:
            outcome = await agent.session(f"case-{number}").asend(f"Refund order {number}")
        except Exception as error:
            return f"raised {type(error).__name__}: {error}"[:200]
        return "answered" if outcome.text == f"Refunded {number}" else f"{outcome.status}: {outcome.error}"[:200]

    async with anthropic.AsyncAnthropic(base_url=url, api_key="simulated-key") as client:
        agent = lw.Agent("claude-sonnet-5-6", tools=[get_order, refund], client=client, store=store)
        began, cpu = time.monotonic(), time.process_time()
        everyone = asyncio.gather(*map(converse, range(sessions)))
        files = threads = 0
        while not (await asyncio.wait([everyone], timeout=0.5))[0]:
            threads = max(threads, threading.active_count())
            with contextlib.suppress(OSError):  # looking takes a descriptor too
                files = max(files, len(os.listdir("/dev/fd")))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1_024)
    return {
        "outcomes": dict(collections.Counter(everyone.result()).most_common(5)),
        "each_refunded_once": sorted(refunded) == list(range(sessions)),
        "seconds": round(time.monotonic() - began, 1),
        "cpu_seconds": round(time.process_time() - cpu, 1),
        "peak_mb": round(peak / 1e6),
        "open_files": files,
        "threads": threads,
    }


def in_fresh_process(url: str, store: str, sessions: int, open_files: int | None) -> dict[str, Any]:
    allow_open_files(open_files)
    return asyncio.run(run_sessions(url, store, sessions))


def measure(store: str, sessions: int, reply_seconds: float, open_files: int | None = None) -> dict[str, Any]:
    with serving(serve, reply_seconds) as (url, pipe):
        with ProcessPoolExecutor(1, SPAWN) as pool:
            result = pool.submit(in_fresh_process, url, store, sessions, open_files).result()
        pipe.send("stop")
        return result | {"most_requests_at_once": pipe.recv()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sessions", type=int, default=1_000)
    parser.add_argument("--stores", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument("--reply-seconds", type=float, default=10)
    parser.add_argument("--open-files", type=int, help="the process's limit (default: the most it may ask for)")
    options = parser.parse_args()
    passed = True
    for kind in options.stores:
        with contextlib.ExitStack() as stack:
            if kind == "postgres":
                store = stack.enter_context(PostgresServer()).url
            else:
                store = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "journal.db")
            result = measure(store, options.sessions, options.reply_seconds, options.open_files)
        print(json.dumps({"store": kind, **result}), flush=True)
        passed &= result["outcomes"] == {"answered": options.sessions} and result["each_refunded_once"]
        passed &= result["peak_mb"] < MOST_MEGABYTES
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
