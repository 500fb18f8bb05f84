"""Recall and false alarms of `asks_for_human`, beside a plain keyword list.

    uv run python benchmarks/detector.py human_requests.csv

The file has the columns `text` and `label` (1 for a request). A hash of the text splits it in two. The rules were
written from the development half, so quote the held-out half.
"""

import argparse
import csv
import hashlib
import re
from collections.abc import Callable
from pathlib import Path

from longwatch.escalation.detector import asks_for_human

KEYWORDS = re.compile(r"\b(human|agent|person|representative|operator|manager|supervisor)\b", re.IGNORECASE)


def halves(path: Path) -> dict[str, list[tuple[str, bool]]]:
    split: dict[str, list[tuple[str, bool]]] = {"development": [], "held-out": []}
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            odd = hashlib.sha256(row["text"].encode()).digest()[0] % 2
            split["held-out" if odd else "development"].append((row["text"], row["label"] == "1"))
    return split


def flagged(detect: Callable[[str], object], rows: list[tuple[str, bool]], label: bool) -> tuple[int, int]:
    """How many rows with this label are flagged, and how many there are."""
    texts = [text for text, wanted in rows if wanted == label]
    return sum(bool(detect(text)) for text in texts), len(texts)


def share(count: int, total: int) -> str:
    return f"{count}/{total} ({count / total:.2%})" if total else "no rows"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("csv", type=Path)
    print_row = "{:<13}{:<16}{:<20}{}".format
    split = halves(parser.parse_args().csv)
    print(print_row("half", "detector", "recall", "false alarms"))
    for half, rows in split.items():
        for name, detect in (("asks_for_human", asks_for_human), ("keywords", KEYWORDS.search)):
            print(print_row(half, name, share(*flagged(detect, rows, True)), share(*flagged(detect, rows, False))))


if __name__ == "__main__":
    main()
