import json

import pytest
from batch.kit import make_job, text_of
from playwright.sync_api import expect
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

import longwatch as lw
from longwatch.journal.reviews import Reviews
from longwatch.testing import FakeClock, Simulator

MARKUP = "<img src=x onerror=alert(1)>"


def model(request):
    n = int(text_of(request).split()[1])
    evidence = [
        {"field": "number", "excerpt": MARKUP, "page": 1, "confidence": n / 100},
        {"field": "total", "excerpt": f"Total due: {n}.50", "page": 1, "confidence": 0.005 + n / 100},
    ]
    return json.dumps({"record": {"number": MARKUP, "total": n + 0.5}, "evidence": evidence})


@pytest.fixture
def job(store, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for n in range(30):
        (folder / f"{n:02}.txt").write_text(f"Invoice {n}\nPaper, 4 reams\nTotal due:  {n}.50\nPayable in 30 days")
    with Simulator(model, clock=FakeClock()) as sim:
        made = make_job(sim, store=store)
        made.run(folder)
    made.queue_review()
    return made


def press(page, key):
    expect(page.locator("#review")).to_have_attribute("aria-busy", "false")
    page.keyboard.press(key)
    expect(page.locator("#review")).to_have_attribute("aria-busy", "false")


def test_the_api_pages_decides_and_exports(job, api, tmp_path):
    first = api.get("/api/review/fields").json()
    rest = api.get("/api/review/fields", params={"after": first["next"]}).json()
    confidences = [field["confidence"] for field in first["fields"] + rest["fields"]]
    assert (len(set(confidences)), confidences, rest["next"]) == (60, sorted(confidences), None)
    assert api.get("/api/review/fields", params={"after": "nan"}).status_code == 422

    path = f"/api/review/fields/{first['fields'][1]['id']}"
    assert api.get(f"{path}/source").json()["match"] == "Total due:  0.50"
    (tmp_path / "in/00.txt").write_text("Another document")
    assert not api.get(f"{path}/source").json()["readable"]
    assert api.post(f"{path}/verdict", json={"verdict": "corrected"}).status_code == 422
    assert api.post(f"{path}/verdict", json={"verdict": "accepted"}).json()["decided_by"] == "dana"
    assert api.post(f"{path}/verdict", json={"verdict": "rejected"}).status_code == 409
    assert api.get("/api/review/sources").json()[0]["accepted"] == 1
    assert ",1,accepted,,dana," in api.get("/api/review/labels.csv").text


def test_an_empty_queue_says_how_to_fill_it(page):
    page.goto("/review")
    expect(page.locator(".empty")).to_contain_text("longwatch review add")


def test_fields_are_worked_by_keyboard(job, page):
    page.goto("/review")
    expect(page.locator("#value")).to_have_text(MARKUP)
    expect(page.locator("#caveat")).to_have_text(f"The model's excerpt was not found here: {MARKUP}")
    assert page.locator("main img").count() == 0
    press(page, "r")
    expect(page.locator("#passage mark")).to_have_text("Total due: 0.50")
    press(page, "c")
    page.keyboard.type("a rack")  # the keys of verdicts are only text here
    press(page, "Enter")
    expect(page.locator("#problem")).to_contain_text("must be a number")
    page.locator("#correction").fill("10.50")
    for key in ("Enter", "a", "a", "u", "j", "k", "c", "Escape"):
        press(page, key)
    expect(page.locator("#value")).to_have_text("1.5")
    expect(page.locator(".tabs a").first).to_have_text("All 57")
    first, second, *_ = job.results()
    assert (first.record["number"], str(first.record["total"])) == (None, "10.50")
    assert [field.review.verdict for field in second.fields.values()] == ["accepted", "open"]


def test_a_field_that_someone_else_decided_is_shown_as_theirs(job, page):
    page.goto("/review")
    expect(page.locator("#field")).to_have_text("number")
    reviews = Reviews(lw.Store())
    for review in reviews.waiting(limit=3):
        reviews.decide(review.id, "rejected", by="lee")
    press(page, "a")
    expect(page.locator("#verdict")).to_have_text("lee rejected this")
    press(page, "j")
    expect(page.locator("#value")).to_have_text("1.5")


def test_the_queue_is_worked_past_its_first_page_to_its_end(job, page):
    page.goto("/review")
    press(page, "j")  # the one that is skipped comes back last
    for _ in range(60):
        press(page, "a")
    expect(page.locator("#done")).to_be_visible()
    assert Reviews(job.store).counts()["invoices"]["accepted"] == 60


def test_an_erased_field_is_not_found(job, page, api):
    page.goto("/review")
    expect(page.locator("#field")).to_have_text("number")
    path = f"/api/review/fields/{Reviews(job.store).waiting()[0].id}"
    job.erase()
    press(page, "a")
    expect(page.locator("#verdict")).to_have_text("Someone erased this")
    assert [api.get(path).status_code, api.post(f"{path}/undo").status_code] == [404, 404]


@pytest.mark.parametrize(
    ("page", "excerpt", "shown"),
    [
        (2, "Total", ("Paper. ", "Total", " 247.80")),
        (1, "Total 247.80", ("Paper. ", "Total 247.80", "")),
        (41, "Total of", ("", "Total of", " the last bill")),
        (1, "bill Paper.", ("Total of the last ", "bill\nPaper.", " Total 247.80")),
        (2, "Invented", ("Paper. Total 247.80", "", "")),
    ],
)
def test_an_excerpt_is_sought_in_its_page_of_a_pdf_and_then_in_the_others(store, api, tmp_path, page, excerpt, shown):
    writer = PdfWriter()
    font = DictionaryObject(
        {NameObject("/Subtype"): NameObject("/Type1"), NameObject("/BaseFont"): NameObject("/Helvetica")}
    )
    fonts = DictionaryObject({NameObject("/Font"): DictionaryObject({NameObject("/F"): font})})
    for text in (b"Total of the last bill", b"Paper. Total 247.80"):
        sheet, stream = writer.add_blank_page(300, 300), DecodedStreamObject()
        stream.set_data(b"BT /F 12 Tf 20 200 Td (%s) Tj ET" % text)
        sheet[NameObject("/Resources")] = fonts
        sheet.replace_contents(stream)
    (tmp_path / "in").mkdir()
    writer.write(tmp_path / "in/bill.pdf")
    evidence = [{"field": "total", "excerpt": excerpt, "page": page, "confidence": 0.9}]
    reply = json.dumps({"record": {"number": "N1", "total": 247.8}, "evidence": evidence})
    with Simulator([reply], clock=FakeClock()) as sim:
        (made := make_job(sim, store=store)).run(tmp_path / "in")
    made.queue_review()
    [total] = [field for field in api.get("/api/review/fields").json()["fields"] if field["field"] == "total"]
    source = api.get(f"/api/review/fields/{total['id']}/source").json()
    assert (source["readable"], source["before"], source["match"], source["after"]) == (True, *shown)
