import csv
import io
import random
import subprocess
import sys
from pathlib import Path

import pytest

from longwatch.errors import ConfigError, InputError
from longwatch.quality import (
    Calibration,
    Columns,
    Labels,
    calibrate,
    hedges,
    read_labels,
    route,
    self_consistency,
    watch,
)

HEADER = "group,field,confidence,correct\n"
LEVELS = [
    ("invoice", "total", 0.99, 980, 20),
    ("invoice", "total", 0.57, 150, 150),
    ("invoice", "date", 0.99, 160, 40),
    ("receipt", "total", 0.99, 490, 10),
    ("scan", "total", 0.99, 100, 100),
    ("rare", "total", 0.99, 10, 0),
]
ROWS = [(*key, correct) for *key, right, wrong in LEVELS for correct in [1] * right + [0] * wrong]
LABELS = HEADER + "".join(",".join(map(str, row)) + "\n" for row in ROWS)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def calibration(in_folder):
    return calibrate(read_labels(saved(LABELS, "labels.csv")))


def saved(text, name="rows.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def parsed(text):
    return list(csv.DictReader(io.StringIO(text)))


def longwatch(line):
    command = [Path(sys.executable).with_name("longwatch"), *line.split()]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


def sample_of(*groups):
    rows = "".join(f"{group},{weight},{verdict}\n" * count for group, weight, verdict, count in groups)
    return saved("group,sample_weight,correct\n" + rows)


def test_only_proven_fields_are_approved(calibration):
    assert calibration.decide(" INVOICE", "Total", 0.99) == (pytest.approx(0.98, abs=0.001), "auto")
    assert calibration.decide("invoice", "total", 0.57) == (pytest.approx(0.5, abs=0.01), "review")
    for group, field in [("invoice", "date"), ("scan", "total"), ("rare", "total"), ("new", "total"), ("invoice", "x")]:
        assert calibration.decide(group, field, 0.99)[1] == "review"
    assert calibration.decide("invoice", "total", None) == (None, "review")


def test_a_good_average_does_not_carry_bad_or_stray_rows():
    rows = "a,f,0.99,1\n" * 2000 + "a,f,0.6,1\na,f,0.6,0\n" * 20 + "b,f,0.9,1\n" * 200 + "b,f,0.1,0\n"
    fitted = calibrate(read_labels(saved(HEADER + rows)))
    ways = [fitted.decide(group, "f", stated)[1] for group, stated in [("a", 0.99), ("a", 0.6), ("b", 0.9), ("b", 0.1)]]
    assert ways == ["auto", "review", "auto", "review"]


def test_trying_many_thresholds_keeps_the_assurance():
    rng, labels = random.Random(1), Labels()
    for field in range(400):
        for _ in range(800):
            labels.add("g", str(field), rng.random(), rng.random() < 0.899)
    fields = calibrate(labels).groups["g"].fields.values()
    assert sum(found.threshold is not None for found in fields) <= 0.05 * 400


def test_the_map_recovers_the_true_accuracy():
    rng, labels = random.Random(2), Labels()
    for _ in range(40_000):
        stated = rng.random()
        labels.add("g", "f", stated, rng.random() < stated**2)
    fitted = calibrate(labels)
    assert [fitted.decide("g", "f", x)[0] for x in (0.2, 0.5, 0.9)] == pytest.approx([0.04, 0.25, 0.81], abs=0.05)


def test_spellings_order_and_several_files_give_the_same_calibration(calibration):
    lines = [f"{g.upper()};{f};{c * 100:.1f} %;{'TRUE' if ok else 'no'}\n".replace(".", ",") for g, f, c, ok in ROWS]
    random.Random(0).shuffle(lines)
    header = "Export\n\nType;FIELD;Confidence;Correct\n"
    files = saved(header + "".join(lines[:99]), "a.csv"), saved(header + "".join(lines[99:]) + "a;b;1;\n", "b.csv")
    labels = read_labels(*files, columns=Columns(group="type"))
    assert (calibrate(labels), labels.skipped) == (calibration, 1)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,f,92,1", "line 2: confidence is '92'"),
        ("a,f,0.9,maybe", "line 2: correct is 'maybe'"),
        (",f,0.9,1", "line 2: the group is empty"),
        ("a,f,0.9,", "no labels"),
    ],
)
def test_bad_labels_name_the_cause(row, message):
    with pytest.raises(InputError, match=message):
        calibrate(read_labels(saved(HEADER + row)))


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    with pytest.raises(ConfigError, match=r"needs the quality extra: .*pip install .*scipy"):
        calibrate(Labels())


def test_signals_send_rows_to_review(calibration):
    rows = "".join(f"invoice,total,0.99,{signals}\n" for signals in ["1,no", "60%,no", "1,yes", ","])
    items = saved("group,field,confidence,votes,doubt\n" + rows)
    routed = route(calibration, items, columns=Columns(agreement="votes", hedged="doubt")).rows
    assert [row[-1] for row in routed] == ["auto", "review", "review", "auto"]
    assert routed[1][-2] == 0.6
    assert self_consistency(["Oslo", "Bergen", " oslo", "OSLO"]) == ("Oslo", 0.75)
    assert hedges("It might be 12, but it is hard to read.") == ["might be", "hard to read"]
    assert hedges("The letter of 3 May is about rent.") == []


