import csv
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "extraction.py"


def test_only_the_weak_field_of_the_weak_type_goes_to_review(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLE, "out"], cwd=tmp_path, capture_output=True, text=True, check=True)
    records = [json.loads(line) for line in (tmp_path / "out/records.jsonl").read_text().splitlines()]
    assert Counter(record["state"] for record in records) == {"valid": 100, "review": 1, "unreadable": 1}
    queue = csv.DictReader((tmp_path / "out/review.csv").read_text().splitlines())
    assert Counter((row["group"], row["field"]) for row in queue) == {("scanned", "total"): 50}
    assert "Accuracy on the reviewed documents" in done.stdout and "scripted" in done.stderr
