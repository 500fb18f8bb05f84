import gzip
import json

import pytest

from longwatch.audit import Recording, RecordingError, read_recordings

CALL = {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": "a.py"}}
RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": "print('é')"}


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def text(words):
    return {"type": "text", "text": words}


SESSION = {"id": "a", "messages": [user(text("Hi")), assistant(CALL), user(RESULT), assistant(text("Done"))]}
LINE = json.dumps(SESSION, ensure_ascii=False).encode()


def read(tmp_path, data):
    path = tmp_path / "sessions.jsonl"
    path.write_bytes(data)
    return list(read_recordings(path))


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize(
    "data",
    [
        LINE + b"\n" + LINE,
        b"\xef\xbb\xbf" + LINE + b"\r\n" + LINE + b"\r\n",
        b"\xef\xbb\xbf\n" + LINE + b"\n \n" + LINE,
    ],
    ids=["no-final-newline", "bom-crlf", "blank-lines"],
)
def test_every_saved_form_reads_the_same(tmp_path, pack, data):
    assert read(tmp_path, pack(data)) == [Recording.parse(SESSION)] * 2


def test_every_form_of_content_reads_the_same():
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "from-another-run"}
    messages = [
        {"role": "user", "content": "Hi"},
        assistant(thinking, text(" ")),
        assistant({**CALL, "cache_control": {"type": "ephemeral"}}),
        user({**RESULT, "content": [text("print('é')")], "is_error": False}),
        assistant({**text("Done"), "logged_at": 17}),
    ]
    assert Recording.parse({"id": "a", "system": None, "messages": messages}) == Recording.parse(SESSION)


def test_a_tool_that_was_never_declared_gets_a_permissive_definition():
    assert Recording.parse(SESSION).tools == [{"name": "read", "input_schema": {"type": "object"}}]


def test_a_session_without_an_id_is_named_after_its_line(tmp_path):
    assert read(tmp_path, b"\n" + json.dumps({"messages": SESSION["messages"]}).encode())[0].id == "line-2"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (LINE[:-9], "not JSON"),
        (b"[1]", '"messages" list'),
        (LINE.decode().encode("latin-1"), "not UTF-8"),
        ([{"role": "robot", "content": "x"}], "role must be"),
        ([assistant(text("Hello"))], "must open with a user message"),
        ([user({"type": "text"})], 'needs "text"'),
        ([user(text("Hi")), assistant(CALL), user(text("Well?")), assistant(text("No"))], "needs one result"),
        ([user(text("Hi")), assistant(CALL), user(RESULT), assistant(CALL)], "used twice"),
        ([user(text("Hi")), {"role": "assistant", "content": None, "tool_calls": [{}]}], "tool_calls"),
    ],
)
def test_a_bad_line_is_named(tmp_path, bad, cause):
    is_raw = isinstance(bad, bytes)
    with pytest.raises(RecordingError, match=f"line 2: .*{cause}"):
        read(tmp_path, LINE + b"\n" + (bad if is_raw else json.dumps({"messages": bad}).encode()))


def test_lines_are_read_only_as_they_are_needed(tmp_path):
    path = tmp_path / "sessions.jsonl"
    path.write_bytes(LINE + b"\nnot json")
    assert next(read_recordings(path)).id == "a"


def test_a_cut_archive_and_a_missing_file_are_errors(tmp_path):
    with pytest.raises(RecordingError, match="cannot read"):
        read(tmp_path, gzip.compress(LINE)[:-12])
    with pytest.raises(RecordingError, match="No such file"):
        list(read_recordings(tmp_path / "absent.jsonl"))
