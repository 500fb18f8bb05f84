"""What each durable contender does about six faults under default settings. Every verdict is read from a run."""

import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from longwatch.testing import Fault, Request, Simulator, call
from peers.contenders.backends import LEDGER
from peers.contenders.job import Ending, Job, Result, Turn
from peers.launch import DBOS, LANGCHAIN, LONGWATCH, Contender, complete, launch

CONTENDERS = [LONGWATCH, LANGCHAIN, DBOS]
# Its window is 200,000 tokens, which 2 MB overflows.
MODEL = "claude-haiku-4-5"
ANSWER = "The refund of 300 is on its way, and should reach your card within five working days."
OUTAGE_SECONDS = 20
HANG_SECONDS = 60
_FIELDS = {"order_id": {"type": "string"}, "amount": {"type": "number"}, "note": {"type": "string"}}
_TOOL = {"name": "refund", "description": "Refund an order.", "input_schema": {"type": "object", "properties": _FIELDS}}
_REFUND = call("refund", order_id="A-17", amount=300)
_ASK = Turn("case", "Refund order A-17.")


def _job(simulator: Simulator, **changes: Any) -> Job:
    return replace(Job(simulator.url, MODEL, [_TOOL], [_ASK], "refund", read_only=False, cap_seconds=90), **changes)


def _payments(folder: Path) -> int:
    return len((folder / LEDGER).read_text().splitlines()) if (folder / LEDGER).exists() else 0


def _ended(ending: Ending) -> str:
    if ending.error:
        return f"raises `{ending.error.partition(':')[0]}`"
    return "answers" if ending.answer == ANSWER else "gives no whole answer"


def killed(contender: Contender, folder: Path) -> str:
    with Simulator([_REFUND, ANSWER]) as simulator:
        if launch(contender, _job(simulator, backend="refund_then_die"), folder) is not None:
            raise RuntimeError(f"{contender.name} never ran the refund")
        result = complete(contender, _job(simulator, turns=[Turn(_ASK.session, None)]), folder)
    return judge_payments(_payments(folder), result)


def judge_payments(payments: int, result: Result) -> str:
    times = {1: "once", 2: "twice"}.get(payments, f"{payments} times")
    return f"pays {times}, then {_ended(result.endings[-1])}"


def cut_call(contender: Contender, folder: Path, *, stream: bool = False) -> str:
    long = call("refund", order_id="A-17", amount=300, note="Charged twice. " * 2000)
    with Simulator([long, ANSWER]) as simulator:
        result = complete(contender, _job(simulator, stream=stream), folder)
    return f"{'runs it' if _payments(folder) else 'does not run it'}, then {_ended(result.endings[-1])}"


def cut_stream(contender: Contender, folder: Path) -> str:
    with Simulator([Fault.early_close(ANSWER), ANSWER]) as simulator:
        result = complete(contender, _job(simulator, stream=True), folder)
    if not simulator.attempts[0].stream:
        raise RuntimeError(f"{contender.name} did not stream")
    return judge_stream(result)


def judge_stream(result: Result) -> str:
    ending = result.endings[-1]
    if ending.answer == ANSWER:
        return "asks again, and answers in full"
    return "gives part of the answer as a success" if ending.answer and ending.answer in ANSWER else _ended(ending)


def huge_result(contender: Contender, folder: Path) -> str:
    turns = [_ASK, Turn(_ASK.session, "Are you there?")]
    with Simulator([_REFUND, ANSWER, ANSWER]) as simulator:
        result = complete(contender, _job(simulator, backend="huge", turns=turns), folder)
    return judge_turns(result)


def judge_turns(result: Result) -> str:
    first, second = (ending.answer == ANSWER for ending in result.endings)
    if first:
        return "answers, and the next turn " + ("too" if second else "fails")
    return "the turn fails, " + ("but the next works" if second else "and so does the next")


def outage(contender: Contender, folder: Path) -> str:
    began: list[float] = []

    def overloaded(_request: Request) -> Fault | str:
        began.append(time.monotonic())
        return Fault.overloaded() if began[-1] - began[0] < OUTAGE_SECONDS else ANSWER

    with Simulator(overloaded) as simulator:
        result = complete(contender, _job(simulator), folder)
    return judge_wait(result)


def hung_tool(contender: Contender, folder: Path) -> str:
    with Simulator([_REFUND, ANSWER]) as simulator:
        return judge_wait(complete(contender, _job(simulator, backend="hang", cap_seconds=HANG_SECONDS), folder))


def judge_wait(result: Result) -> str:
    ending = result.endings[-1]
    verdict = "still blocked" if result.capped else "gives up" if ending.error else _ended(ending)
    return f"{verdict} after {ending.seconds:.0f} s"


FAULTS: dict[str, Callable[[Contender, Path], str]] = {
    "A tool hangs": hung_tool,
    f"529 for {OUTAGE_SECONDS} s": outage,
    "Killed just after a refund, then resumed": killed,
    "`max_tokens` inside a tool call": cut_call,
    "The same, streaming": lambda contender, folder: cut_call(contender, folder, stream=True),
    "A stream ends without `message_stop`": cut_stream,
    "A 2 MB tool result": huge_result,
}


def measure(contenders: list[Contender], jobs: int) -> list[dict[str, Any]]:
    def run(fault: str, contender: Contender) -> str:
        print(f"fault: {fault}, {contender.name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            return FAULTS[fault](contender, Path(folder))

    # The runs of the first fault only wait, so they get threads of their own.
    with ThreadPoolExecutor(jobs + len(contenders)) as pool:
        running = {fault: {each.name: pool.submit(run, fault, each) for each in contenders} for fault in FAULTS}
    return [{"Fault": fault} | {name: run.result() for name, run in runs.items()} for fault, runs in running.items()]


def table(rows: list[dict[str, Any]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
