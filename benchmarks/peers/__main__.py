"""Longwatch beside its peers: bill and retention, CPU, memory, disk, start-up and faults. All of it is simulated.

    uv run python benchmarks/peers DATA/sessions [--only bill cost faults] [--chart docs/peers.png]

Each peer is installed from PyPI with uv, into its own environment under ~/.cache/longwatch-peers.
docs/peers.md has the method.
"""

import argparse
import json
import os
import sys
from pathlib import Path

sys.path.pop(0)  # Run as a folder, this needs its parent on the path instead.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from longwatch import LongwatchError
from longwatch.audit import Recording, read_recordings
from longwatch.audit.report import LONG_SESSION_STEPS
from peers import bills, chart, costs, faults
from peers.launch import ENVIRONMENTS, Contender, install

PARTS = {"cost": costs.CONTENDERS, "faults": faults.CONTENDERS, "bill": bills.CONTENDERS}


def long_sessions(folder: Path, *, every: bool) -> list[Recording]:
    plain = folder / "coding.jsonl"
    recordings = read_recordings(plain if plain.exists() else folder / "coding.jsonl.gz")
    long = [recording for recording in recordings if len(recording.steps) >= LONG_SESSION_STEPS]
    # Longwatch's defaults were tuned on the other half.
    if chosen := long if every else long[1::2]:
        return chosen
    raise LongwatchError(f"{folder} has too few coding sessions of {LONG_SESSION_STEPS} steps or more.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", help="holds coding.jsonl.gz, which the bill needs")
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS), metavar="PART")
    parser.add_argument("--contenders", nargs="+", default=[""], metavar="TEXT", help="those with this in their name")
    parser.add_argument("--all-sessions", action="store_true", help="also the half that Longwatch was tuned on")
    parser.add_argument("--steps", type=int, nargs="+", default=[10, 500, 5000], help="session lengths for the cost")
    parser.add_argument("--cap-seconds", type=float, default=70, help="of CPU, for each run of the cost")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    parser.add_argument("--chart", type=Path, default=Path(__file__).resolve().parents[2] / "docs" / "peers.png")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    if min(*options.steps, options.jobs, options.cap_seconds) < 1:
        parser.error("--steps, --jobs and --cap-seconds must be 1 or more")
    if "bill" in options.only and not options.folder:
        parser.error("the bill needs the folder of recorded sessions")
    try:
        recordings = long_sessions(options.folder, every=options.all_sessions) if "bill" in options.only else []
    except LongwatchError as error:
        sys.exit(f"error: {error}")

    def wanted(contender: Contender) -> bool:
        return any(text.lower() in contender.name.lower() for text in options.contenders)

    chosen = {part: some for part in options.only if (some := list(filter(wanted, PARTS[part])))}
    if not chosen:
        parser.error("no contender has such a name")
    for kind in ENVIRONMENTS.keys() & {contender.kind for some in chosen.values() for contender in some}:
        install(kind)

    figures = {}
    for part, contenders in chosen.items():
        if part == "cost":
            figures[part] = costs.measure(contenders, options.steps, options.cap_seconds, options.jobs)
            print("## CPU, memory, disk and start-up", costs.table(figures[part]), sep="\n\n", end="\n\n", flush=True)
        elif part == "faults":
            figures[part] = faults.measure(contenders, options.jobs)
            print("## Faults", faults.table(figures[part]), sep="\n\n", end="\n\n", flush=True)
        else:
            figures[part] = bills.measure(contenders, recordings, options.jobs)
            title = f"## Bill and retention, on {len(recordings)} sessions"
            print(title, bills.table(figures[part]), sep="\n\n", end="\n\n", flush=True)
            if contenders == bills.CONTENDERS:
                chart.draw(figures[part], options.chart)
        if options.json:
            options.json.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
