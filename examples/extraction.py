"""From a folder of documents to validated records, a review queue and an accuracy report.

    uv run python examples/extraction.py [FOLDER]

It needs no key. It makes up its documents, and so knows their true values, which stand in for reviewers' verdicts.
The model is a script that reads what it is sent. It is overconfident, and the scans have misprints that fool it.
"""

import json
import random
import re
import sys
import tempfile
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import pydantic

import longwatch as lw
from longwatch import quality
from longwatch.testing import Request, Simulator

MISPRINT_RATES = {"typed": 0.0, "scanned": 0.3}
LABELS = {"number": "Invoice", "issued": "Date", "total": "Total"}
Truth = dict[str, dict[str, str]]


class Invoice(pydantic.BaseModel):
    number: str
    issued: date
    total: Decimal


def total_is_positive(invoice: Invoice) -> bool:
    return invoice.total > 0


def write_documents(folder: Path, count: int, rng: random.Random) -> Truth:
    """Each subfolder is a document type. Returns the true values by file."""
    truth: Truth = {}
    for kind, rate in MISPRINT_RATES.items():
        (folder / kind).mkdir(parents=True)
        for n in range(count):
            values = {
                "number": f"INV-{rng.randint(10_000, 99_999)}",
                "issued": str(date(2026, 1, 1) + timedelta(days=rng.randrange(365))),
                "total": f"{rng.randint(10, 999)}.{rng.randrange(100):02}",
            }
            printed = values | ({"total": f"1{values['total']}"} if rng.random() < rate else {})
            name = f"{kind}/{n:03}.txt"
            (folder / name).write_text("".join(f"{LABELS[field]}: {text}\n" for field, text in printed.items()))
            truth[name] = values
    (folder / "typed/credit-note.txt").write_text("Invoice: CR-1\nDate: 2026-05-04\nTotal: -20.00\n")
    (folder / "scanned/blank.txt").write_text("")
    return truth


def model(request: Request) -> str:
    text = request.messages[0]["content"][0]["source"]["data"]
    found = {field: match for field, label in LABELS.items() if (match := re.search(f"{label}: (.+)", text))}
    evidence = [{"field": field, "excerpt": m[0], "page": 1, "confidence": 0.98} for field, m in found.items()]
    return json.dumps({"record": {field: match[1] for field, match in found.items()}, "evidence": evidence})


def extract(simulator: Simulator, folder: Path, name: str) -> lw.Extraction:
    job = lw.Extraction(
        name,
        Invoice,
        model="claude-haiku-5-5",
        fallback=["claude-sonnet-5-6"],
        rules=[total_is_positive],
        client=simulator.client(),
        store=folder / "jobs.db",
    )
    report = job.run(folder / name)
    states = ", ".join(f"{count} {state}" for state, count in sorted(report.states.items(), reverse=True))
    print(f"{name}: {report.total} documents: {states}. Simulated cost ${report.cost_usd:.4f}.")
    return job


def main() -> None:
    print("The model is scripted, and the documents are made up. The job and its checks are real.\n", file=sys.stderr)
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp(prefix="longwatch-"))
    if folder.exists() and any(folder.iterdir()):
        sys.exit(f"{folder} is not empty.")
    rng = random.Random(1)
    truth = write_documents(folder / "reviewed", 150, rng)
    write_documents(folder / "tonight", 50, rng)
    with Simulator(model) as simulator:
        reviewed, tonight = extract(simulator, folder, "reviewed"), extract(simulator, folder, "tonight")

    labels = quality.Labels()
    for item in reviewed.results():
        for name, field in item.fields.items():
            labels.add(item.group, name, field.confidence, str(field.value) == truth[item.id][name])
    calibration = quality.calibrate(labels, target=0.9)
    calibration.save(folder / "cal.json")
    print("\nAccuracy on the reviewed documents, where the model stated 0.98 for everything:")
    for kind, group in calibration.groups.items():
        for name, found in group.fields.items():
            seen, way = found.accuracy, calibration.decide(kind, name, 0.98)[1]
            print(f"  {kind:8} {name:7} {seen.value:6.1%} ({seen.low:.1%} to {seen.high:.1%})  {way}")

    tonight.write(folder / "records.jsonl")
    tonight.write(folder / "fields.csv", by_field=True)
    routing = quality.route(calibration, folder / "fields.csv")
    routing.save_queue(folder / "review.csv")
    routing.save_sample(folder / "spot-checks.csv", size=10)
    print(
        f"\nOf tonight's {len(routing.rows)} fields, {len(routing.queue().rows)} go to review. So do these documents:"
    )
    for item in tonight.results():
        if item.error:
            print(f"  {item.id}: {item.error}")
    print(f"\nIn {folder}: records.jsonl, review.csv, spot-checks.csv and cal.json.")


if __name__ == "__main__":
    main()
