"""CPU for each step, memory, disk and start-up, on the workload of step_cost.py."""

import json
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import step_cost
from processes import serving

from peers.contenders.job import Job, Result, Turn
from peers.launch import DBOS, LANGCHAIN, LONGWATCH, PLAIN, Contender, complete

CONTENDERS = [
    PLAIN,
    LONGWATCH,
    LANGCHAIN,
    Contender("LangChain, SQLite, delta channel", "langchain", "sqlite+delta"),
    # Longwatch's history stays short because it folds, so one peer gets the same help.
    Contender("LangChain, SQLite, delta channel, summary at 50K", "langchain", "sqlite+delta+summary=50000"),
    DBOS,
]
# The first session times start-up, and the second warms up. Neither counts towards a step's CPU.
_UNTIMED = [1, step_cost.WARM_UP_STEPS]


@dataclass(frozen=True)
class Run:
    name: str
    steps: int
    reached: int
    # Why it did not reach `steps`. The other figures are then those of the steps that it did take.
    stop: str | None
    cpu_ms_per_step: float
    peak_memory_mb: float
    # For each session.
    disk_mb: float
    start_up_seconds: float


def measure(contenders: list[Contender], lengths: list[int], cap_seconds: float, jobs: int) -> list[dict[str, Any]]:
    runs: list[Run] = []
    for steps in lengths:
        # Runs that will meet the cap share the cores. The others have the machine to themselves.
        with ThreadPoolExecutor(jobs if steps > step_cost.PLAIN_MAX_STEPS else 1) as pool:
            runs += [each.result() for each in [pool.submit(run, each, steps, cap_seconds) for each in contenders]]
    return [asdict(each) for each in runs]


def run(contender: Contender, steps: int, cap_seconds: float) -> Run:
    print(f"cost: {contender.name}, {steps:,} steps", file=sys.stderr)
    sessions = _UNTIMED + [steps] * max(1, step_cost.MIN_MEASURED_STEPS // steps)
    with tempfile.TemporaryDirectory() as name, serving(step_cost.serve, sessions) as (url, _):
        results = Path(name) / "results.jsonl"
        results.write_text("".join(json.dumps(step_cost.order(number)) + "\n" for number in range(sum(sessions))))
        job = Job(
            url,
            step_cost.MODEL,
            [step_cost.TOOL],
            [Turn(f"s{index}", step_cost.TASK) for index in range(len(sessions))],
            "in_order",
            system=step_cost.SYSTEM,
            cap_cpu_seconds=cap_seconds,
            results=str(results),
        )
        result = complete(contender, job, Path(name))
        disk_bytes = sum(path.stat().st_size for path in Path(name, "store").rglob("*") if path.is_file())
    return run_of(contender.name, steps, result, disk_bytes)


def run_of(name: str, steps: int, result: Result, disk_bytes: int) -> Run:
    untimed, timed = result.endings[: len(_UNTIMED)], result.endings[len(_UNTIMED) :]
    if not timed or any(ending.answer != step_cost.DONE for ending in [*untimed, *timed[:-1]]):
        raise RuntimeError(f"{name} failed before its last session: {[ending.error for ending in result.endings]}")
    last, finished = timed[-1], timed[-1].answer == step_cost.DONE
    # Each step runs the tool once, but for the one that answers.
    reached = last.total_calls - result.endings[-2].total_calls + finished
    if finished and reached != steps:
        raise RuntimeError(f"{name} answered after {reached} steps, not {steps}")
    stop = None if finished else last.error or f"the answer {last.answer!r}"
    if stop and "prompt is too long" in stop:
        stop = "a full window"
    cpu_seconds = last.total_cpu_seconds - untimed[-1].total_cpu_seconds
    cpu_ms = 1000 * cpu_seconds / max(1, steps * (len(timed) - 1) + reached)
    disk_mb = disk_bytes / 1e6 / len(timed)
    return Run(name, steps, reached, stop, cpu_ms, result.peak_memory_mb, disk_mb, untimed[0].total_cpu_seconds)


def table(rows: list[dict[str, Any]]) -> str:
    runs = [Run(**row) for row in rows]
    ours = {each.steps: each for each in runs if each.name == LONGWATCH.name and not each.stop}
    lines = [
        "| Steps | Contender | CPU ms a step | Longwatch over it | Peak MB | Disk MB | Stopped |",
        "|--:|---|--:|--:|--:|--:|---|",
    ]
    for each in runs:
        # Averages over different numbers of steps cannot be compared.
        base = None if each.stop else ours.get(each.steps)
        ratio = f"{base.cpu_ms_per_step / each.cpu_ms_per_step:.3f}" if base else ""
        disk = f"{each.disk_mb:,.2f}" if each.disk_mb else ""
        stop = f"at step {each.reached:,}, by {each.stop}" if each.stop else ""
        lines.append(
            f"| {each.steps:,} | {each.name} | {each.cpu_ms_per_step:.2f} | {ratio} | {each.peak_memory_mb:,.0f} "
            f"| {disk} | {stop} |"
        )
    lines += ["", "| Contender | CPU seconds from launch to the first answer |", "|---|--:|"]
    for name in dict.fromkeys(each.name for each in runs):
        median = statistics.median(each.start_up_seconds for each in runs if each.name == name)
        lines.append(f"| {name} | {median:.2f} |")
    return "\n".join(lines)
