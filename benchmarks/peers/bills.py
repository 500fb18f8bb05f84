"""Bill and in-view share on recorded sessions. One `Meter` judges every contender, on the simulator's side."""

import json
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from processes import SPAWN
from step_cost import MODEL

import longwatch as lw
from longwatch.audit import Recording, SessionReport, Totals
from longwatch.audit.bill import Tariff
from longwatch.audit.messages import of_type
from longwatch.audit.meter import Meter
from longwatch.audit.needs import text_of
from longwatch.audit.player import replay_session
from longwatch.audit.report import percent
from longwatch.testing import Reply, Request, Simulator
from peers.contenders.job import Job, Turn
from peers.launch import LONGWATCH, PLAIN, Contender, complete

CONTENDERS = [
    PLAIN,
    LONGWATCH,
    Contender("deepagents, defaults", "langchain", "deep"),
    Contender("pydantic-ai, clear results at 150K", "pydantic", "clear"),
    Contender("pydantic-ai, tiered, as documented", "pydantic", "tiered"),
    Contender("pydantic-ai, tiered, tuned to 60K", "pydantic", "tuned"),
    Contender("pydantic-ai, in-context summary at 60K", "pydantic", "in-context"),
    Contender("LangChain, full summary at 150K", "langchain", "summary=150000"),
    Contender("LangChain, full summary at 50K", "langchain", "summary=50000"),
    Contender("LangChain, context editing, defaults", "langchain", "edit"),
    Contender("headroom, whole history", "headroom", "whole"),
    Contender("headroom, frozen prefix", "headroom", "frozen"),
]
# Room for the longest recorded reply, and below the size at which the SDK insists on streaming.
_MAX_TOKENS = 21_000


def measure(contenders: list[Contender], recordings: list[Recording], jobs: int) -> list[dict[str, Any]]:
    rows = []
    with ProcessPoolExecutor(jobs, mp_context=SPAWN) as pool:
        running = {each: [pool.submit(play, each, recording) for recording in recordings] for each in contenders}
        for contender, futures in running.items():
            rows.append(row_of(contender, [future.result() for future in futures]))
            print(f"bill: {contender.name}", file=sys.stderr)
    return rows


def row_of(contender: Contender, reports: list[SessionReport]) -> dict[str, Any]:
    stops = [f"{report.id}: {report.error}" for report in reports if report.error]
    return {"name": contender.name, "kind": contender.kind, "stops": stops, **Totals.of(reports).to_dict()}


def play(contender: Contender, recording: Recording) -> SessionReport:
    if contender == LONGWATCH:
        return replay_session(recording, MODEL, thinking=False, through="agent", context=lw.Context())
    meter = Meter(recording, Tariff(MODEL))

    def summarize(request: Request) -> Reply:
        reply = meter.summarize(request)
        if contender.variant != "in-context":
            return reply
        return replace(reply, content=[{"type": "text", "text": f"<summary>{reply.content[0]['text']}</summary>"}])

    simulator = Simulator(meter.answer, summarize=summarize, cache_expires=False, keep_requests=False)
    with tempfile.TemporaryDirectory() as name, simulator:
        results = Path(name) / "results.jsonl"
        results.write_text("".join(json.dumps(row) + "\n" for row in _results(recording)))
        prompts = [step.prompt for step in recording.steps if not of_type("tool_result", step.prompt)]
        job = Job(
            simulator.url,
            MODEL,
            recording.tools,
            [Turn("replay", text_of(prompt).strip()) for prompt in prompts],
            "recorded",
            system=recording.system,
            max_tokens=_MAX_TOKENS,
            results=str(results),
        )
        endings = complete(contender, job, Path(name)).endings
    report = meter.read()
    report.rejected = len(simulator.rejected)
    errors = [ending.error for ending in endings if ending.error]
    # A contender that skipped a step or a result would look cheap.
    calls = sum(len(step.calls) for step in recording.steps)
    if report.steps != report.recorded_steps or endings[-1].total_calls != calls:
        errors.append(f"it ran {endings[-1].total_calls} of {calls} calls")
    if errors:
        report.error = f"stopped after {report.steps} of {report.recorded_steps} steps: {errors[0]}"
    return report


def _results(recording: Recording) -> Iterator[dict[str, Any]]:
    prompts = [step.prompt for step in recording.steps[1:]] + [recording.ending]
    for step, prompt in zip(recording.steps, prompts, strict=True):
        found = {result["tool_use_id"]: result for result in of_type("tool_result", prompt)}
        for call in step.calls:
            result = found.get(call["id"], {"type": "tool_result", "content": "(no recorded result)"})
            # Not every peer can take a user's remark in mid-turn, so it follows the step's last result.
            remarks = of_type("text", prompt) if call is step.calls[-1] else []
            text = text_of([result, *remarks]).removeprefix("\n")
            yield {"name": call["name"], "input": call["input"], "text": text, "is_error": "is_error" in result}


def table(rows: list[dict[str, Any]]) -> str:
    lines = ["| Contender | Bill | In view | Missed / needed | Peak tokens | Steps |", "|---|" + "--:|" * 5]
    for row in rows:
        bill = "-" if row["bill"] is None else f"{row['bill']:.3f}"
        lines.append(
            f"| {row['name']} | {bill} | {percent(row['in_view'])} | {row['missed']:,} / {row['needed']:,} "
            f"| {row['peak_tokens']:,} | {row['steps']:,}{', unfinished' if row['stops'] else ''} |"
        )
    stops = [f"- {row['name']}, on {stop}" for row in rows for stop in row["stops"]]
    return "\n".join([*lines, "", *stops]).rstrip()
