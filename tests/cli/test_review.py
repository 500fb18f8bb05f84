import json
from pathlib import Path

from batch.kit import documents, echo, make_job

import longwatch as lw
from longwatch.journal.reviews import Reviews
from longwatch.testing import FakeClock, Simulator


def test_a_job_is_queued_exported_and_erased(longwatch):
    with Simulator(echo, clock=FakeClock()) as sim:
        make_job(sim).run(documents(1))
    assert "It has 'invoices'" in longwatch("review", "add", "invoice").err
    assert "2 uncertain fields" in longwatch("review", "add", "invoices").err
    reviews = Reviews(lw.Store())
    reviews.decide(reviews.waiting()[0].id, "corrected", by="dana", value="N7")

    assert longwatch("review", "list").out.splitlines()[1].split() == ["invoices", "1", "0", "0", "1", "0"]
    assert longwatch("review", "results", "invoices", "out.csv").code == 0
    assert Path("out.csv").read_text().endswith(",N7,247.80\n")
    assert longwatch("review", "labels", "labels.csv", "--source", "invoices").code == 0
    assert ",0,corrected,N7,dana," in Path("labels.csv").read_text()
    assert "exists" in longwatch("review", "labels", "labels.csv").err
    assert longwatch("review", "erase", "invoices", stdin="n\n").code == 1
    assert reviews.counts()
    assert longwatch("review", "erase", "invoices", "--job", "--yes").code == 0
    assert not reviews.counts()
    assert "has no job" in longwatch("review", "results", "invoices", "out.csv").err


def calibrate(longwatch):
    Path("labels.csv").write_text("group,field,confidence,correct\n" + "bill,total,0.9,1\nbill,total,0.5,0\n" * 100)
    longwatch("calibrate", "labels.csv", "--target", "0.9", "--out", "cal.json")


def test_routed_rows_are_queued_once_and_a_new_file_of_that_name_replaces_nothing(longwatch):
    calibrate(longwatch)
    rows = "group,field,confidence,value\nbill,total,0.9,1\nbill,total,0.5,2\nnote,total,0.9,0012\n"
    for text in (rows, rows, rows.replace("0012", "0013")):
        Path("items.csv").write_text(text)
        assert "2 uncertain fields, and 1 sampled" in longwatch("route", "cal.json", "items.csv", "--review").err
    first, _ = json.loads(longwatch("review", "list", "--json").out)
    assert [review.item for review in Reviews(lw.Store()).waiting(first)] == ["row 3", "row 2", "row 1"]
    Path("items.csv").write_text(rows.replace("value", "amount"))
    assert "no column 'value'" in longwatch("route", "cal.json", "items.csv", "--review").err


def test_rows_are_queued_as_they_were_meant(longwatch):
    calibrate(longwatch)
    header = "group, field, confidence, value, page\n"
    rows = 'bill, total, 0.5, "1,247.80", 3.0\nbill, total, 0.5, 2, p. 4\nbill, total, 0.5, 3, 3.5\n'
    Path("items.csv").write_text(f"{header}, , , EUR,\n{rows}")
    assert "line 2: field is empty" in longwatch("route", "cal.json", "items.csv", "--review").err

    Path("items.csv").write_text(f"```csv\n{header}{rows}```\n")
    assert longwatch("route", "cal.json", "items.csv", "--review").code == 0
    [source] = json.loads(longwatch("review", "list", "--json").out)
    queued = [(review.field, json.loads(review.value), review.page) for review in Reviews(lw.Store()).waiting(source)]
    assert queued == [("total", "1,247.80", 3), ("total", "2", 4), ("total", "3", None)]
