"""Runs the support agent's scenarios on a scripted model, or with --live, chats on your own client."""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

import longwatch as lw
from longwatch.cli import main as longwatch
from longwatch.cli.output import one_line
from longwatch.journal.events import Gated, ToolFinished
from longwatch.testing import Simulator

from .agent import DEFAULT_MODEL, build
from .scenarios import Scenario, scenarios
from .shop import DEFAULT_DATA, Shop, read_actions


def play(scenario: Scenario, folder: Path, data: Path) -> None:
    def say(label: str, text: object) -> None:
        print(f"  {label}: {one_line(str(text))}", flush=True)

    print(f"\n{scenario.name}", flush=True)
    earlier = len(read_actions(folder))
    with Simulator(scenario.model) as simulator:
        agent = build(simulator.client(), folder, data)
        session, seen = agent.session(scenario.name), 0
        for step in scenario.steps:
            if isinstance(step, str):
                say("customer", step)
                outcome = session.send(step)
            else:
                say("staff", step.__name__)
                step(session)
                outcome = session.resume()
            if outcome.error:
                raise lw.LongwatchError(f"{scenario.name} failed: {outcome.error.message}")
            records = list(session.events())
            for _, _, event in records[seen:]:
                if isinstance(event, Gated):
                    say("gate", f"{event.name} {event.verdict}. {event.reason}")
                elif isinstance(event, ToolFinished) and re.search(r'\[redacted:|"matches"', str(event.content)):
                    say("model saw", event.content)
            seen = len(records)
            say("agent", outcome.text)
        for item in session.pending:
            if item.handoff:
                say("handoff", f"{item.handoff.trigger}. {item.handoff.blocked_by or item.handoff.root_cause}")
        agent.close()
        agent.store.close()
    actions = read_actions(folder)[earlier:]
    for action in actions:
        say("shop did", " ".join(str(value) for name, value in action.items() if name != "key"))
    say("outcome", f"{outcome.status}, actions taken: {len(actions)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="a folder with users.json and orders.json")
    parser.add_argument("--live", action="store_true", help="chat with Claude, using your own key")
    parser.add_argument("--model", help=f"with --live, the model to use in place of {DEFAULT_MODEL}")
    options = parser.parse_args()
    if options.model and not options.live:
        parser.error("--model needs --live, since the scenarios run on a scripted model")
    if options.live:
        os.environ["SUPPORT_DATA"] = str(options.data)
        if options.model:
            os.environ["SUPPORT_MODEL"] = options.model
        sys.argv[1:] = ["chat", "examples.support.live:agent"]
        longwatch()
        return
    try:
        with tempfile.TemporaryDirectory(prefix="longwatch-support-") as folder:
            shop = Shop(options.data, Path(folder))
            print(f"A shop with {len(shop.users):,} customers and {len(shop.orders):,} orders.")
            print("The model is scripted, so no key is needed. The agent, its gates and its store are real.")
            for scenario in scenarios(shop):
                play(scenario, Path(folder), options.data)
    except lw.LongwatchError as error:
        raise SystemExit(f"error: {error}") from None