def test_the_estimate_is_weighted_and_only_a_drifted_group_is_held(calibration):
    sample = sample_of(
        ("invoice", 9, 1, 49),
        ("invoice", 9, 0, 1),
        ("invoice", 9, "", 50),
        ("Receipt", 1, 1, 70),
        ("Receipt", 1, 0, 30),
    )
    result = watch(calibration, sample)
    assert result.overall.error == pytest.approx(0.9 * 0.02 + 0.1 * 0.3)
    assert (result.groups["receipt"].low, result.groups["receipt"].high) == pytest.approx((0.2124, 0.3998), abs=1e-4)
    assert (result.drifted, result.unreviewed) == (["receipt"], {"invoice": 50})
    assert [calibration.decide(group, "total", 0.99)[1] for group in ("invoice", "receipt")] == ["auto", "review"]


def test_a_near_miss_is_held_only_when_strict(calibration):
    sample = sample_of(("invoice", 2, 1, 89), ("invoice", 2, 0, 11))
    assert watch(calibration, sample).drifted == []
    assert watch(calibration, sample, strict=True).drifted == ["invoice"]


def test_the_commands_from_labels_to_drift_and_back():
    saved(LABELS, "labels.csv")
    report = longwatch("calibrate labels.csv --out cal.json --diagrams d.png")
    assert "50.0% (42.9%-57.1%)" in report.stdout
    assert Path("d.png").read_bytes().startswith(b"\x89PNG")

    kinds = ["Invoice,total,99%", "receipt,total,0.99", "invoice,date,0.99", "invoice,total,0.57", "new,total,"]
    saved("Id,group,field,confidence\n" + "".join(f"é{n},{kinds[n % 5]}\n" for n in range(1000)), "items.csv")
    routing = "route cal.json items.csv --queue queue.csv --sample sample.csv --sample-size 50"
    rows = parsed(longwatch(routing).stdout)
    assert [row["Id"] for row in rows] == [f"é{n}" for n in range(1000)]
    assert [row["route"] for row in rows] == ["auto", "auto", "review", "review", "review"] * 200
    queue = parsed(Path("queue.csv").read_text("utf-8"))
    assert [row["confidence"] for row in queue] == [""] * 200 + ["0.57"] * 200 + ["0.99"] * 200
    sample = Path("sample.csv").read_text("utf-8")
    assert [(row["route"], row["sample_weight"]) for row in parsed(sample)] == [("auto", "4.0")] * 100

    head, *lines = sample.splitlines()
    saved("\n".join([head, *(line + ("no" if "receipt" in line else "yes") for line in lines)]), "reviewed.csv")
    assert longwatch("watch cal.json reviewed.csv").returncode == 1
    assert [row["route"] for row in parsed(longwatch(routing).stdout)[:2]] == ["auto", "review"]
    assert Path("sample.csv").read_text("utf-8").splitlines() == [head, *lines[:50]]

    longwatch("calibrate labels.csv reviewed.csv --out cal.json")
    again = Calibration.load("cal.json")
    assert (again.held, again.groups["receipt"].accuracy.labels) == (["receipt"], 550)
    longwatch("calibrate labels.csv --out cal.json --release Receipt")
    assert Calibration.load("cal.json").held == []


def test_a_bad_route_prints_no_rows_and_overwrites_nothing(calibration):
    calibration.save("cal.json")
    saved(LABELS + "invoice,total,high,1\n")
    failed = longwatch("route cal.json rows.csv")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "confidence is 'high'" in failed.stderr
    assert "named twice" in longwatch("route cal.json labels.csv --queue labels.csv").stderr
    assert Path("labels.csv").read_text() == LABELS


def test_the_report_survives_an_ascii_terminal(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    result = longwatch(f"calibrate {saved(LABELS.replace('scan', 'reçu'))}")
    assert (result.returncode, "re?u" in result.stdout) == (0, True)


def test_a_reviewed_queue_is_read_back_and_never_overwritten(calibration):
    routing = route(calibration, saved("group,field,confidence\nscan,total,-\nscan,total,+0.5\n"))
    routing.save_queue("queue.csv")
    routing.save_queue("queue.csv")
    reviewed = Path("queue.csv").read_text().replace("review,", "review,yes")
    labels = read_labels(saved(reviewed, "queue.csv"))
    assert (labels.skipped, labels.fields) == (1, {("scan", "total"): ([0.5], [True])})
    for save in (routing.save_queue, routing.save_sample):
        with pytest.raises(InputError, match="verdicts, which would be lost"):
            save("queue.csv")
    assert Path("queue.csv").read_text() == reviewed


def test_a_new_calibration_does_not_lower_the_target():
    calibrate(read_labels(saved(LABELS)), target=0.99, assurance=0.98).save("cal.json")
    assert longwatch("calibrate rows.csv --out cal.json").returncode == 0
    again = Calibration.load("cal.json")
    assert (again.target, again.assurance, again.decide("invoice", "total", 0.99)[1]) == (0.99, 0.98, "review")
    assert calibrate(read_labels("rows.csv"), target=0.9, previous=again).target == 0.9


@pytest.mark.parametrize("mode", [0o600, 0o666], ids=oct)
def test_outputs_keep_the_permissions_of_the_files_that_they_replace(calibration, mode):
    routing = route(calibration, saved("group,field,confidence\ninvoice,total,0.99\nscan,total,0.5\n"))
    for save in (calibration.save, routing.save_queue, routing.save_sample):
        path = Path(saved("", "output"))
        path.chmod(mode)
        save(path)
        assert "total" in path.read_text()
        assert path.stat().st_mode & 0o777 == mode
