"""Time and peak memory of `longwatch audit`, with default settings, on generated files.

    uv run python benchmarks/audit_speed.py [--megabytes 100] [--shapes sessions log]

`sessions` has one conversation of 5 to 300 steps a line. `log` has one request a line, from conversations of 5 to 60
steps, eight at a time. Memory is that of the largest process.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from step_cost import REQUEST, SYSTEM, TASK, TOOL, order


def history(numbers: Iterator[int], steps: int) -> list[Any]:
    messages: list[Any] = [{"role": "user", "content": f"{TASK} This is batch {next(numbers)}."}]
    for number in itertools.islice(numbers, steps):
        text = {"type": "text", "text": f"Checked ORD-{number - 1:06}."}
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": TOOL["name"], "input": {"number": number}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": order(number)}
        messages += [{"role": "assistant", "content": [text, call]}, {"role": "user", "content": [result]}]
    return messages


def sessions() -> Iterator[Any]:
    rng, numbers = random.Random(0), itertools.count()
    while True:
        yield {"system": SYSTEM, "tools": [TOOL], "messages": history(numbers, rng.randint(5, 300))}


def log() -> Iterator[Any]:
    rng, numbers = random.Random(0), itertools.count()
    while True:
        running = [history(numbers, rng.randint(5, 60)) for _ in range(8)]
        for end in range(1, max(map(len, running)), 2):
            for messages in running:
                if end < len(messages):
                    yield {"request": {**REQUEST, "messages": messages[:end]}, "response": messages[end]}


SHAPES = {"sessions": sessions, "log": log}


def measure(shape: str, megabytes: float) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"{shape}.jsonl"
        with path.open("wb") as file:
            values = SHAPES[shape]()
            while file.tell() < megabytes * 1e6:
                file.write(json.dumps(next(values)).encode() + b"\n")
        command = [sys.executable, "-m", "longwatch.cli", "audit", path, "--json", "--html", f"{path}.html"]
        with open(f"{path}.out", "w+") as out:
            start = time.perf_counter()
            _, status, used = os.wait4(subprocess.Popen(list(map(str, command)), stdout=out).pid, 0)
            seconds = time.perf_counter() - start
            if status:
                sys.exit(f"error: the audit of {shape} failed")
            out.seek(0)
            report = json.load(out)
    found = report["longwatch"]
    if found["failures"]:
        sys.exit("\n".join(found["failures"]))
    peak_mb = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return (
        f"| {shape} | {megabytes:g} | {seconds:.1f} | {used.ru_utime + used.ru_stime:.1f} | {peak_mb:.0f} "
        f"| {report['estimated']['requests']:,} | {found['steps']:,} | {found['bill']:.3f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--shapes", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    options = parser.parse_args()
    print("| File | MB | Seconds | CPU seconds | Peak MB | Requests | Replayed | Bill |\n|---|" + "--:|" * 7)
    for shape in options.shapes:
        print(measure(shape, options.megabytes), flush=True)


if __name__ == "__main__":
    main()
