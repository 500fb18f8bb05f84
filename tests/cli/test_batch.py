import csv
import json
import re

import pytest

from longwatch.testing import Simulator

SCHEMA = {"type": "object", "properties": {"total": {"type": "number"}}, "required": ["total"]}
RULES = "def is_positive(record):\n    return record['total'] > 0\n"


def extract(request):
    total = request.messages[0]["content"][0]["source"]["data"].split()[-1]
    evidence = [{"field": "total", "excerpt": f"={total}", "page": 1, "confidence": 0.9}]
    return f'{{"record": {{"total": {total}}}, "evidence": {json.dumps(evidence)}}}'


@pytest.fixture
def batch(longwatch, tmp_path, monkeypatch):
    (tmp_path / "in.csv").write_text("Invoices\n\nID;Text\na;Total 247.80\nb;Total -1\nc;\n")
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    (tmp_path / "invoice_rules.py").write_text(RULES)
    with Simulator(extract) as sim:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", sim.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")

        def run(*options):
            return longwatch("batch", "in.csv", "--schema", "schema.json", "--model", "claude-sonnet-5-6", *options)

        run.sim = sim
        yield run


def test_every_input_is_reported_and_a_second_run_pays_nothing(batch, tmp_path):
    options = ("--rule", "invoice_rules:is_positive", "--out", "out.csv", "--fields", "fields.csv")
    assert "3 inputs: 1 valid, 1 review, 1 unreadable." in batch(*options).out
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["id"], row["state"], row["total"]) for row in rows] == [
        ("a", "valid", "247.80"),
        ("b", "review", ""),
        ("c", "unreadable", ""),
    ]
    [field] = csv.DictReader((tmp_path / "fields.csv").read_text("utf-8-sig").splitlines())
    assert (field["confidence"], field["excerpt"]) == ("0.9", "'=247.80")

    paid = batch.sim.cost_usd
    assert json.loads(batch(*options, "--json").out)["cost_usd"] == pytest.approx(paid)
    assert batch.sim.cost_usd == paid > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--out", "out.xlsx"], "must end in"),
        (["--out", "in.csv"], "would overwrite the input"),
        (["--out", "out.csv", "--fields", "./out.csv"], "named twice"),
        (["--out", "out.csv", "--deadline", "tomorrow"], "--deadline is a span"),
        (["--out", "out.csv", "--calibration", "absent.json"], "absent.json"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_sent(batch, options, cause):
    done = batch(*options)
    assert done.code == 1 and cause in done.err
    assert batch.sim.cost_usd == 0


def test_fields_go_to_review_and_a_calibration_leaves_a_sample(batch, longwatch, tmp_path):
    options = ("--out", "out.csv", "--fields", "fields.csv", "--store", "bills.db")
    said = batch(*options, "--review").err
    assert "2 uncertain fields" in said and re.search(r"longwatch console --store \S*bills.db", said)
    group = next(csv.DictReader((tmp_path / "fields.csv").read_text("utf-8-sig").splitlines()))["group"]
    (tmp_path / "labels.csv").write_text("group,field,confidence,correct\n" + f"{group},total,0.9,1\n" * 200)
    assert longwatch("calibrate", "labels.csv", "--target", "0.9", "--out", "cal.json").code == 0
    said = batch(*options, "--calibration", "cal.json", "--sample-size", "1").err
    assert "0 uncertain fields, and 1 sampled from 2 approved" in said


def test_reviewed_results_do_not_replace_the_input(batch, longwatch, tmp_path):
    batch("--out", "out.csv", "--review")
    assert "would overwrite the input" in longwatch("review", "results", "in.csv", "in.csv").err
    assert (tmp_path / "in.csv").read_text().startswith("Invoices")
