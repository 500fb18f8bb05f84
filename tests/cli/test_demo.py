import json
import re


def test_the_demo_folds_restarts_and_keeps_its_values(longwatch):
    code, out, _ = longwatch("demo", "--store", "demo.db")

    assert code == 0
    assert "scripted" in out
    assert len(set(re.findall(r"pid (\d+)", out))) == 4
    for value in ("$247.83", "#8891", "2024-03-03"):
        assert re.search(rf"{re.escape(value)} +in the pinned facts", out)
    assert "has been folded away" in out
    assert float(re.search(r"Longwatch +([\d.]+)", out)[1]) < 1
    sessions = json.loads(longwatch("sessions", "list", "--json", "--store", "demo.db").out)
    assert [session["id"] in out for session in sessions] == [True, True]

    assert "killed by SIGKILL" in out
    assert re.findall(r"Payments made: (.*)", out) == [*["247.83"] * 3, "247.83, 389.00"]
    [item] = json.loads(longwatch("inbox", "--json", "--store", "demo.db").out)
    assert item["handoff"]["trigger"] == "explicit_request" and item["id"] in out


def test_a_store_that_cannot_be_opened_is_one_line(longwatch, tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    code, _, err = longwatch("demo", "--store", "notes.txt")
    assert (code, len(err.splitlines())) == (1, 1)
    assert "notes.txt" in err
