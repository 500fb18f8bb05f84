"""Bill and in-view share on recorded sessions, as a Markdown table. Every figure is simulated.

    uv run python benchmarks/bill.py FOLDER [--recordings support coding research] [--through agent] [--jobs N]

FOLDER holds NAME.jsonl.gz or NAME.jsonl for each recording. docs/benchmarks.md defines the measures.
"""

import argparse
import itertools
import sys
from pathlib import Path

from longwatch import LongwatchError
from longwatch.audit import Totals, replay
from longwatch.audit.player import DRIVERS
from longwatch.audit.report import LONG_SESSION_STEPS

SETUPS = {"Sonnet 4.6": ("claude-sonnet-4-6", False), "Sonnet 5.6, thinking": ("claude-sonnet-5-6", True)}
HEADER = "| Recording | Setup | Sessions | Steps | Bill | In view | Missed / needed | Folds | Peak tokens | Rejected |"


def row(name: str, setup: str, totals: Totals) -> str:
    in_view = "-" if totals.in_view is None else f"{totals.in_view:.2%}"
    return (
        f"| {name} | {setup} | {totals.sessions:,} | {totals.steps:,} | {totals.bill:.3f} | {in_view} "
        f"| {totals.missed:,} / {totals.needed:,} | {totals.folds:,} | {totals.peak_tokens:,} | {totals.rejected} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recordings", nargs="+", default=["support", "coding", "research"], metavar="NAME")
    parser.add_argument("--through", nargs="+", choices=list(DRIVERS), default=list(DRIVERS))
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()

    rows, failures = [], []
    for name in options.recordings:
        plain = options.folder / f"{name}.jsonl"
        path = plain if plain.exists() else options.folder / f"{name}.jsonl.gz"
        for (label, (model, thinking)), through in itertools.product(SETUPS.items(), options.through):
            setup = f"{label}, {through}"
            print(f"{name} on {setup}", file=sys.stderr)
            try:
                report = replay(path, model=model, thinking=thinking, through=through, jobs=options.jobs)
            except LongwatchError as error:
                sys.exit(f"error: {error}")
            groups = {name: report.total, f"{name}, {LONG_SESSION_STEPS}+ steps": report.long}
            rows += [row(title, setup, totals) for title, totals in groups.items() if totals.steps]
            failures += [f"{session.id} on {setup}: {session.error}" for session in report.failures]
    print(HEADER, "|---|---|" + "--:|" * 8, *rows, sep="\n")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
