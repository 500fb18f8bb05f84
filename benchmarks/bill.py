"""Bill and in-view share on recorded sessions, as a Markdown table. Every figure is simulated.

    uv run python benchmarks/bill.py FOLDER [--recordings coding] [--through agent middleware] [--pause-seconds 0 60]

FOLDER holds NAME.jsonl.gz or NAME.jsonl for each recording. docs/benchmarks.md defines the measures.
"""

import argparse
import itertools
import sys
from collections import defaultdict
from pathlib import Path

from longwatch import LongwatchError
from longwatch.audit import SessionReport, Totals, replay
from longwatch.audit.player import DRIVERS
from longwatch.audit.report import LONG_SESSION_STEPS, percent

MODELS = {"plain": ("claude-sonnet-4-6", False), "thinking": ("claude-sonnet-5-6", True)}
HEADER = (
    "| Recording | Setup | Sessions | Bill | Held-out bill | In view | Held-out in view "
    "| Worst family | Worst session | Folds | Rejected |"
)


def worst_bill(groups: list[list[SessionReport]]) -> float:
    return max(Totals.of(group).bill or 0 for group in groups)


def row(name: str, setup: str, sessions: list[SessionReport], held_out: set[str]) -> str:
    totals, unseen = Totals.of(sessions), Totals.of([session for session in sessions if session.id in held_out])
    families = defaultdict(list)
    for session in sessions:
        families[tuple(session.id.split("-")[:2])].append(session)
    return (
        f"| {name} | {setup} | {totals.sessions:,} | {totals.bill:.3f} | {unseen.bill or 0:.3f} "
        f"| {percent(totals.in_view)} | {percent(unseen.in_view)} | {worst_bill(list(families.values())):.3f} "
        f"| {worst_bill([[session] for session in sessions]):.2f} | {totals.folds:,} | {totals.rejected} |"
    )


def rows_of(name: str, setup: str, sessions: list[SessionReport]) -> list[str]:
    """Tuning looks only at the first of every two long sessions, and of every two others."""
    long = [session for session in sessions if session.recorded_steps >= LONG_SESSION_STEPS]
    short = [session for session in sessions if session.recorded_steps < LONG_SESSION_STEPS]
    held_out = {session.id for session in long[1::2] + short[1::2]}
    groups = {name: sessions, f"{name}, {LONG_SESSION_STEPS}+ steps": long}
    return [row(title, setup, group, held_out) for title, group in groups.items() if Totals.of(group).steps]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recordings", nargs="+", default=["support", "coding", "research"], metavar="NAME")
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--through", nargs="+", choices=list(DRIVERS), default=["agent"])
    parser.add_argument("--pause-seconds", nargs="+", type=float, default=[0, 60, 300], help="median waits for a user")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()

    rows, failures = [], []
    for name in options.recordings:
        plain = options.folder / f"{name}.jsonl"
        path = plain if plain.exists() else options.folder / f"{name}.jsonl.gz"
        for kind, through, pause in itertools.product(options.models, options.through, options.pause_seconds):
            model, thinking = MODELS[kind]
            setup = f"{model}, {through}, pauses of {pause:g} s"
            print(f"{name} on {setup}", file=sys.stderr)
            try:
                report = replay(
                    path, model=model, thinking=thinking, through=through, pause_seconds=pause, jobs=options.jobs
                )
            except LongwatchError as error:
                sys.exit(f"error: {error}")
            rows += rows_of(name, setup, report.sessions)
            failures += [f"{session.id} on {setup}: {session.error}" for session in report.failures]
    print(HEADER, "|---|---|" + "--:|" * 9, *rows, sep="\n")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
