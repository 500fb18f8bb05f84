import csv
import datetime
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest
from batch.kit import answer, documents, make_job

import longwatch as lw
from longwatch import quality
from longwatch.journal.reviews import Reviews
from longwatch.testing import FakeClock, Simulator


def trusting_totals():
    labels = quality.Labels()
    for _ in range(100):
        labels.add("default", "total", 0.9, True)
    return quality.calibrate(labels, target=0.9)


def finished(sim, count):
    job = make_job(sim)
    job.run(documents(count))
    return job, Reviews(job.store, sim.clock)


def test_verdicts_reach_the_results_with_who_and_when(sim, tmp_path):
    job, reviews = finished(sim, 2)
    assert job.queue_review().uncertain == 4
    number, other, total, _ = reviews.waiting()
    assert (number.field, other.field, total.field) == ("number", "number", "total")  # no confidence comes first
    reviews.decide(number.id, "corrected", by="dana", value="=0012")
    reviews.decide(total.id, "corrected", by="dana", value="1247.80")
    reviews.decide(other.id, "rejected", by="lee")

    first, second = job.results()
    assert [first.record, second.record] == [
        {"number": "=0012", "total": Decimal("1247.80")},
        {"number": None, "total": Decimal("247.80")},
    ]
    seen = first.fields["total"].review
    assert (seen.verdict, seen.by, seen.at, seen.extracted) == ("corrected", "dana", sim.clock.now(), Decimal("247.80"))
    job.write(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "id,group,state,error,review,number,total",
        "doc 0,default,valid,,number: corrected; total: corrected,'=0012,1247.80",
        "doc 1,default,valid,,number: rejected; total: open,,247.80",
    ]
    job.write(tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])["fields"]["total"]["value"] == 1247.8


def test_a_correction_must_fit_the_schema():
    class Order(pydantic.BaseModel):
        day: datetime.date
        count: int
        note: str | None

    with Simulator([answer('{"day":"2026-01-02","count":3,"note":null}')], clock=FakeClock()) as sim:
        job = make_job(sim, Order)
        job.run(documents(1))
    job.queue_review()
    reviews = Reviews(job.store)
    ids = {review.field: review.id for review in reviews.waiting()}
    for field, typed, why in [
        ("day", "2 January", "is not a 'date'"),
        ("count", "three", "must be a number"),
        ("count", "3.5", "integer"),
        ("count", "3", "Accept it instead"),
        ("note", "x" * 100_001, "the most is 100,000"),
    ]:
        with pytest.raises(lw.InputError, match=why):
            reviews.decide(ids[field], "corrected", by="dana", value=typed)
    reviews.decide(ids["note"], "corrected", by="dana", value="12")
    assert next(job.results()).record == {"day": "2026-01-02", "count": 3, "note": "12"}


def test_only_one_of_many_people_decides_a_field_and_only_they_undo_it(sim):
    job, reviews = finished(sim, 1)
    job.queue_review()
    field = reviews.waiting()[0]

    def decide(n):
        with closing(lw.Store()) as own:
            return Reviews(own).decide(field.id, "accepted", by=f"person {n}")

    with ThreadPoolExecutor(6) as pool:
        tries = [pool.submit(decide, n) for n in range(6)]
    [winner] = [one.result().decided_by for one in tries if not one.exception()]
    assert {str(one.exception()) for one in tries if one.exception()} == {
        f"This field was already accepted by {winner}."
    }
    with pytest.raises(lw.DecisionError, match=f"only {winner}"):
        reviews.undo(field.id, by="someone else")
    assert reviews.undo(field.id, by=winner) == field


def test_a_calibration_leaves_a_sample_and_the_labels_feed_calibrate_and_watch(sim, tmp_path):
    job, reviews = finished(sim, 12)
    job.queue_review()
    reviews.decide(reviews.waiting()[0].id, "accepted", by="dana")
    calibration = trusting_totals()
    for _ in range(2):
        queued = job.queue_review(calibration, sample_size=4)
        assert (queued.uncertain, queued.sampled, queued.approved) == (12, 4, 12)
        assert reviews.counts()["invoices"] == {
            "uncertain": 11,
            "sample": 4,
            "accepted": 1,
            "corrected": 0,
            "rejected": 0,
        }
    for review in reviews.waiting(reason="sample")[:3]:
        reviews.decide(review.id, "rejected", by="=dana")
    with (path := tmp_path / "labels.csv").open("w", newline="") as file:
        quality.write_labels(job.store, file)

    assert quality.read_labels(path).fields == {("default", "total"): ([0.9] * 3, [False] * 3)}
    watched = quality.watch(calibration, path)
    assert (watched.overall.reviewed, watched.unreviewed, watched.drifted) == (3, {"default": 1}, ["default"])
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert {(row["reviewer"], row["sample_weight"]) for row in rows} == {("dana", ""), ("'=dana", "3.0"), ("", "3.0")}


def test_a_changed_document_loses_its_verdicts_and_the_others_keep_theirs(sim):
    job, reviews = finished(sim, 2)
    job.queue_review()
    for review in reviews.waiting()[:2]:
        reviews.decide(review.id, "corrected", by="dana", value="fixed")
    job.run([lw.Document("doc 0", "N9"), *documents(3)[1:]])
    assert [item.record["number"] for item in job.results()] == ["N9", "fixed", "N2"]


def test_erasing_a_job_erases_its_fields_and_corrections(sim):
    job, reviews = finished(sim, 1)
    job.queue_review()
    reviews.decide(reviews.waiting()[0].id, "corrected", by="dana", value="zq-private")
    job.erase()
    assert reviews.counts() == {}
    assert not job.store.db.run("SELECT id FROM reviews")
    if (store := Path(job.store.db.name)).is_file():  # PostgreSQL keeps dead rows' bytes until it vacuums
        job.store.close()
        assert b"zq-private" not in store.read_bytes()
    with pytest.raises(lw.InputError, match="has not been run"):
        job.queue_review()
