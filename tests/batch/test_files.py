import csv
import json
import os
from decimal import Decimal

import pytest
from batch.kit import answer, documents, make_job
from PIL import Image
from pypdf import PdfWriter

import longwatch as lw


def test_every_file_in_a_folder_ends_in_one_state(sim, tmp_path):
    root, elsewhere = tmp_path / "in", tmp_path / "elsewhere"
    (root / "scans").mkdir(parents=True)
    elsewhere.mkdir()
    (elsewhere / "b.txt").write_text("N2")
    (root / "linked").symlink_to(elsewhere)
    (root / "loop").symlink_to(root)
    os.mkfifo(root / "pipe")
    for name, data in {"a.txt": b"N1", "empty.txt": b" ", "bad.pdf": b"no", "b.bin": b"\xff", ".hidden": b"x"}.items():
        (root / name).write_bytes(data)
    page, writer = Image.new("RGB", (30, 30)), PdfWriter()
    page.save(root / "scans/c.jpg")
    page.save(root / "scans/e.tiff", save_all=True, append_images=[page, page])
    writer.add_blank_page(100, 100)
    writer.write(root / "scans/d.pdf")
    job = make_job(sim)
    assert job.run(root).states == {"valid": 5, "unreadable": 4}
    assert {e.id: (e.group, e.record["number"]) for e in job.results() if not e.error} == {
        "a.txt": ("default", "N1"),
        "linked/b.txt": ("linked", "N2"),
        "scans/c.jpg": ("scans", "image/jpeg"),
        "scans/d.pdf": ("scans", "application/pdf"),
        "scans/e.tiff": ("scans", "image/png"),
    }
    assert [block["type"] for block in sim.requests[-1].messages[0]["content"]] == ["image"] * 3 + ["text"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("in.jsonl", '{"id":"007","text":"N1","group":"a"}\n\n{"text":"N2"}\n{"text":"N2"}\n'),
        ("in.csv", "\ufeffID;Text;Group\r\n007;N1;a\r\n;N2;\r\n;N2;\r\n"),
    ],
)
def test_rows_keep_their_ids_and_a_second_run_is_free(sim, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    job = make_job(sim)
    assert job.run(tmp_path / name) == job.run(tmp_path / name)
    found = list(job.results())
    assert (found[0].id, found[0].group) == ("007", "a")
    assert [e.record["number"] for e in found] == ["N1", "N2", "N2"]
    assert len(sim.requests) == 3


@pytest.mark.parametrize(
    ("text", "cause"), [('{"text":"a"}\n{', "line 2"), ("{}", "no 'text'"), ('{"id":1,"text":"a"}\n' * 2, "Two inputs")]
)
def test_bad_input_is_named_before_anything_is_paid(sim, tmp_path, text, cause):
    (tmp_path / "in.jsonl").write_text(text)
    with pytest.raises(lw.InputError, match=cause):
        make_job(sim).run(tmp_path / "in.jsonl")
    assert not sim.batches


def test_a_changed_document_is_extracted_again(sim, tmp_path):
    (tmp_path / "a.txt").write_text("old")
    job = make_job(sim)
    job.run([lw.Document("a", path=tmp_path / "a.txt")])
    job.run([lw.Document("a", "new")])
    assert [e.record["number"] for e in job.results()] == ["new"]


def test_a_name_keeps_its_schema_until_it_is_erased(sim):
    make_job(sim).run(documents(1))
    other = make_job(sim, instructions="Other.")
    with pytest.raises(lw.ConfigError, match="another schema"):
        other.run()
    other.erase()
    assert other.run().total == 0


def test_output_keeps_digits_and_text(sim, tmp_path):
    sim.script = [answer('{"number":"=1+1","total":-247.80}'), answer('{"number":"0012","total":1}')]
    job = make_job(sim)
    job.run([*documents(2), lw.Document("blank", "")])
    job.write(tmp_path / "out.jsonl")
    job.write(tmp_path / "out.csv")
    job.write(tmp_path / "fields.csv", by_field=True)
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0], parse_float=str)
    assert first["fields"]["total"] == {
        "review": None,
        "value": "-247.80",
        "source": "doc 0",
        "page": 2,
        "confidence": "0.9",
        "excerpt": "Total",
    }
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [(row["state"], row["number"], row["total"]) for row in rows] == [
        ("valid", "'=1+1", "-247.80"),
        ("valid", "0012", "1"),
        ("unreadable", "", ""),
    ]
    assert "doc 0,default,total,-247.80,0.9,2,Total" in (tmp_path / "fields.csv").read_text().splitlines()
    assert next(job.results()).record["total"] == Decimal("-247.80")
