import json

import pytest

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "sessions.jsonl"
    path.write_text(f"{json.dumps({'id': '[/red] a', 'messages': CHAT})}\n{json.dumps({'messages': CHAT * 3})}\n")
    return path


def test_results_go_to_stdout_and_progress_to_stderr(longwatch, file):
    code, out, err = longwatch("replay", file, "--jobs", 1)
    assert code == 0
    assert all(words in out for words in ("Simulated", "Plain loop", "Longwatch", "2, with 4 steps"))
    assert err.splitlines() == ["[1/2] [/red] a: 1 steps", "[2/2] line-2: 3 steps"]


def test_json_has_each_chosen_session(longwatch, file):
    options = ["--json", "--min-steps", 2, "--model", "claude-sonnet-5-6", "--thinking", "--jobs", 1]
    code, out, _ = longwatch("replay", file, *options)
    report = json.loads(out)
    [session] = report["sessions"]
    assert (code, report["simulated"], report["model"], report["thinking"]) == (0, True, "claude-sonnet-5-6", True)
    assert (session["id"], session["steps"], session["rejected"]) == ("line-2", 3, 0)
    assert report["total"]["bill"] == session["bill"] > 0
    assert report["long"]["bill"] is None


def test_a_session_that_stops_early_fails_the_command(longwatch, file):
    file.write_text(json.dumps({"id": "odd", "tools": [{"name": "no spaces"}], "messages": CHAT}))
    code, _, err = longwatch("replay", file, "--jobs", 1)
    assert code == 1
    assert "odd: stopped after 0 of 1 steps" in err


@pytest.mark.parametrize(("content", "cause"), [("", "holds no session"), ("\n{oops", "line 2: not JSON")])
def test_an_unusable_file_is_one_line(longwatch, file, content, cause):
    file.write_text(content)
    code, out, err = longwatch("replay", file, "--jobs", 1)
    assert (code, out, len(err.splitlines())) == (1, "", 1)
    assert cause in err
