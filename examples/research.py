"""Three subagents research a made-up ferry line. One source is down and two disagree; the report shows both facts.

It needs no key: the model is a script, which records only what it reads in its tool results.
"""

import json
import re
import sys
import tempfile
import time
from pathlib import Path

import longwatch as lw
from longwatch.testing import FakeClock, Reply, Request, Simulator, call, calls, say

FOLDER = Path(__file__).parent / "research_sources"
QUESTION = "How many people ride Harbour Ferries, and how good is the service?"
TASKS = ["Read operator-report.md", "Read city-audit.md", "Read pier-notice.md and the regulator's safety-register"]


@lw.tool(read_only=True)
def read(name: str) -> lw.Source:
    """Read a source by its name."""
    if name == "safety-register":  # stands for a service that is down
        raise ConnectionError("503 Service Unavailable")
    file = {path.name: path for path in FOLDER.iterdir()}[name]
    header = dict(re.findall(r"^(Published|Method): (.+)$", file.read_text("utf-8"), re.MULTILINE))
    return lw.Source.from_file(file, address=name, published=header["Published"], method=header["Method"])


def lead(request: Request) -> Reply:
    if not request.tool_results:
        return calls(*(("reader", {"task": task}) for task in TASKS))
    results = [json.loads(result["content"]) for result in request.tool_results]
    count = sum(len(result.get("findings", [])) for result in results)
    failed = any(result.get("failures") for result in results)
    return say(("The findings are below." if count else "Nothing was found.") + " Not every source answered." * failed)


def reader(request: Request) -> Reply:
    if len(request.messages) == 1:
        return calls(*(("read", {"name": name}) for name in re.findall(r"\w+-[\w.]+", request.last_user_text)))
    shown = [
        block for result in request.tool_results if isinstance(result["content"], list) for block in result["content"]
    ]
    findings = [
        {"claim": match[0], "excerpt": match[0], "source": block["source"], **match.groupdict()}
        for block in shown
        for part in block.get("content", [])
        if (match := re.match(r"(?P<quantity>.+) was (?P<value>.+) in (?P<period>\d{4})\.", part["text"]))
    ]
    return call("record_findings", findings=findings) if findings else say("That is all I found.")


def model(request: Request) -> Reply:
    return (lead if any(tool["name"] == "reader" for tool in request.body["tools"]) else reader)(request)


def main() -> None:
    print("The model is scripted, and the sources are made up. The agent and its checks are real.\n", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder, Simulator(model, clock=FakeClock(time.time())) as sim:
        agent = lw.Agent(
            "claude-sonnet-5-6",
            tools=[lw.Subagent("reader", "Reads sources and records what they say.", tools=[read])],
            client=sim.client(),  # leave this and the clock out to use Claude
            clock=sim.clock,
            store=Path(folder) / "journal.db",
        )
        session = agent.session("ferries")
        session.send(QUESTION)
        print(lw.Report.of(session).to_markdown())


if __name__ == "__main__":
    main()
