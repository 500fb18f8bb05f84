import json
import re
import shlex
import subprocess
import sys
import tempfile

import httpx


def test_the_demo_folds_restarts_and_keeps_its_values(longwatch, monkeypatch, tmp_path):
    (tmp_path / "a folder").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "a folder"))
    code, out, _ = longwatch("demo")
    command = shlex.split(out.splitlines()[-1].partition(": ")[2])

    assert code == 0
    assert "scripted" in out
    assert len(set(re.findall(r"pid (\d+)", out))) == 4
    for value in ("$247.83", "#8891", "2024-03-03"):
        assert re.search(rf"{re.escape(value)} +in the pinned facts", out)
    assert "has been folded away" in out
    assert float(re.search(r"Longwatch +([\d.]+)", out)[1]) < 1
    sessions = json.loads(longwatch("sessions", "list", "--json", *command[2:]).out)
    assert [session["id"] in out for session in sessions] == [True, True]

    assert "killed by SIGKILL" in out
    assert re.findall(r"Payments made: (.*)", out) == [*["247.83"] * 3, "247.83, 389.00"]
    [item] = json.loads(longwatch("inbox", "--json", *command[2:]).out)
    assert item["handoff"]["trigger"] == "explicit_request" and item["id"] in out

    with subprocess.Popen(
        [sys.executable, "-m", "longwatch.cli", *command[1:], "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as console:
        try:
            assert item["id"] in httpx.get(console.stdout.readline().strip(), trust_env=False, timeout=60).text
        finally:
            console.terminate()


def test_a_store_that_cannot_be_opened_is_one_line(longwatch, tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    code, _, err = longwatch("demo", "--store", "notes.txt")
    assert (code, len(err.splitlines())) == (1, 1)
    assert "notes.txt" in err


def test_an_address_is_not_taken_for_a_folder_or_printed(longwatch, tmp_path):
    code, out, err = longwatch("demo", "--store", "other://app:hunter2@127.0.0.1/db")
    assert code == 1 and "hunter2" not in out + err and not list(tmp_path.glob("other*"))
