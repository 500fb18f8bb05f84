"""Calibration error, accuracy and share of approved rows on held-out data, and the time for a million rows.

    uv run python benchmarks/calibration.py confidences.csv

The file has the columns `group`, `field`, `confidence`, `correct` and `source`. Rows with the same group and source
answer one question, so they stay on one side of a split. "Noise" is the error that an exactly right map would show
on as few held-out rows: it is measured on verdicts drawn from the scores themselves.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from longwatch.quality import Calibration, Labels, calibrate
from longwatch.tables import read_rows, write_rows

COLUMNS = ["group", "field", "confidence", "correct", "source"]
TARGET = 0.9
Rows = list[dict[str, str]]


def error(rows: Rows, scores: Sequence[float], verdicts: Sequence[int]) -> float:
    gaps: dict[tuple[str, str, int], float] = defaultdict(float)
    for row, score, correct in zip(rows, scores, verdicts, strict=True):
        gaps[row["group"], row["field"], min(int(score * 10), 9)] += score - correct
    return sum(map(abs, gaps.values())) / len(rows)


def split(rows: Rows, rng: random.Random) -> list[Rows]:
    questions = defaultdict(set)
    for row in rows:
        questions[row["group"]].add(row["source"])
    chosen = {(group, one) for group, ids in questions.items() for one in rng.sample(sorted(ids), len(ids) // 2)}
    return [[row for row in rows if ((row["group"], row["source"]) in chosen) == side] for side in (True, False)]


def fit(rows: Rows, assurance: float) -> Calibration:
    labels = Labels()
    for row in rows:
        labels.add(row["group"], row["field"], float(row["confidence"]), row["correct"] == "1")
    return calibrate(labels, target=TARGET, assurance=assurance)


def decide(calibration: Calibration, rows: Rows) -> list[tuple[Any, str]]:
    return [calibration.decide(row["group"], row["field"], float(row["confidence"])) for row in rows]


def held_out(rows: Rows, seed: int, assurance: float) -> tuple[float, ...]:
    rng = random.Random(seed)
    train, test = split(rows, rng)
    decisions = decide(fit(train, assurance), test)
    scores, verdicts = [score for score, _ in decisions], [int(row["correct"]) for row in test]
    approved = defaultdict(list)
    for row, (_, way), correct in zip(test, decisions, verdicts, strict=True):
        if way == "auto":
            approved[row["group"]].append(correct)
    return (
        error(test, [float(row["confidence"]) for row in test], verdicts),
        error(test, scores, verdicts),
        error(test, scores, [rng.random() < score for score in scores]),
        sum(map(len, approved.values())) / len(test),
        min((sum(some) / len(some) for some in approved.values()), default=float("nan")),
    )


def speed(rows: Rows, count: int) -> None:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        labels, out = Path(folder, "labels.csv"), Path(folder, "cal.json")
        with labels.open("w", encoding="utf-8", newline="") as file:
            write_rows(file, COLUMNS, ([row[name] for name in COLUMNS] for row in rng.choices(rows, k=count)))
        for arguments in (["calibrate", labels, "--out", out], ["route", out, labels]):
            with Path(folder, "output").open("w") as output:
                start = time.perf_counter()
                command = [Path(sys.executable).with_name("longwatch"), *arguments]
                subprocess.run(list(map(str, command)), stdout=output, stderr=output, check=True)
                print(f"{arguments[0]}, {count:,} rows: {time.perf_counter() - start:.1f} s (target: under 10)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--assurance", type=float, default=0.95)
    parser.add_argument("--rows", type=int, default=1_000_000, help="Rows to time, or 0.")
    options = parser.parse_args()
    rows = [row for _, row in read_rows(options.file, COLUMNS)]
    results = [held_out(rows, seed, options.assurance) for seed in range(options.seeds)]
    print(f"{len(rows):,} rows, {options.seeds} splits in half: mean (lowest-highest)")
    names = ["stated error", "calibrated error (target 0.02)", "noise", "approved (target 0.27)", "worst group"]
    for name, values in zip(names, zip(*results, strict=True), strict=True):
        print(f"{name}: {mean(values):.3f} ({min(values):.3f}-{max(values):.3f})")
    print(f"splits in which every group meets {TARGET}: {sum(result[-1] >= TARGET for result in results)}")
    share = mean(way == "auto" for _, way in decide(fit(rows, options.assurance), rows))
    print(f"approved when fitted on all rows (not held out): {share:.3f}")
    if options.rows:
        speed(rows, options.rows)


if __name__ == "__main__":
    main()
