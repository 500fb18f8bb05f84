"""The tools' side of each workload, the same code under every contender."""

import json
import os
import signal
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from peers.contenders.job import Backend, Job, RecordedError

LEDGER = "paid.jsonl"
HUGE_BYTES = 2_000_000


def backend_of(job: Job) -> Backend:
    match job.backend:
        case "in_order":
            results = _lines(job.results)  # read one at a time, so that they do not count as memory
            return lambda _name, _arguments: next(results)
        case "recorded":
            return _recorded(job.results)
        case "refund" | "refund_then_die":
            return lambda _name, arguments: _refund(arguments, dies=job.backend == "refund_then_die")
        case "huge":
            line = "order ORD-000017 shipped from Leeds\n"
            return lambda _name, _arguments: line * (HUGE_BYTES // len(line))
        case "hang":
            return lambda _name, _arguments: str(threading.Event().wait())


def _lines(path: str) -> Iterator[Any]:
    with Path(path).open() as file:
        yield from map(json.loads, file)


def _recorded(path: str) -> Backend:
    # By name and arguments, since not every framework tells a tool the id of its call.
    waiting: defaultdict[str, deque[dict[str, Any]]] = defaultdict(deque)
    for row in _lines(path):
        waiting[json.dumps([row["name"], row["input"]], sort_keys=True)].append(row)

    def run(name: str, arguments: dict[str, Any]) -> str:
        row = waiting[json.dumps([name, arguments], sort_keys=True)].popleft()
        if row["is_error"]:
            raise RecordedError(row["text"])
        return str(row["text"])

    return run


def _refund(arguments: dict[str, Any], *, dies: bool) -> str:
    with Path(LEDGER).open("a") as ledger:
        print(json.dumps(arguments), file=ledger)
    if dies:
        os.kill(os.getpid(), signal.SIGKILL)
    return "Paid."
