"""Whether parallel children take the time of one plus their CPU, and what they add to the parent's window.

    uv run python benchmarks/subagents.py [--children 50] [--repeats 3]

Each child reads a source, records a finding and answers. Every reply takes 200 ms. The simulator has its own
process, so that its CPU is not counted. Each figure is from the run with the median time.
"""

import argparse
import asyncio
import json
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import anthropic
from processes import serving

import longwatch as lw
from longwatch.testing import Reply, Request, Simulator, call, calls, count_tokens, say

REPLY_SECONDS = 0.2


@lw.tool(read_only=True)
def read(shop: str) -> lw.Source:
    """Read a shop's annual report."""
    return lw.Source(f"{shop}.md", f"{shop} sold 420 lamps.\n\n" + "The weather was mild that quarter. " * 200)


def answer(request: Request) -> Reply:
    task, step = request.messages[0]["content"][0]["text"], len(request.messages) // 2
    if task.isdigit() and step == 0:
        return calls(*[("dig", {"task": f"shop{n}"}) for n in range(int(task))])
    if task.isdigit():
        results = [json.loads(block["content"]) for block in request.tool_results]
        assert {result["status"] for result in results} == {"found"}
        findings = sum(count_tokens(json.dumps(result["findings"], separators=(",", ":"))) for result in results)
        return say(json.dumps({"window": request.tokens, "findings": findings}))
    if step == 0:
        return call("read", shop=task)
    if step == 1:
        claim, source = f"{task} sold 420 lamps.", request.tool_results[0]["content"][0]["source"]
        return call("record_findings", findings=[{"claim": claim, "source": source, "excerpt": claim}])
    return say("Recorded.")


def serve(pipe: Connection) -> None:
    opening = 0

    def script(request: Request) -> Reply:
        nonlocal opening
        if len(request.messages) == 1 and request.last_user_text.isdigit():
            opening = request.tokens
        return Reply(answer(request).content, delay_seconds=REPLY_SECONDS)

    with Simulator(script, keep_requests=False) as sim:
        pipe.send(sim.url)
        while pipe.recv():
            pipe.send(opening)


def measure(url: str, children: int, asynchronous: bool) -> tuple[float, float, dict[str, Any]]:
    client = (anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic)(base_url=url, api_key="dummy")
    tools = [lw.Subagent("dig", "Research one shop.", tools=[read], max_children=children)]
    with (
        tempfile.TemporaryDirectory() as folder,
        lw.Agent("claude-sonnet-5-6", tools=tools, client=client, store=Path(folder) / "journal.db") as agent,
    ):
        session, task = agent.session(), str(children)
        wall, cpu = time.perf_counter(), time.process_time()
        outcome = asyncio.run(session.asend(task)) if asynchronous else session.send(task)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    assert outcome.text, outcome
    return wall, cpu, json.loads(outcome.text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--children", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    def median(url: str, children: int, asynchronous: bool) -> tuple[float, float, dict[str, Any]]:
        runs = [measure(url, children, asynchronous) for _ in range(options.repeats)]
        return sorted(runs, key=lambda run: run[0])[len(runs) // 2]

    with serving(serve) as (url, pipe):
        for name, asynchronous in (("sync", False), ("async", True)):
            one, _, _ = median(url, 1, asynchronous)
            wall, cpu, tokens = median(url, options.children, asynchronous)
            pipe.send(True)
            growth = tokens["window"] - pipe.recv()
            print(
                f"{name}: one child {one:.2f} s; {options.children} children {wall:.2f} s with {cpu:.2f} s of CPU, "
                f"{wall / (one + cpu):.2f} x (one + CPU), against a target of 1.5. "
                f"The parent's window grew by {growth:,} tokens, for {tokens['findings']:,} tokens of findings."
            )


if __name__ == "__main__":
    main()
